#include "qfuse/tf/quantize.h"

#include <algorithm>
#include <cmath>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/quantize/convert.h"

namespace qfuse::tf {

using namespace detail;

namespace {

// Checks what QuantizeV2 and Dequantize have in common.
struct SliceRanges {
  SliceRanges(const Shape& input, const Floats& min_range, const Floats& max_range,
              QuantizeMode mode, std::int64_t axis_attribute) {
    if (mode > QuantizeMode::kScaled) {
      fail("mode", "is {}, expected a value of QuantizeMode", static_cast<int>(mode));
    }
    const Shape shape = shape_along("axis", axis_attribute, input);
    axis = axis_of(axis_attribute);
    if (mode == QuantizeMode::kMinFirst && axis) {
      fail("axis", "is {}, expected -1 with MIN_FIRST", *axis);
    }
    mins = finite_values("min_range", min_range, shape);
    maxes = finite_values("max_range", max_range, shape);
  }

  [[nodiscard]] std::int64_t count() const { return std::ssize(mins); }
  Range operator[](std::int64_t slice) const { return {mins[slice], maxes[slice]}; }

  void check_spared_by(std::string_view name, const Region& written) const {
    check_disjoint(name, written, "min_range", Region(mins.data(), mins.size_bytes()));
    check_disjoint(name, written, "max_range", Region(maxes.data(), maxes.size_bytes()));
  }

  std::optional<int> axis;
  std::span<const float> mins;
  std::span<const float> maxes;
};

// How QuantizeV2 maps one slice, and the range that it reports.
struct SliceQuantizer {
  SliceQuantizer(Range given, const QuantizeAttributes& attributes, DataType type)
      : range(widened(given, attributes.ensure_minimum_range)) {
    if (attributes.mode == QuantizeMode::kScaled) {
      const float factor = scaled_factor(range, type, attributes.narrow_range);
      affine.factor = factor;
      range = {scaled_lowest(type, attributes.narrow_range) / factor,
               static_cast<float>(highest_code(type)) / factor};
    } else if (attributes.mode == QuantizeMode::kMinFirst) {
      affine = min_first_quantizer(range, type);
    } else {
      affine = {.shift = -range.min, .factor = 255 / (range.max - range.min)};
    }
  }

  Range range;
  Affine affine;
};

void check_quantizable(Range given, const QuantizeAttributes& attributes) {
  check_ordered("min_range", given.min, "max_range", given.max);
  const Range range = widened(given, attributes.ensure_minimum_range);
  const float width = range.max - range.min;
  if (attributes.mode == QuantizeMode::kScaled ? !std::isfinite(range.max)
                                               : !std::isnormal(255 / width)) {
    fail("max_range", "makes the range {} to {}, expected one whose step float32 can hold",
         range.min, range.max);
  }
}

void check_range_outputs(const QuantizeOutputs& outputs, const ConstTensorView& input,
                         const SliceRanges& ranges) {
  const Region min_region(outputs.output_min.data(), outputs.output_min.size_bytes());
  const Region max_region(outputs.output_max.data(), outputs.output_max.size_bytes());
  const auto check = [&](std::string_view name, std::span<float> values, const Region& region) {
    if (values.empty()) return;
    check_span(name, values.data(), values.size(), ranges.count());
    check_disjoint(name, region, "input", Region({"input", input}));
    check_disjoint(name, region, "output", Region({"output", outputs.output}));
    ranges.check_spared_by(name, region);
  };
  check("output_min", outputs.output_min, min_region);
  check("output_max", outputs.output_max, max_region);
  check_disjoint("output_max", max_region, "output_min", min_region);
}

Conversion quantize_conversion(const QuantizeAttributes& attributes, DataType type) {
  if (attributes.round_mode > RoundMode::kHalfToEven) {
    fail("round_mode", "is {}, expected a value of RoundMode",
         static_cast<int>(attributes.round_mode));
  }
  const bool to_even = attributes.round_mode == RoundMode::kHalfToEven;
  Conversion conversion{.from = DataType::kFloat32,
                        .to = type,
                        .rounding = to_even ? Rounding::kHalfToEven : Rounding::kHalfAwayFromZero};
  if (attributes.mode == QuantizeMode::kScaled) {
    conversion.low = static_cast<std::int32_t>(scaled_lowest(type, attributes.narrow_range));
  } else if (to_even) {
    fail("round_mode", "is HALF_TO_EVEN, expected HALF_AWAY_FROM_ZERO unless the mode is SCALED");
  } else if (attributes.mode == QuantizeMode::kMinCombined) {
    conversion.bias = lowest_code(type);
    if (type == DataType::kUInt8) conversion.rounding = Rounding::kHalfUp;
  }
  return conversion;
}

}  // namespace

Range quantize_v2(const Context& context, const ConstTensorView& input, const Floats& min_range,
                  const Floats& max_range, const QuantizeAttributes& attributes,
                  const QuantizeOutputs& outputs) {
  return guarded("QuantizeV2", [&] {
    const DataType type = outputs.output.type;
    check_dense({"input", input}, {DataType::kFloat32});
    check_type("T", type, kByteTypes);
    const SliceRanges ranges(input.shape, min_range, max_range, attributes.mode, attributes.axis);
    const Conversion conversion = quantize_conversion(attributes, type);
    finite_scalar("ensure_minimum_range", attributes.ensure_minimum_range);
    for (std::int64_t i = 0; i < ranges.count(); ++i) check_quantizable(ranges[i], attributes);
    check_elementwise_output({"output", outputs.output}, kByteTypes, {"input", input});
    ranges.check_spared_by("output", Region({"output", outputs.output}));
    check_range_outputs(outputs, input, ranges);

    convert(
        {state_of(context), "QuantizeV2", ranges.axis}, conversion,
        [&](std::int64_t slice) { return SliceQuantizer(ranges[slice], attributes, type).affine; },
        input, outputs.output);
    Range all;
    for (std::int64_t slice = 0; slice < ranges.count(); ++slice) {
      const Range range = SliceQuantizer(ranges[slice], attributes, type).range;
      if (!outputs.output_min.empty()) outputs.output_min[slice] = range.min;
      if (!outputs.output_max.empty()) outputs.output_max[slice] = range.max;
      all = slice == 0 ? range : Range{std::min(all.min, range.min), std::max(all.max, range.max)};
    }
    return all;
  });
}

void dequantize(const Context& context, const ConstTensorView& input, const Floats& min_range,
                const Floats& max_range, const DequantizeAttributes& attributes,
                const TensorView& output) {
  guarded("Dequantize", [&] {
    check_dense({"input", input}, kIntegerTypes);
    const SliceRanges ranges(input.shape, min_range, max_range, attributes.mode, attributes.axis);
    check_type("dtype", output.type, {DataType::kFloat32});
    check_elementwise_output({"output", output}, {DataType::kFloat32}, {"input", input});
    ranges.check_spared_by("output", Region({"output", output}));
    const auto affine = [&](std::int64_t slice) {
      if (attributes.mode == QuantizeMode::kScaled) {
        return scaled_dequantizer(ranges[slice], input.type, attributes.narrow_range);
      }
      return attributes.mode == QuantizeMode::kMinFirst
                 ? min_first_dequantizer(ranges[slice], input.type)
                 : min_combined_dequantizer(ranges[slice], input.type);
    };
    convert({state_of(context), "Dequantize", ranges.axis}, {.from = input.type}, affine, input,
            output);
  });
}

}  // namespace qfuse::tf
