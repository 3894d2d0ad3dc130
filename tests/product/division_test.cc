// Products that are cut for many threads.

#include <algorithm>
#include <vector>

#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

// A team cuts the finest. Only its first thread comes, and runs every task in turn.
void as_team_of(const Context& context, int threads, const std::function<void()>& work) {
  ThreadGroup(context, threads).run(0, work);
}

Case large_case(Random& random) {
  Case c = random.pick(
      {random_convolution, random_depthwise, random_3x3, random_matmul, random_narrow})(random);
  if (c.form == Form::kConvolution && c.weights.elements() < 20'000) {
    c.input = {c.input[0], c.input[1] + random.integer(0, 25), c.input[2] + random.integer(0, 25),
               c.input[3]};
  }
  return c;
}

TEST(Division, GivesRightResultsOnAnyNumberOfThreads) {
  Random random(81);
  for (int index = 0; index < 60; ++index) {
    const Case c = large_case(random);
    if (!is_selected(index)) continue;
    const Tester tester(c, index);
    for_each_highway_target([&] {
      for (const Route route : {Route::kAuto, Route::kHighway}) {
        const Context context({.threads = 1, .route = route});
        for (const int threads : {1, 2, 7, 33, 64})
          as_team_of(context, threads,
                     [&] { ASSERT_TRUE(tester.check(context)) << threads << " threads"; });
      }
    });
  }
}

struct LargeLayer {
  Shape input;
  Shape weights;
  std::int64_t stride = 1;
};

// Each has at least 100 million multiply-adds.
const std::vector<LargeLayer>& large_layers() {
  static const std::vector<LargeLayer> layers{
      {{1, 56, 56, 64}, {3, 3, 64, 64}},      {{1, 28, 28, 128}, {3, 3, 128, 128}},
      {{1, 14, 14, 256}, {3, 3, 256, 256}},   {{1, 7, 7, 512}, {3, 3, 512, 512}},
      {{1, 40, 40, 512}, {3, 3, 512, 64}},    {{1, 224, 224, 3}, {7, 7, 3, 64}, 2},
      {{1, 14, 14, 1024}, {1, 1, 1024, 512}}, {{1, 1, 16, 2048}, {1, 1, 2048, 3072}},
      {{1, 112, 112, 320}, {5, 5, 1, 320}}};
  return layers;
}

TEST(Division, GivesLargeLayersHalfOf64ThreadsAndTheSameSums) {
  Random random(82);
  for (std::uint64_t index = 0; const LargeLayer& layer : large_layers()) {
    if (!is_selected(index++)) continue;
    SCOPED_TRACE(to_string(layer.input) + " by " + to_string(layer.weights));
    const GuardedTensor input(DataType::kUInt8, layer.input);
    const GuardedTensor weights(DataType::kInt8, layer.weights);
    input.fill(random);
    weights.fill(random, -64, 63);
    const ConvolutionOptions options{.strides = {layer.stride, layer.stride},
                                     .padding = Padding::same(),
                                     .groups = layer.input[3] / layer.weights[2]};
    int most_tasks = 0;
    const auto counting = [&](int count, void (*task)(void*, int), void* data) {
      most_tasks = std::max(most_tasks, count);
      run_on_new_threads(count, task, data);
    };
    const auto sums_on = [&](const Context& context) {
      const Convolution op(context, weights.view, options);
      const Shape shape = op.output_shape(layer.input);
      std::vector<std::int32_t> sums(shape.elements(), -1);
      const Plan plan = op.plan(input.view.spec(), {DataType::kInt32, shape});
      EXPECT_LE(plan.workspace_bytes(), ContextOptions().scratch_bytes);
      most_tasks = 0;
      plan.run(input.view, view(sums.data(), shape));
      return sums;
    };
    const std::vector<std::int32_t> expected = sums_on(Context({.threads = 1}));
    for (const Route route : {Route::kAuto, Route::kHighway}) {
      const Context context({.threads = 64,
                             .threading = Threading::kHostCallback,
                             .parallel_for = counting,
                             .route = route});
      EXPECT_TRUE(sums_on(context) == expected);
      EXPECT_GE(most_tasks, 32);
    }
  }
}

TEST(Division, KeepsADeepLayersScratchWithinTheDefaultBound) {
  const std::vector<std::int8_t> weights(std::size_t{9} * 512 * 512, 1);
  for_each_highway_target([&] {
    const Context context({.threads = 64, .kernel = "winograd"});
    const Convolution op(context, view(weights.data(), {3, 3, 512, 512}),
                         {.padding = Padding::same()});
    for (const std::int64_t size : {40, 160, 320}) {
      const TensorSpec image{DataType::kUInt8, {1, size, size, 512}};
      EXPECT_LE(op.plan(image, image).workspace_bytes(), ContextOptions().scratch_bytes) << size;
    }
  });
}

}  // namespace
}  // namespace qfuse::test
