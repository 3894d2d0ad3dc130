#include <sys/resource.h>

#include <cstring>
#include <vector>

#include "tests/host/process.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"
#include "tests/warm/files.h"

namespace qfuse::test {
namespace {

class Weights : public WithFiles {
 protected:
  /// The op lives as long as the plan.
  static Plan named_plan(const Tester& t, const Context& context, std::string_view name) {
    const TensorSpec output = t.output_spec();
    const PlanOptions planned = t.plan_options();
    if (t.spec.form == Form::kMatMul) {
      MatMulOptions options = t.matmul_options();
      options.name = name;
      return MatMul(context, t.weights.view, options).plan(t.input.view.spec(), output, planned);
    }
    ConvolutionOptions options = t.convolution_options();
    options.name = name;
    return Convolution(context, t.weights.view, options).plan(t.input.view.spec(), output, planned);
  }

  static testing::AssertionResult loads_right(const Tester& t, const WeightFile& file,
                                              const Context& context, std::string_view name) {
    return t.check([&](const TensorView& output, const RunOptions& options) {
      if (t.spec.form == Form::kMatMul)
        return file.matmul(context, name).run(t.input.view, output, options);
      file.convolution(context, name).run(t.input.view, output, options);
    });
  }

  std::string save_layer(std::string_view model = {}) const {
    const Context context({.threads = 1});
    const Plan plan = named_plan(layer_, context, "layer");
    context.save_weights(path_, model);
    return read_file(path_);
  }

  const std::string path_ = folder_ / "weights";
  Tester layer_{{.form = Form::kMatMul, .input = {3, 40}, .weights = {40, 19}}, 1};
};

TEST_F(Weights, AnyOpComesBackWithoutPackingAndOnAnyOtherRoute) {
  for (const auto generate :
       {random_convolution, random_depthwise, random_matmul, random_3x3, random_narrow}) {
    for_random_cases(generate, 40, [&](const Tester& t) {
      if (t.spec.form == Form::kOneCallMatMul) return;
      for (const Route route : {Route::kAuto, Route::kOneDnn}) {
        const Context saver({.threads = 1, .route = route});
        const Plan plan = named_plan(t, saver, "op");
        saver.save_weights(path_);
        const WeightFile file(path_);
        const Context loader({.threads = 1, .route = route, .weight_file = path_});
        ASSERT_TRUE(loads_right(t, file, loader, "op"));
        ASSERT_TRUE(t.check(loader));
        EXPECT_EQ(loader.cache_stats().packs, 0U);
        EXPECT_EQ(loader.cache_stats().loads, 2 * saver.cache_stats().packs);
        ASSERT_TRUE(loads_right(t, file, Context({.route = Route::kHighway}), "op"));
      }
    });
  }
}

TEST_F(Weights, AnyDamageGivesAnErrorOrTheRightResult) {
  const std::string good = save_layer();
  const Context context({.threads = 1});
  int refusals = 0;
  int repairs = 0;
  for (std::size_t at = 0; at < good.size(); at += 7) {
    if (!is_selected(at / 7)) continue;
    std::string flipped = good;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    for (const std::string& bytes : {flipped, good.substr(0, at)}) {
      const std::string path = write("damaged", bytes);
      EXPECT_TRUE(layer_.check(Context({.threads = 1, .weight_file = path}))) << at;
      try {
        const std::uint64_t packs = context.cache_stats().packs;
        const MatMul op = WeightFile(path).matmul(context, "layer");
        EXPECT_TRUE(layer_.check([&](const TensorView& output, const RunOptions&) {
          op.run(layer_.input.view, output);
        })) << at;
        repairs += context.cache_stats().packs > packs;
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::kBackend) << error.what();
        ++refusals;
      }
    }
  }
  EXPECT_GT(refusals, 0);
  EXPECT_GT(repairs, 0);
}

TEST_F(Weights, ThoseOfAnotherModelAreNeverUsed) {
  save_layer("first");
  EXPECT_TRUE(refused("model", "saved for the model \"first\"",
                      [&] { (void)WeightFile(path_, "second"); }));
  const Context context({.threads = 1, .weight_file = path_});
  EXPECT_TRUE(contains(context.weight_file_report(), "is in use"));
  static_cast<std::uint8_t*>(layer_.weights.view.data)[333] ^= 0x40;
  layer_.update();
  EXPECT_TRUE(layer_.check(context));
  EXPECT_EQ(context.cache_stats().loads, 0U);
}

TEST_F(Weights, ABufferMayStartAnywhereAndOutlivesItsFile) {
  const std::string bytes = save_layer();
  for (const std::size_t offset : {0, 1, 16}) {
    auto memory = std::make_shared<std::vector<std::byte>>(bytes.size() + 128);
    std::byte* start =
        memory->data() + -reinterpret_cast<std::uintptr_t>(memory->data()) % 64 + offset;
    std::memcpy(start, bytes.data(), bytes.size());
    const Context context({.threads = 1});
    const MatMul op =
        WeightFile({start, bytes.size()}, "", std::move(memory)).matmul(context, "layer");
    EXPECT_TRUE(layer_.check(
        [&](const TensorView& output, const RunOptions&) { op.run(layer_.input.view, output); }));
    EXPECT_EQ(context.cache_stats().loads, 1U);
  }
}

TEST_F(Weights, ALoadedOpCanBeSavedOverItsOwnFile) {
  const std::string first = save_layer();
  const Context context({.threads = 1});
  const MatMul op = WeightFile(path_).matmul(context, "layer");
  std::filesystem::permissions(path_, std::filesystem::perms::owner_read);
  context.save_weights(path_);
  EXPECT_EQ(read_file(path_), first);
  EXPECT_EQ(std::filesystem::status(path_).permissions(), std::filesystem::perms::owner_read);
  EXPECT_TRUE(layer_.check(
      [&](const TensorView& output, const RunOptions&) { op.run(layer_.input.view, output); }));
}

TEST_F(Weights, AFileIsReadOnlyEvenIfItReplacesAWritableOne) {
  using enum std::filesystem::perms;
  const std::string first = save_layer();
  EXPECT_EQ(std::filesystem::status(path_).permissions() & (owner_all | group_write | others_write),
            owner_read);
  std::filesystem::permissions(path_, owner_read | owner_write | group_read | group_write);
  EXPECT_NE(save_layer("newer"), first);
  EXPECT_EQ(std::filesystem::status(path_).permissions(), owner_read | group_read);
}

TEST_F(Weights, OneOpComesBackFromItsBytesWhichItDoesNotKeep) {
  const Context context;
  const MatMul op(context, layer_.weights.view, layer_.matmul_options());
  std::vector<std::byte> bytes = WeightFile::bytes_of(op);
  const auto is_right = [&](const MatMul& each) {
    return layer_.check(
        [&](const TensorView& output, const RunOptions&) { each.run(layer_.input.view, output); });
  };
  EXPECT_TRUE(is_right(op));
  EXPECT_EQ(WeightFile::bytes_of(op), bytes);
  const MatMul loaded = WeightFile(bytes).matmul(context, "");
  bytes.assign(bytes.size(), std::byte{0});
  EXPECT_TRUE(is_right(loaded));
}

TEST_F(Weights, AFailedSaveLeavesTheOldFile) {
  const std::string old = save_layer();
  in_forked_child([&] {
    const rlimit limit{500, 500};
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_TRUE(refused("path", "File too large", [&] { save_layer("newer"); }));
  });
  EXPECT_EQ(read_file(path_), old);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 1);
}

