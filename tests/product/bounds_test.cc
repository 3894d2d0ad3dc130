// What bounds memory: few primitives for many sizes, one copy of the weights, and small workspaces.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/product/tester.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;
constexpr std::size_t kMiB = 1 << 20;

/// Without dot products, only such weights take oneDNN on the default route.
struct Weights {
  explicit Weights(const Shape& shape)
      : values(shape.elements()), view(qfuse::view(values.data(), shape)) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<std::int8_t>(i % 127 - 63);
  }
  std::vector<std::int8_t> values;
  ConstTensorView view;
};

TEST(Lengths, AThousandShareAFewPrimitivesAndOneCopy) {
  const Context context({.threads = 2, .route = Route::kOneDnn});
  const Weights weights({768, 768});
  const MatMul op(context, weights.view);
  for (std::int64_t rows = 1; rows <= 1024; ++rows) {
    EXPECT_FALSE(op.plan({kUInt8, {rows, 768}}, {kFloat32, {rows, 768}}).implementation().empty());
  }
  // One more primitive packs the weights.
  EXPECT_LE(context.cache_stats().misses, 23U);
  EXPECT_LE(context.cache_stats().bytes, 32 * kMiB);
  EXPECT_EQ(context.cache_stats().repacks, 0U);
}

TEST(Lengths, ShareThemInABatchAndWithAStrideThatFollowsTheLength) {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  const Weights weights({64, 32});
  const MatMul op(context, weights.view);
  for (std::int64_t rows = 257; rows < 272; ++rows) {
    (void)op.plan({kUInt8, {rows, 64}, 64 + rows}, {kUInt8, {rows, 32}, 32 + rows});
    (void)matmul_workspace_bytes(context, {kUInt8, {12, rows, 64}}, {kInt8, {12, 64, 77}},
                                 {kFloat32, {12, rows, 77}});
  }
  // For each: four sizes of their own, and then 256 with 8, 12 or 16.
  EXPECT_EQ(context.cache_stats().misses, 16U);
}

// Uses up the sizes that get a primitive of their own, and then checks others.
void check_in_pieces(Case c, int axis, std::initializer_list<std::int64_t> sizes) {
  const Context context({.threads = 2, .route = Route::kOneDnn});
  for (const std::int64_t size : {3, 5, 6, 7}) {
    c.input[axis] = size;
    ASSERT_TRUE(Tester(c, 0).check(context));
  }
  for (const std::int64_t size : sizes) {
    c.input[axis] = size;
    EXPECT_TRUE(Tester(c, size).check_in_own_workspace(context)) << size;
    // The rest is the piece that was looked up last.
    EXPECT_EQ(context.cache_entries()[0].key.find("=" + std::to_string(size) + " "),
              std::string::npos);
  }
}

TEST(Lengths, ArePiecedTogetherWithEachFusion) {
  const Case plain{
      .form = Form::kMatMul, .input = {1, 68}, .weights = {68, 20}, .seven_bit_weights = true};
  const auto with = [&](void (*change)(Case&)) {
    Case c = plain;
    change(c);
    return c;
  };
  check_in_pieces(plain, 0, {9, 63, 203});
  check_in_pieces(
      {.form = Form::kMatMul, .input = {1, 2}, .weights = {2, 1}, .seven_bit_weights = true}, 0,
      {16384 * 2 + 11});
  check_in_pieces(with([](Case& c) { c.residual = kUInt8, c.residual_in_place = true; }), 0,
                  {11, 75});
  check_in_pieces(with([](Case& c) { c.residual = kInt8, c.activation = Activation::relu6(); }), 0,
                  {11, 75});
  check_in_pieces(with([](Case& c) { c.input_gap = c.output_gap = 3, c.input_type = kInt8; }), 0,
                  {11, 75});
}

TEST(Lengths, ArePiecedTogetherInEachForm) {
  check_in_pieces(
      {.form = Form::kMatMul, .input = {3, 68, 1}, .weights = {68, 20}, .transpose_input = true}, 2,
      {11, 25});
  check_in_pieces({.form = Form::kOneCallMatMul, .input = {1, 68}, .weights = {68, 20}}, 0,
                  {11, 75});
  check_in_pieces({.form = Form::kOneCallMatMul,
                   .input = {2, 1, 1, 20},
                   .weights = {3, 20, 17},
                   .residual = kUInt8},
                  2, {11, 75});
  check_in_pieces({.form = Form::kOneCallMatMul,
                   .input = {2, 20, 1},
                   .weights = {2, 20, 17},
                   .transpose_input = true},
                  2, {75});
  check_in_pieces({.input = {1, 5, 1, 68}, .weights = {1, 1, 68, 20}}, 2, {9, 15});
}

