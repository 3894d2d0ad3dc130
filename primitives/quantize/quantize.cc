#include "qfuse/quantize.h"

#include <cmath>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/quantize/convert.h"
#include "primitives/quantize/rows.h"
#include "primitives/range/scan.h"

namespace qfuse {

using namespace detail;

namespace {

void convert_checked(const Context& context, std::string_view op, const ConstTensorView& input,
                     DataTypes input_types, const TensorView& output, DataTypes output_types) {
  const TensorArgument from("input", input);
  const TensorArgument to("output", output);
  check_dense(from, input_types);
  check_elementwise_output(to, output_types, from);
  // quantize_dynamic gives the rows of a whole batch a scale each, which makes it one matrix.
  const int rank = input.shape.rank();
  const std::int64_t rows = vector_length(input.quantization);
  if (rank > 2 && is_real(output.type) && input.quantization.axis == -2 && rows > 0 &&
      RealRows::of(input).count == rows) {
    const Shape matrix{rows, input.shape[rank - 1]};
    return convert_checked(context, op, {input.data, input.type, matrix, input.quantization},
                           input_types, {output.data, output.type, matrix}, output_types);
  }
  const std::optional<int> input_axis = check_quantization(from, ScaleUse::kFactor);
  const std::optional<int> output_axis = check_quantization(to, ScaleUse::kDivisor);
  if (input_axis && output_axis && *input_axis != *output_axis) {
    unsupported("output", "is quantized along axis {}, expected the input's axis {}", *output_axis,
                *input_axis);
  }
  check_spares_quantization(to, from);
  check_spares_quantization(to, to);
  convert(
      {state_of(context), op, input_axis ? input_axis : output_axis},
      standard_conversion(input.type, output.type),
      [&](std::int64_t channel) { return standard_affine(from, to, channel); }, input, output);
}

void run_conversion(const Context& context, std::string_view op, const ConstTensorView& input,
                    DataTypes input_types, const TensorView& output, DataTypes output_types) {
  guarded(op, [&] { convert_checked(context, op, input, input_types, output, output_types); });
}

}  // namespace

void quantize(const Context& context, const ConstTensorView& input, const TensorView& output) {
  run_conversion(context, "quantize", input, {DataType::kFloat32}, output, kIntegerTypes);
}

void dequantize(const Context& context, const ConstTensorView& input, const TensorView& output) {
  run_conversion(context, "dequantize", input, kIntegerTypes, output, {DataType::kFloat32});
}

void requantize(const Context& context, const ConstTensorView& input, const TensorView& output) {
  run_conversion(context, "requantize", input, kIntegerTypes, output, kIntegerTypes);
}

Quantization quantization_for(Range range, DataType type, const RangeOptions& options) {
  return guarded("quantization_for", [&] {
    if (!std::isfinite(range.min) || !std::isfinite(range.max) || range.min > range.max) {
      fail("range", "is {} to {}, expected finite values in order", range.min, range.max);
    }
    check_type("type", type, kByteTypes);
    return covering(range, type, options.symmetric);
  });
}

Quantization quantize_dynamic(const Context& context, const ConstTensorView& input,
                              const TensorView& output, const RangeOptions& options) {
  return guarded("quantize_dynamic", [&] {
    check_dense({"input", input}, {DataType::kFloat32});
    check_elementwise_output({"output", output}, kByteTypes, {"input", input});
    const ElementwiseCall call{state_of(context), "quantize_dynamic"};
    Quantization chosen;
    call.run("scan+convert", {"input", input}, [&] {
      const Extremes found = scan(call.state.executor, input);
      const Range range{static_cast<float>(std::min(found.min, 0.)),
                        static_cast<float>(std::max(found.max, 0.))};
      if (std::isinf(range.min) || std::isinf(range.max)) {
        fail("input", "has values from {} to {}, expected finite ones", found.min, found.max);
      }
      chosen = covering(range, output.type, options.symmetric);
      const Affine affine{.factor = chosen.scale, .offset = static_cast<double>(chosen.zero_point)};
      convert(
          call.state.executor, standard_conversion(input.type, output.type),
          {input.shape, std::nullopt}, [&](std::int64_t) { return affine; }, input.data,
          output.data);
    });
    return chosen;
  });
}

}  // namespace qfuse
