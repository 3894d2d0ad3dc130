#include "qfuse/tf/uniform.h"

#include <algorithm>
#include <cmath>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/clip/clamp.h"
#include "primitives/quantize/convert.h"

namespace qfuse::tf {

using namespace detail;

namespace {

// TensorFlow's names for the fields of a UniformQuantization.
struct Names {
  std::string_view scales, zero_points, axis, min_val, max_val;
};

constexpr Names kPlain{"scales", "zero_points", "quantization_axis", "quantization_min_val",
                       "quantization_max_val"};
constexpr Names kInput{"input_scales", "input_zero_points", "input_quantization_axis",
                       "input_quantization_min_val", "input_quantization_max_val"};
constexpr Names kOutput{"output_scales", "output_zero_points", "output_quantization_axis",
                        "output_quantization_min_val", "output_quantization_max_val"};

// A UniformQuantization whose shapes fit a tensor.
class Uniform {
 public:
  Uniform(const Names& names, const UniformQuantization& given, const Shape& tensor)
      : shape(shape_along(names.axis, given.quantization_axis, tensor)),
        axis(axis_of(given.quantization_axis)),
        names_(names),
        given_(given),
        scales_(float_values(names.scales, given.scales)) {
    check_shape_is(names.scales, given.scales.tensor().shape, shape);
    check_dense({names.zero_points, given.zero_points}, {DataType::kInt32});
    check_shape_is(names.zero_points, given.zero_points.shape, shape);
    zero_points_ = {static_cast<const std::int32_t*>(given.zero_points.data), scales_.size()};
  }

  // For the ops that read the values, and do so while they write `output`.
  void check_values(const TensorArgument& output) const {
    for (const float value : scales_) {
      if (!std::isfinite(value) || value <= 0) {
        fail(names_.scales, "has the value {}, expected a finite one above 0", value);
      }
    }
    check_spares(output, names_.scales, scales_);
    check_spares(output, names_.zero_points, zero_points_);
  }

  void check_reciprocals() const {
    for (const float value : scales_) {
      if (std::isinf(1 / value)) {
        fail(names_.scales, "has the value {}, expected one whose reciprocal is finite", value);
      }
    }
  }

  // A conversion to the codes that this describes.
  [[nodiscard]] Conversion conversion(DataType from, DataType to, Rounding rounding) const {
    const std::int64_t low = given_.quantization_min_val.value_or(lowest_code(to));
    const std::int64_t high = given_.quantization_max_val.value_or(highest_code(to));
    if (low > highest_code(to)) {
      fail(names_.min_val, "is {}, expected at most {}", low, highest_code(to));
    }
    if (const std::int64_t least = std::max<std::int64_t>(low, lowest_code(to)); high < least) {
      fail(names_.max_val, "is {}, expected at least {}", high, least);
    }
    return {.from = from,
            .to = to,
            .rounding = rounding,
            .low = saturate(static_cast<double>(low), to),
            .high = saturate(static_cast<double>(high), to)};
  }

  [[nodiscard]] float scale(std::int64_t slice) const { return scales_[axis ? slice : 0]; }
  [[nodiscard]] double zero_point(std::int64_t slice) const {
    return zero_points_[axis ? slice : 0];
  }

  const Shape shape;
  const std::optional<int> axis;