TEST(WideWindows, AreCheapToBuildForEachLength) {
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    const Context context({.route = route});
    const Weights weights({1, 128, 48, 96});
    const Convolution op(context, weights.view, {.padding = {0, 0, 64, 64}, .groups = 2});
    (void)op.plan({kUInt8, {1, 1, 300, 96}}, {kUInt8, {1, 1, 301, 96}});
    // With a border of this width, AMX code alone would take over 20 MiB.
    EXPECT_LE(context.cache_stats().bytes, 2 * kMiB);
  }
}

TEST(PackedCopies, OneServesASmallImageAndThenALargeOne) {
  const auto check = [](const Shape& filter, const Shape& small, const Shape& large) {
    for (const int threads : {1, 2}) {
      const Context context({.threads = threads});
      const Weights weights(filter);
      const Convolution op(context, weights.view, {.padding = Padding::same()});
      for (const Shape& input : {small, large, small}) {
        (void)op.plan({kUInt8, input}, {kUInt8, op.output_shape(input)});
      }
      EXPECT_EQ(context.cache_stats().misses, 2U);
      EXPECT_EQ(context.cache_stats().repacks, 0U) << to_string(filter) << " on " << threads;
    }
  };
  check({1, 1, 64, 256}, {1, 7, 7, 64}, {1, 14, 14, 64});
  check({3, 3, 512, 512}, {1, 7, 7, 512}, {8, 28, 28, 512});
}

TEST(PackedCopies, GiveRightSumsInBandsThatWereCutForThem) {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  const Tester tester(
      {.input = {1, 14, 14, 96}, .weights = {3, 3, 96, 96}, .padding = Padding::same()}, 0);
  const Convolution op(context, tester.weights.view, tester.convolution_options());
  (void)op.plan({kUInt8, {1, 7, 7, 96}}, {kUInt8, {1, 7, 7, 96}});
  EXPECT_TRUE(tester.check(
      [&](auto& output, auto& options) { op.run(tester.input.view, output, options); }));
}

TEST(Workspace, OfAFullHdLayerIsAFewRows) {
  const auto bytes = [](int threads, const Shape& filter, std::int64_t stride, DataType input_type,
                        bool per_channel) {
    const Context context({.threads = threads,
                           .threading = Threading::kHostCallback,
                           .parallel_for = run_on_new_threads});
    const Weights weights(filter);
    const Convolution op(context, weights.view,
                         {.strides = {stride, stride}, .padding = Padding::same()});
    const Shape input{1, 1080, 1920, filter[2]};
    return op
        .plan({input_type, input}, {kUInt8, op.output_shape(input)},
              {.per_channel_output = per_channel})
        .workspace_bytes();
  };
  EXPECT_LE(bytes(1, {3, 3, 32, 32}, 1, kInt8, false), 4 * kMiB);
  EXPECT_LE(bytes(1, {3, 3, 32, 32}, 1, kUInt8, true), 4 * kMiB);
  EXPECT_LE(bytes(1, {7, 7, 3, 64}, 2, kUInt8, false), 4 * kMiB);
  EXPECT_LE(bytes(56, {7, 7, 3, 64}, 2, kUInt8, false), 56 * kMiB);
}

TEST(Workspace, OfALongRowOrADilatedWindowIsSmallToo) {
  const auto bytes = [](const Shape& input, const Shape& filter, std::int64_t dilation) {
    const Weights weights(filter);
    const Convolution op(Context({.threads = 1}), weights.view,
                         {.dilations = {dilation, dilation}, .padding = Padding::same()});
    return op.plan({kInt8, input}, {kUInt8, op.output_shape(input)}, {.per_channel_output = true})
        .workspace_bytes();
  };
  EXPECT_LE(bytes({1, 1, 1 << 20, 32}, {1, 3, 32, 32}, 1), 4 * kMiB);
  EXPECT_LE(bytes({1, 1080, 1920, 128}, {3, 3, 128, 64}, 36), 4 * kMiB);
}

TEST(Workspace, OfATallMatrixIsAFewRows) {
  const Weights weights({256, 256});
  for (const Route route : {Route::kAuto, Route::kHighway}) {
    const MatMul op(Context({.threads = 1, .route = route}), weights.view,
                    {.transpose_input = true});
    EXPECT_LE(op.plan({kInt8, {256, 100'000}}, {kInt32, {100'000, 256}}).workspace_bytes(),
              4 * kMiB);
  }
}

