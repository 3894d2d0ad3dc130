// Quantizing a matmul's weights, per channel and in blocks.

#include <algorithm>
#include <cmath>
#include <span>

#include "tests/floats/checks.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

/// Of any size that the type holds. Some rows are zero, of one sign, or have an outlier.
GuardedTensor random_weights(Trial& trial) {
  Random& random = trial.random;
  const DataType type = trial.float_type();
  const Shape shape =
      trial.is_large ? Shape{131, 777} : Shape{random.integer(1, 9), random.integer(1, 300)};
  const double reach =
      type == DataType::kFloat16 ? random.pick({0.1, 6e4}) : random.pick({1e-30, 0.1, 6e4, 3e38});
  GuardedTensor weights = trial.filled(type, shape, reach);
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    const std::int64_t kind = random.integer(0, 5);
    for (std::int64_t i = row * shape[1]; i < (row + 1) * shape[1]; ++i) {
      if (kind == 0) weights.set(i, 0);
      if (kind == 1) weights.set(i, std::abs(weights.at(i)));
      if (kind == 2 && !random.one_in(40)) weights.set(i, weights.at(i) / 30);
    }
  }
  return weights;
}

TEST(QuantizeWeights, GivesTheNearestCodesOfEachRow) {
  for_each_trial(60, [](Trial& trial) {
    const GuardedTensor weights = random_weights(trial);
    const Shape& shape = weights.view.shape;
    const GuardedTensor codes(DataType::kInt8, shape);
    const GuardedTensor scales(DataType::kFloat32, {shape[0]});
    const std::span room(static_cast<float*>(scales.view.data), shape[0]);
    const Quantization used = quantize_weights(trial.context, weights.view, codes.view, room);
    EXPECT_TRUE(used.scales.data() == room.data() && used.zero_point == 0 && used.axis == 0);
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      const std::int64_t first = row * shape[1];
      double largest = 0;
      for (std::int64_t i = first; i < first + shape[1]; ++i)
        largest = std::max(largest, std::abs(weights.at(i)));
      ASSERT_NEAR(scales.at(row) / (largest == 0 ? 1 : largest / 127), 1, 1e-7);
      for (std::int64_t i = first; i < first + shape[1]; ++i)
        ASSERT_NEAR(codes.at(i), weights.at(i) / scales.at(row), 0.5001) << i;
    }
    trial.hash.add(codes);
    trial.hash.add(scales);
  });
}

double least_error_at(double weight, double scale, double zero_point) {
  double least = HUGE_VAL;
  for (int code = 0; code < 16; ++code)
    least = std::min(least, std::abs(scale * (code - zero_point) - weight));
  return least;
}

/// The squared error of rounding over the block's whole range, as Q4_0 does if it is symmetric.
double error_of_plain_rounding(const Doubles& block, bool symmetric) {
  const double low = std::min(0., std::ranges::min(block));
  const double high = std::max(0., std::ranges::max(block));
  if (low == high) return 0;
  const double scale = symmetric ? (high > -low ? high : low) / -8 : (high - low) / 15;
  const double zero_point = symmetric ? 8 : std::round(-low / scale);
  double error = 0;
  for (const double weight : block) error += std::pow(least_error_at(weight, scale, zero_point), 2);
  return error;
}

int nibble_at(const GuardedTensor& bytes, std::int64_t row, std::int64_t index) {
  return static_cast<int>(bytes.at(row * bytes.view.shape[1] + index / 2)) >> (index % 2 * 4) & 15;
}

struct QuantizedBlocks {
  QuantizedBlocks(const Context& context, const GuardedTensor& given, int block_size,
                  DataType scale_type, bool is_symmetric)
      : weights(given),
        rows(given.view.shape[0]),
        depth(given.view.shape[1]),
        size(block_size),
        blocks((depth + size - 1) / size),
        symmetric(is_symmetric),
        codes(DataType::kUInt8, {rows, blocks * size / 2}),
        scales(scale_type, {rows, blocks}),
        points(DataType::kUInt8, {rows, (blocks + 1) / 2}),
        result(quantize_weight_blocks(
            context, weights.view, codes.view, scales.view,
            {block_size, symmetric ? std::nullopt : std::optional(points.view)})) {}

  [[nodiscard]] double scale(std::int64_t row, std::int64_t k) const {
    return scales.at(row * blocks + k / size);
  }
  [[nodiscard]] int zero_point(std::int64_t row, std::int64_t k) const {
    return symmetric ? 8 : nibble_at(points, row, k / size);
  }
  [[nodiscard]] double value(std::int64_t row, std::int64_t k) const {
    return scale(row, k) * (nibble_at(codes, row, k) - zero_point(row, k));
  }

  /// Calls `visit(weights, squared error)` for each block.
  template <typename Visit>
  void for_each_block(const Visit& visit) const {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t first = 0; first < depth; first += size) {
        Doubles block;
        double error = 0;
        for (std::int64_t k = first; k < std::min(depth, first + size); ++k)
          error += std::pow(block.emplace_back(weights.at(row * depth + k)) - value(row, k), 2);
        visit(block, error);
      }
    }
  }

  GuardedTensor weights;
  std::int64_t rows, depth, size, blocks;
  bool symmetric;
  GuardedTensor codes, scales, points;
  BlockWeights result;
};

