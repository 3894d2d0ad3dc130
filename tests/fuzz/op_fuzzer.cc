// Any bytes as the parameters of a valid call, whose result is compared with plain loops.

#include <gtest/gtest.h>

#include <cstdio>
#include <vector>

#include "tests/attention/tester.h"
#include "tests/elementwise/checks.h"
#include "tests/elementwise/pool_tester.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/product_choices.h"

namespace qfuse::test {
namespace {

using std::int64_t;

constexpr int64_t kMostElements = 10'000;

// Any number of threads cuts the work up, and one thread doing it all keeps a run repeatable.
Context choose_context(Choices& choices) {
  const auto backwards = [](int count, void (*task)(void*, int), void* data) {
    while (count > 0) task(data, --count);
  };
  return Context({.threads = choices.pick({1, 3}),
                  .threading = Threading::kHostCallback,
                  .parallel_for = backwards,
                  .route = choices.pick({Route::kHighway, Route::kHighway, Route::kAuto,
                                         Route::kOneDnn, Route::kOneDnnMatMul})});
}

void check_elementwise(Choices& choices) {
  std::vector<int64_t> dims(choices.byte() % 11);
  int64_t room = kMostElements;
  for (int64_t& dim : dims) {
    dim = choices.size(1, room);
    room /= dim;
  }
  const Layout layout{Shape(dims), choices.byte() % (static_cast<int>(dims.size()) + 1) - 1};
  Random random(choices.byte() * 256 + choices.byte());
  const auto clip = [](const Layout& l, Random& r) { check_clip(l, r, r.pick({kU8, kS8, kS32})); };
  const auto range = [](const Layout& l, Random& r) {
    check_range(l, r, r.pick({kU8, kS8, kS32, kF32}));
  };
  choices.pick<void (*)(const Layout&, Random&)>(
      {clip, range, check_relu_x, check_quantize, check_dequantize, check_requantize,
       check_quantize_dynamic, check_add, check_concat})(layout, random);
}

void check_pooling(Choices& choices, const Context& context) {
  PoolCase pool{.average = choices.flag(), .type = choices.pick({kU8, kS8})};
  pool.requantize = choices.flag() && pool.average;
  pool.shape = {choices.size(0, 3), choices.size(1, 999), choices.size(1, 999),
                choices.size(1, 999)};
  const Size2D window{choices.size(1, 5000), choices.size(1, 5000)};
  const Size2D strides{choices.size(1), choices.size(1)};
  const Padding pad{choices.size(0, window.height - 1), choices.size(0, window.height - 1),
                    choices.size(0, window.width - 1), choices.size(0, window.width - 1)};
  pool.options = {window, strides, pad, choices.flag()};
  const int64_t down = pad.top + pool.shape[1] + pad.bottom - window.height;
  const int64_t across = pad.left + pool.shape[2] + pad.right - window.width;
  if (down < 0 || across < 0 || pool.shape.elements() > 4 * kMostElements) return;
  const int64_t outputs =
      (down / strides.height + 1) * (across / strides.width + 1) * pool.shape[3];
  if (outputs > 20 * kMostElements / window.height / window.width) return;
  Random random(choices.byte());
  PoolTester(pool, random).expect_right(context);
}

void check_attention(Choices& choices, const Context& context) {
  const AttentionCase sizes{.batch = choices.size(0, 3),
                            .key_heads = choices.size(1, 3),
                            .group = choices.size(1, 20),
                            .queries = choices.size(0, 200),
                            .keys = choices.size(0, 999),
                            .depth = choices.size(1, 300),
                            .value_depth = choices.size(0, 300)};
  const int64_t tokens =
      sizes.batch * sizes.key_heads * (sizes.group * sizes.queries + 20) * (sizes.keys + 20);
  if (tokens * (sizes.depth + sizes.value_depth + 50) > 500 * kMostElements) return;
  const int high = choices.byte();
  Random random(high * 256 + choices.byte());
  AttentionTester(with_random_options(sizes, random), random).expect_right(context);
}

}  // namespace
}  // namespace qfuse::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse::test;
  Choices choices({data, size});
  const qfuse::Context context = choose_context(choices);
  const int family = choices.byte() % 5;
  if (family == 0) {
    check_elementwise(choices);
  } else if (family == 1) {
    check_pooling(choices, context);
  } else if (family == 4) {
    check_attention(choices, context);
  } else {
    check_product(choices, context);
  }
  std::fflush(stdout);
  require(!testing::Test::HasFailure(), "the result is the reference's");
  return 0;
}
