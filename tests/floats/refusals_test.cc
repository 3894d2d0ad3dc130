// The rules that are particular to each op. tests/c_api spoils every tensor argument of each.

#include <array>
#include <cmath>
#include <limits>

#include "tests/floats/checks.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

class FloatOps : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(out.untouched() && bytes.untouched()); }

  const Context context;
  const Shape shape{1, 2, 3, 4};
  const GuardedTensor in{DataType::kFloat32, shape};
  const GuardedTensor out{DataType::kFloat32, shape};
  const GuardedTensor bytes{DataType::kUInt8, shape};
  const GuardedTensor table{DataType::kFloat32, {5, 2}};
};

TEST_F(FloatOps, NormRefusesWhatBreaksItsRules) {
  const auto norm = [&](const NormOptions& options, const GuardedTensor* to = nullptr) {
    return [=, this] { layer_norm(context, in.view, (to ? *to : out).view, options); };
  };
  EXPECT_TRUE(refused("weight", "expected [4]", norm({.weight = table.view})));
  EXPECT_TRUE(refused("input_bias", "expected [4]", norm({.input_bias = in.view})));
  EXPECT_TRUE(refused("residual", "[1, 2, 3, 4]", norm({.residual = table.view})));
  EXPECT_TRUE(refused("epsilon", "is -1", norm({.epsilon = -1})));
  EXPECT_TRUE(refused("epsilon", "nan", norm({.epsilon = NAN})));
  EXPECT_TRUE(refused("sum", "overlaps output", norm({.sum = out.view})));
  EXPECT_TRUE(refused("copy", "overlaps sum", norm({.sum = in.view, .copy = in.view})));
  EXPECT_TRUE(refused("output", "overlaps bias",
                      norm({.bias = ConstTensorView{out.view.data, DataType::kFloat32, {4}}})));
  std::array<float, 6> scales{};
  const DynamicOptions symmetric{.symmetric = true};
  EXPECT_TRUE(refused("output", "uint8", norm({.dynamic = symmetric, .scales = scales})));
  EXPECT_TRUE(refused("scales", "expected 6", norm({.dynamic = symmetric}, &bytes)));
  EXPECT_TRUE(refused("zero_points", "expected 6",
                      norm({.dynamic = DynamicOptions(), .scales = scales}, &bytes)));
  EXPECT_TRUE(refused(
      "weight", "overlaps scales",
      norm({.weight = view(scales.data(), {4}), .dynamic = symmetric, .scales = scales}, &bytes)));
}

TEST_F(FloatOps, RotaryRefusesPositionsBeyondItsTablesAndHeadsThatOverlap) {
  const auto rotate = [&](const RotaryOptions& options) {
    return [=, this] {
      rotary_embedding(context, in.view, table.view, table.view, out.view, options);
    };
  };
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  for (const std::int64_t position : {std::int64_t{-1}, std::int64_t{5}, kHuge}) {
    const std::array<std::int64_t, 2> positions{0, position};
    EXPECT_TRUE(refused("positions", "0 to 4", rotate({.positions = positions})));
    EXPECT_TRUE(refused("first_position", "5 rows", rotate({.first_position = position})));
  }
  const std::array<std::int64_t, 3> three{};
  EXPECT_TRUE(refused("first_position", "5 rows", rotate({.first_position = 4})));
  EXPECT_TRUE(refused("positions", "has 3 values", rotate({.positions = three})));
  EXPECT_TRUE(refused("input_strides", "-4", rotate({.input_strides = RotaryStrides{0, 12, -4}})));
  EXPECT_TRUE(
      refused("input_strides", "limit", rotate({.input_strides = RotaryStrides{0, kHuge, 4}})));
  EXPECT_TRUE(
      refused("output_strides", "overlap", rotate({.output_strides = RotaryStrides{0, 8, 4}})));
  EXPECT_TRUE(refused("output", "overlaps input", [&] {
    rotary_embedding(context, out.view, table.view, table.view, out.view,
                     {.output_strides = RotaryStrides{24, 4, 8}});
  }));
  const ConstTensorView wide{table.view.data, DataType::kFloat32, {3, 3}};
  EXPECT_TRUE(refused("cos", "at most 2",
                      [&] { rotary_embedding(context, in.view, wide, wide, out.view); }));
  EXPECT_TRUE(refused("sin", "[5, 2]",
                      [&] { rotary_embedding(context, in.view, table.view, wide, out.view); }));
}

TEST_F(FloatOps, TheOthersRefuseWhatBreaksTheirRules) {
  const auto permute = [&](const std::vector<int>& order, const TensorView& to) {
    return [=, this] { transpose(context, in.view, to, order); };
  };
  EXPECT_TRUE(refused("permutation", "twice", permute({0, 1, 3, -1}, out.view)));
  EXPECT_TRUE(refused("permutation", "is 4", permute({0, 1, 2, 4}, out.view)));
  EXPECT_TRUE(refused("permutation", "expected 4", permute({1, 0}, out.view)));
  EXPECT_TRUE(refused("output", "[1, 2, 4, 3]", permute({0, 1, 3, 2}, out.view)));
  EXPECT_TRUE(refused("output", "float32", permute({0, 1, 2, 3}, bytes.view)));
  EXPECT_TRUE(refused("output", "overlaps", permute({0, 1, 2, 3}, in.view)));

  const auto apply = [&](const ActivateOptions& options) {
    return [=, this] { activate(context, in.view, out.view, options); };
  };
  EXPECT_TRUE(refused("negative_slope", "no clip", apply({Activation::gelu(), 0.1F})));
  EXPECT_TRUE(refused("negative_slope", "finite", apply({.negative_slope = NAN})));
  EXPECT_TRUE(refused("activation", "in order", apply({Activation::clip(1, 0)})));
  EXPECT_TRUE(refused("gate", "[1, 2, 3, 4]", apply({.gate = table.view})));
  EXPECT_TRUE(refused("bias", "[4]", apply({.bias = table.view})));

  EXPECT_TRUE(refused("width_scale", "is -2",
                      [&] { resize(context, in.view, out.view, {.width_scale = -2}); }));
  EXPECT_TRUE(refused("input", "one pixel", [&] {
    resize(context, {nullptr, DataType::kFloat32, {1, 0, 3, 4}}, out.view);
  }));
  EXPECT_TRUE(refused("output", "[1, 2, 3, 2]", [&] {
    resize(context, {in.view.data, DataType::kFloat32, {1, 2, 3, 2}}, out.view);
  }));
  EXPECT_TRUE(
      refused("input", "rank 1", [&] { softmax(context, {in.view.data}, {out.view.data}); }));
  EXPECT_TRUE(refused("output", "uint8", [&] { cast(context, in.view, bytes.view); }));
  EXPECT_TRUE(is_unsupported("output", [&] { add(context, in.view, in.view, bytes.view); }));
}

}  // namespace
}  // namespace qfuse::test