TEST(QuantizeWeightBlocks, GivesTheNearestCodesAndIsNeverWorseThanPlainRounding) {
  for_each_trial(60, [](Trial& trial) {
    const GuardedTensor weights = random_weights(trial);
    const int size = 16 << trial.random.integer(0, 4);
    const DataType scale_type = trial.random.pick({DataType::kFloat32, weights.view.type});
    const QuantizedBlocks made(trial.context, weights, size, scale_type, trial.random.one_in(2));
    for (std::int64_t i = 0; i < weights.size(); ++i) {
      const std::int64_t row = i / made.depth;
      const std::int64_t k = i % made.depth;
      ASSERT_LE(std::abs(made.value(row, k) - weights.at(i)),
                least_error_at(weights.at(i), made.scale(row, k), made.zero_point(row, k)) +
                    1e-5 * std::abs(made.scale(row, k)))
          << i;
    }
    // Rounding a scale by some share moves the whole block by that share.
    const double slack = scale_type == DataType::kFloat32 ? 1e-6 : 2e-5;
    made.for_each_block([&](const Doubles& block, double error) {
      double squares = 0;
      for (const double weight : block) squares += weight * weight;
      EXPECT_LE(error, error_of_plain_rounding(block, made.symmetric) + slack * squares);
    });
    for (const GuardedTensor& part : {made.codes, made.scales, made.points}) trial.hash.add(part);
  });
}

GuardedTensor bell_shaped_weights(const Shape& shape) {
  Random random(1);
  GuardedTensor weights(DataType::kFloat32, shape);
  for (std::int64_t i = 0; i < weights.size(); ++i) {
    double sum = 0;
    for (int term = 0; term < 12; ++term) sum += random.real(-1, 1);
    weights.set(i, sum);
  }
  return weights;
}

TEST(QuantizeWeightBlocks, HasLessErrorThanQ40OnBellShapedWeights) {
  const GuardedTensor weights = bell_shaped_weights({64, 512});
  for (const bool symmetric : {true, false}) {
    double ours = 0;
    double plain = 0;
    QuantizedBlocks(Context(), weights, 32, DataType::kFloat16, symmetric)
        .for_each_block([&](const Doubles& block, double error) {
          ours += error;
          plain += error_of_plain_rounding(block, true);
        });
    EXPECT_LT(ours / plain, symmetric ? 0.92 : 0.82);
  }
}

TEST(QuantizeWeightBlocks, GivesWhatMatMulTakes) {
  const Context context;
  const GuardedTensor weights = bell_shaped_weights({19, 70});
  const GuardedTensor input = bell_shaped_weights({70});
  for (const bool symmetric : {true, false}) {
    const QuantizedBlocks made(context, weights, 32, DataType::kBFloat16, symmetric);
    const GuardedTensor output(DataType::kFloat32, {19});
    MatMul(context, made.result, {.input_granularity = Granularity::kUnquantized})
        .run(input.view, output.view);
    for (std::int64_t row = 0; row < made.rows; ++row) {
      double sum = 0;
      for (std::int64_t k = 0; k < made.depth; ++k) sum += input.at(k) * made.value(row, k);
      EXPECT_NEAR(output.at(row), sum, 1e-3);
    }
  }
}

TEST(QuantizeWeights, RefusesWhatBreaksItsRulesAndWritesNothing) {
  const Context context;
  const GuardedTensor weights = bell_shaped_weights({3, 40});
  const GuardedTensor bytes(DataType::kInt8, {3, 40}), nibbles(DataType::kUInt8, {3, 32});
  const GuardedTensor floats(DataType::kFloat32, {3}), halves(DataType::kFloat16, {3, 2});
  const std::span scales(static_cast<float*>(floats.view.data), 3);
  const auto per_row = [&](const TensorView& from, const TensorView& codes, std::span<float> room) {
    return [=] { (void)quantize_weights(context, from, codes, room); };
  };
  const auto in_blocks = [&](const WeightBlockOptions& options) {
    return [=] {
      (void)quantize_weight_blocks(context, weights.view, nibbles.view, halves.view, options);
    };
  };
  const TensorView empty{weights.view.data, DataType::kFloat32, {3, 0}};
  const std::span within_weights(static_cast<float*>(weights.view.data), 3);
  EXPECT_TRUE(refused("weights", "rank 2", per_row(floats.view, bytes.view, scales)));
  EXPECT_TRUE(refused("weights", "empty", per_row(empty, bytes.view, scales)));
  EXPECT_TRUE(refused("codes", "[3, 40]", per_row(weights.view, nibbles.view, scales)));
  EXPECT_TRUE(refused("scales", "expected 3", per_row(weights.view, bytes.view, scales.first(2))));
  EXPECT_TRUE(refused("scales", "overlaps", per_row(weights.view, bytes.view, within_weights)));
  EXPECT_TRUE(refused("block_size", "is 48", in_blocks({.block_size = 48})));
  EXPECT_TRUE(refused("codes", "[3, 24]", in_blocks({.block_size = 16})));
  EXPECT_TRUE(refused("scales", "[3, 1]", in_blocks({.block_size = 64})));
  EXPECT_TRUE(refused("zero_points", "[3, 1]", in_blocks({.zero_points = nibbles.view})));
  const TensorView within_codes{nibbles.view.data, DataType::kUInt8, {3, 1}};
  EXPECT_TRUE(refused("zero_points", "overlaps codes", in_blocks({.zero_points = within_codes})));
  weights.set(119, 1e6);
  EXPECT_TRUE(refused("scales", "float16", in_blocks({})));
  for (const double value : {-HUGE_VAL, static_cast<double>(NAN)}) {
    weights.set(119, value);
    EXPECT_TRUE(refused("weights", "finite", per_row(weights.view, bytes.view, scales)));
    EXPECT_TRUE(refused("weights", "finite", in_blocks({})));
  }
  EXPECT_TRUE(bytes.untouched() && nibbles.untouched() && floats.untouched() && halves.untouched());
}

}  // namespace
}  // namespace qfuse::test