// Each needs just over a megabyte in one piece, and has a last band that is shorter than the rest.
TEST(Bands, GiveTheWholeResult) {
  const std::vector<Case> cases = {
      {.input = {1, 131, 110, 8},
       .weights = {3, 1, 2, 4},
       .per_channel_output = true,
       .padding = {2, 0, 1, 0},
       .groups = 4},
      {.input = {1, 260, 90, 8},
       .weights = {2, 1, 2, 4},
       .input_type = kInt8,
       .output_type = kInt32,
       .strides = {2, 1},
       .dilations = {3, 1},
       .padding = {2, 3, 0, 0},
       .groups = 4},
      {.input = {1, 259, 256, 2},
       .weights = {1, 1, 2, 4},
       .residual = kInt8,
       .strides = {1, 64},
       .padding = {1, 1, 0, 0}},
      {.input = {5, 120, 112, 2},
       .weights = {1, 1, 2, 4},
       .residual = kUInt8,
       .residual_in_place = true,
       .strides = {8, 8},
       .padding = {0, 0, 1, 0}},
      {.input = {2, 2, 35'001, 2},
       .weights = {1, 1, 2, 4},
       .residual = kUInt8,
       .strides = {1, 17},
       .padding = {0, 1, 3, 2}},
      {.input = {1, 5, 14'001, 8},
       .weights = {2, 3, 2, 4},
       .output_type = kInt32,
       .strides = {1, 9},
       .dilations = {4, 2},
       .padding = {1, 0, 2, 1},
       .groups = 4},
      {.input = {1, 70, 1100, 8},
       .weights = {2, 1, 2, 4},
       .input_type = kInt8,
       .strides = {1, 40},
       .dilations = {60, 1},
       .padding = {4, 3, 1, 0},
       .groups = 4},
      {.form = Form::kMatMul,
       .input = {3, 4301},
       .weights = {3, 64},
       .output_type = kInt32,
       .transpose_input = true},
      {.form = Form::kOneCallMatMul, .input = {3, 20, 70}, .weights = {3, 70, 20}}};
  for (const Case& c : cases) {
    const Tester tester(c, 1);
    const Context alone({.threads = 1, .route = Route::kOneDnn});
    EXPECT_TRUE(tester.check_in_own_workspace(alone));
    EXPECT_TRUE(c.form == Form::kOneCallMatMul || tester.plan(alone).workspace_bytes() < kMiB);
  }
}

TEST(Bands, AreSharedAmongThreads) {
  const std::vector<Case> cases = {
      {.form = Form::kOneCallMatMul, .input = {6, 64, 520}, .weights = {6, 520, 48}},
      {.input = {1, 301, 290, 2},
       .weights = {1, 1, 2, 16},
       .output_type = kInt32,
       .strides = {1, 2}}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (!is_selected(i)) continue;
    const Tester tester(cases[i], 1);
    for (const Context& context : contexts_on_1_2_and_5_threads({.route = Route::kOneDnn})) {
      EXPECT_TRUE(tester.check_in_own_workspace(context));
    }
  }
}

TEST(Scratch, IsCountedAndBounded) {
  const Tester tester({.form = Form::kMatMul, .input = {64, 64}, .weights = {64, 64}}, 0);
  const Context unbounded({.threads = 1, .route = Route::kHighway});
  EXPECT_EQ(unbounded.cache_stats().scratch_bytes, 0U);
  ASSERT_TRUE(tester.check(unbounded));
  const std::size_t one = unbounded.cache_stats().scratch_bytes;
  EXPECT_NEAR(static_cast<double>(one),
              static_cast<double>(tester.plan(unbounded).workspace_bytes()), 64);
  unbounded.clear_cache();
  EXPECT_EQ(unbounded.cache_stats().scratch_bytes, 0U);

  for (const std::size_t bound : {std::size_t{0}, one - 1, 2 * one}) {
    // The observer runs while the call still has its scratch memory, so these calls overlap.
    int nested = 4;
    std::function<void()> again;
    const Context context({.threads = 1,
                           .route = Route::kHighway,
                           .observer =
                               [&](const Event& event) {
                                 if (event.kind == EventKind::kRun && --nested > 0) again();
                               },
                           .scratch_bytes = bound});
    again = [&] { EXPECT_TRUE(tester.check(context)); };
    again();
    EXPECT_EQ(context.cache_stats().scratch_bytes, bound / one * one);
  }
}

TEST(OneDnnCache, IsBoundedOnlyOnRequest) {
  const int original = set_onednn_cache_capacity(7);
  EXPECT_TRUE(Tester({.input = {1, 4, 4, 4}, .weights = {1, 1, 4, 4}}, 0)
                  .check(Context({.cache_capacity = 2, .route = Route::kOneDnn})));
  EXPECT_TRUE(refused("primitives", "is -1", [] { set_onednn_cache_capacity(-1); }));
  EXPECT_EQ(set_onednn_cache_capacity(original), 7);
}

}  // namespace
}  // namespace qfuse::test
