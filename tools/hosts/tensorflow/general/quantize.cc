#include <limits>

#include "qfuse/tf/quantize.h"
#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {
namespace {

using tf::QuantizeMode;

/// What QuantizeV2 and Dequantize have in common.
struct SlicedCall {
  explicit SlicedCall(Call& call)
      : input(call, "input"),
        ranges(call, "min_range", "max_range"),
        slices("axis", call.integer("axis"), input.shape()),
        mode(call.choice<QuantizeMode>("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"})),
        is_narrow(call.flag("narrow_range")) {
    ranges.expect_size(slices.count());
    if (mode == QuantizeMode::kMinFirst && slices.count() != 1) {
      refuse("axis", "has {} ranges along it, expected 1 with MIN_FIRST", slices.count());
    }
  }

  [[nodiscard]] double least_code(DataType type) const {
    return lowest(type) + (is_narrow ? 1 : 0);
  }

  Input input;
  Ranges ranges;
  Slices slices;
  QuantizeMode mode;
  bool is_narrow;
};

// In this order of operands, a NaN drops out wherever it does in TensorFlow.
Range widened(Range range, float least_width) {
  const float low = std::min(0.F, range.min);
  const float width = std::max(1.F, static_cast<float>(magnitude(range))) * least_width;
  return {low, std::max(0.F, std::max(range.max, low + width))};
}

double scaled_factor(Range range, double least_code, DataType type) {
  double factor = std::numeric_limits<float>::max();
  if (least_code * range.min > 0) factor = std::min(factor, least_code / range.min);
  if (range.max > 0) factor = std::min(factor, highest(type) / range.max);
  return narrow(factor);
}

double min_combined_code(double real, Range range, DataType type) {
  if (range.min == range.max) return lowest(type);
  const double above = narrow(std::clamp<double>(real, range.min, range.max) - range.min);
  const double steps = narrow(above * narrow(255 / narrow(double{range.max} - range.min)));
  return type == DataType::kUInt8 ? std::floor(narrow(steps + 0.5))
                                  : std::round(narrow(steps + lowest(type)));
}

}  // namespace

void quantize(OpName /*op*/, Call& call) {
  const SlicedCall given(call);
  const DataType type = call.output_type("T", "output");
  const bool is_scaled = given.mode == QuantizeMode::kScaled;
  const bool to_even =
      call.choice<tf::RoundMode>("round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}) ==
      tf::RoundMode::kHalfToEven;
  if (to_even && !is_scaled) {
    refuse("round_mode", "is HALF_TO_EVEN, expected HALF_AWAY_FROM_ZERO unless the mode is SCALED");
  }
  for (std::int64_t slice = 0; slice < given.slices.count(); ++slice) {
    if (const Range range = given.ranges[slice]; range.max < range.min) {
      refuse("max_range", "is {}, expected at least {} (min_range)", range.max, range.min);
    }
  }
  const float least_width = call.real("ensure_minimum_range");
  const double least_code = given.least_code(type);

  fill_output(call, type, given.input.shape(), [&](std::int64_t index) {
    const Range range = widened(given.ranges[given.slices.of(index)], least_width);
    const double real = std::isnan(given.input[index]) ? 0 : given.input[index];
    if (given.mode == QuantizeMode::kMinFirst) return min_first_code(real, range, type);
    if (!is_scaled) return min_combined_code(real, range, type);
    const double steps = narrow(real * scaled_factor(range, least_code, type));
    return std::max(least_code, to_even ? std::nearbyint(steps) : std::round(steps));
  });
  for (const bool is_max : {false, true}) {
    fill_output(call, DataType::kFloat32, given.ranges.mins.shape(), [&](std::int64_t slice) {
      const Range range = widened(given.ranges[slice], least_width);
      if (!is_scaled) return double{is_max ? range.max : range.min};
      return (is_max ? highest(type) : least_code) / scaled_factor(range, least_code, type);
    });
  }
}

void dequantize(OpName /*op*/, Call& call) {
  const SlicedCall given(call);
  const DataType type = given.input.type();
  fill_output(call, DataType::kFloat32, given.input.shape(), [&](std::int64_t index) {
    const Range range = given.ranges[given.slices.of(index)];
    const double code = given.input[index];
    if (given.mode == QuantizeMode::kMinFirst) return min_first_value(code, range, type);
    if (given.mode == QuantizeMode::kMinCombined) {
      const double step = (double{range.max} - range.min) / (highest(type) - lowest(type));
      return range.min + (code - lowest(type)) * step;
    }
    const double above = range.max / highest(type);
    if (type == DataType::kUInt8) return code * above;
    return code * std::max(range.min / given.least_code(type), above);
  });
}

}  // namespace qfuse::tensorflow::general
