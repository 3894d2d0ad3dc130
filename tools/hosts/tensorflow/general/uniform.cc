#include <string>

#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {
namespace {

/// How one tensor is quantized. The names of its inputs and attributes start with `prefix`.
class Uniform {
 public:
  Uniform(Call& call, const Input& tensor, const std::string& prefix = "")
      : axis(call.integer(prefix + "quantization_axis")),
        slices(prefix + "quantization_axis", axis, tensor.shape()),
        prefix_(prefix),
        scales_(call, prefix + "scales"),
        zero_points_(call, prefix + "zero_points"),
        low_(static_cast<double>(call.integer(prefix + "quantization_min_val"))),
        high_(static_cast<double>(call.integer(prefix + "quantization_max_val"))) {
    if (axis < -1) refuse(prefix + "quantization_axis", "is {}, expected -1 or more", axis);
    expect_one_per_slice(scales_);
    expect_one_per_slice(zero_points_);
  }

  void expect_one_per_slice(const Input& input) const {
    input.expect_shape(axis < 0 ? Shape() : Shape{slices.count()});
  }

  void check_scales(bool may_be_zero) const {
    for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
      if (scales_[slice] < 0 || (scales_[slice] == 0 && !may_be_zero)) {
        refuse(prefix_ + "scales", "has the value {}, expected one above 0",
               static_cast<float>(scales_[slice]));
      }
    }
  }

  [[nodiscard]] double scale(std::int64_t index) const { return scales_[slices.of(index)]; }
  [[nodiscard]] double real(std::int64_t index, double code) const {
    return (code - zero_points_[slices.of(index)]) * scale(index);
  }
  /// Where the bounds cross, the lower one holds.
  [[nodiscard]] double code(std::int64_t index, double steps) const {
    const double rounded = std::isnan(steps) ? 0 : std::floor(steps + 0.5);
    return std::max(std::min(rounded + zero_points_[slices.of(index)], high_), low_);
  }

  const std::int64_t axis;
  const Slices slices;

 private:
  std::string prefix_;
  Input scales_;
  Input zero_points_;
  double low_;
  double high_;
};

}  // namespace

void uniform_clip(OpName /*op*/, Call& call) {
  const Input operand(call, "operand");
  const Uniform uniform(call, operand);
  const Input min(call, "min");
  const Input max(call, "max");
  uniform.expect_one_per_slice(min);
  uniform.expect_one_per_slice(max);
  fill_output(call, operand.type(), operand.shape(), [&](std::int64_t index) {
    const std::int64_t slice = uniform.slices.of(index);
    return std::min(std::max(operand[index], min[slice]), max[slice]);
  });
}

void uniform_quantize(OpName /*op*/, Call& call) {
  const Input input(call, "input");
  const Uniform to(call, input);
  to.check_scales(true);
  fill_output(call, call.output_type("Tout", "output"), input.shape(), [&](std::int64_t index) {
    return to.code(index, narrow(input[index] * narrow(1 / to.scale(index))));
  });
}

void uniform_dequantize(OpName /*op*/, Call& call) {
  const Input input(call, "input");
  const Uniform from(call, input);
  from.check_scales(false);
  fill_output(call, DataType::kFloat32, input.shape(),
              [&](std::int64_t index) { return from.real(index, input[index]); });
}

void uniform_requantize(OpName /*op*/, Call& call) {
  const Input input(call, "input");
  const Uniform from(call, input, "input_");
  const Uniform to(call, input, "output_");
  if (from.axis >= 0 && to.axis >= 0 && from.axis != to.axis) {
    refuse("output_quantization_axis", "is {}, expected -1 or {} (the input's)", to.axis,
           from.axis);
  }
  from.check_scales(false);
  to.check_scales(false);
  fill_output(call, call.output_type("Tout", "output"), input.shape(), [&](std::int64_t index) {
    return to.code(index, from.real(index, input[index]) / to.scale(index));
  });
}

}  // namespace qfuse::tensorflow::general