TEST_F(Weights, BadArgumentsAreNamed) {
  const Context context;
  const std::array plans{named_plan(layer_, context, "twice"), named_plan(layer_, context, "twice"),
                         named_plan(layer_, context, "once"), named_plan(layer_, context, "")};
  EXPECT_TRUE(refused("path", "regular file", [&] { context.save_weights(folder_); }));
  EXPECT_TRUE(refused("path", "No such file", [&] { context.save_weights(folder_ / "a/b"); }));
  EXPECT_TRUE(refused("model", "UTF-8", [&] { context.save_weights(path_, "\xff"); }));
  EXPECT_TRUE(refused("path", "No such file", [&] { (void)WeightFile(path_); }));
  EXPECT_TRUE(refused("path", "no weight file", [&] { (void)WeightFile(write("text", "hello")); }));
  context.save_weights(path_);
  const WeightFile file(path_);
  EXPECT_EQ(file.ops().size(), 3U);
  EXPECT_TRUE(refused("name", "names 2 ops", [&] { (void)file.matmul(context, "twice"); }));
  EXPECT_TRUE(refused("name", "names 0 ops", [&] { (void)file.matmul(context, ""); }));
  EXPECT_TRUE(
      refused("name", "expected a convolution", [&] { (void)file.convolution(context, "once"); }));
  std::string later = read_file(path_);
  later[16] = 2;
  EXPECT_TRUE(is_unsupported("path", [&] { (void)WeightFile(write("later", later)); }));
}

// Its weights are (37 * i) % 256 - 128, so on most CPUs this also tests a repack from another's
// file.
TEST_F(Weights, AFileOfVersion1Opens) {
  const WeightFile file(QFUSE_TESTS_DIR "/warm/version-1.weights", "sample");
  const Context context;
  std::array<std::uint8_t, 32> input{};
  std::array<std::int32_t, 16> sums{};
  for (int k = 0; k < 32; ++k) {
    input[k] = static_cast<std::uint8_t>(255 - k);
    for (int n = 0; n < 16; ++n) sums[n] += input[k] * (37 * (k * 16 + n) % 256 - 128);
  }
  std::array<std::int32_t, 16> output{};
  file.matmul(context, "matmul").run(view(input.data(), {32}), view(output.data(), {16}));
  EXPECT_EQ(output, sums);
  output = {};
  file.convolution(context, "convolution")
      .run(view(input.data(), {1, 2, 2, 8}), view(output.data(), {1, 1, 1, 16}));
  EXPECT_EQ(output, sums);
  output = {};
  file.transposed_convolution(context, "transposed")
      .run(view(input.data(), {1, 1, 1, 32}), view(output.data(), {1, 2, 2, 4}));
  EXPECT_EQ(output, sums);

  std::array<float, 16> reals{};
  file.matmul(context, "blocks").run(view(input.data(), {32}), view(reals.data(), {16}));
  for (int n = 0; n < 16; ++n) EXPECT_EQ(reals[n], static_cast<float>(sums[n]));
}

}  // namespace
}  // namespace qfuse::test