 private:
  const Names& names_;
  const UniformQuantization& given_;
  std::span<const float> scales_;
  std::span<const std::int32_t> zero_points_;
};

void check_output(const TensorView& output, DataTypes allowed, const ConstTensorView& input) {
  check_type("Tout", output.type, allowed);
  check_elementwise_output({"output", output}, allowed, {"input", input});
}

void widen(const ConstTensorView& codes, std::int64_t first, std::int64_t count, std::int32_t* to) {
  if (codes.type == DataType::kUInt8) {
    std::copy_n(static_cast<const std::uint8_t*>(codes.data) + first, count, to);
  } else if (codes.type == DataType::kInt8) {
    std::copy_n(static_cast<const std::int8_t*>(codes.data) + first, count, to);
  } else {
    std::copy_n(static_cast<const std::int32_t*>(codes.data) + first, count, to);
  }
}

}  // namespace

void uniform_quantized_clip_by_value(const Context& context, const ConstTensorView& operand,
                                     const ConstTensorView& min, const ConstTensorView& max,
                                     const UniformQuantization& quantization,
                                     const TensorView& output) {
  constexpr std::string_view kOp = "UniformQuantizedClipByValue";
  guarded(kOp, [&] {
    check_dense({"operand", operand}, kIntegerTypes);
    const Uniform uniform(kPlain, quantization, operand.shape);
    check_elementwise_output({"output", output}, {operand.type}, {"operand", operand});
    for (const TensorArgument& bound : {TensorArgument("min", min), TensorArgument("max", max)}) {
      check_dense(bound, {operand.type});
      check_shape_is(bound.name, bound.shape, uniform.shape);
      check_disjoint({"output", output}, bound);
    }
    clamp_codes(
        {state_of(context), kOp, uniform.axis}, operand, output,
        [&](std::int64_t first, std::int64_t count, std::int32_t* lows, std::int32_t* highs) {
          widen(min, first, count, lows);
          widen(max, first, count, highs);
        });
  });
}

void uniform_quantize(const Context& context, const ConstTensorView& input,
                      const UniformQuantization& quantization, const TensorView& output) {
  guarded("UniformQuantize", [&] {
    check_dense({"input", input}, {DataType::kFloat32});
    const Uniform to(kPlain, quantization, input.shape);
    check_output(output, kIntegerTypes, input);
    to.check_values({"output", output});
    to.check_reciprocals();
    convert(
        {state_of(context), "UniformQuantize", to.axis},
        to.conversion(input.type, output.type, Rounding::kHalfUp),
        [&](std::int64_t slice) {
          return Affine{.factor = 1 / to.scale(slice), .offset = to.zero_point(slice)};
        },
        input, output);
  });
}

void uniform_dequantize(const Context& context, const ConstTensorView& input,
                        const UniformQuantization& quantization, const TensorView& output) {
  guarded("UniformDequantize", [&] {
    check_dense({"input", input}, kIntegerTypes);
    const Uniform from(kPlain, quantization, input.shape);
    check_output(output, {DataType::kFloat32}, input);
    from.check_values({"output", output});
    convert(
        {state_of(context), "UniformDequantize", from.axis}, {.from = input.type},
        [&](std::int64_t slice) {
          return Affine{.shift = -from.zero_point(slice), .factor = from.scale(slice)};
        },
        input, output);
  });
}

void uniform_requantize(const Context& context, const ConstTensorView& input,
                        const UniformQuantization& input_quantization,
                        const UniformQuantization& output_quantization, const TensorView& output) {
  guarded("UniformRequantize", [&] {
    check_dense({"input", input}, kIntegerTypes);
    const Uniform from(kInput, input_quantization, input.shape);
    const Uniform to(kOutput, output_quantization, input.shape);
    if (from.axis && to.axis && *from.axis != *to.axis) {
      fail(kOutput.axis, "is {}, expected -1 or {} (the input's)", *to.axis, *from.axis);
    }
    check_output(output, kIntegerTypes, input);
    from.check_values({"output", output});
    to.check_values({"output", output});
    convert(
        {state_of(context), "UniformRequantize", from.axis ? from.axis : to.axis},
        to.conversion(input.type, output.type, Rounding::kExactHalfUp),
        [&](std::int64_t slice) {
          return Affine{.shift = -from.zero_point(slice),
                        .factor = fixed_point_ratio(from.scale(slice), to.scale(slice)),
                        .offset = to.zero_point(slice)};
        },
        input, output);
  });
}

}  // namespace qfuse::tf
