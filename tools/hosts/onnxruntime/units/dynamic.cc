#include "tools/hosts/onnxruntime/units/dynamic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "qfuse/quantize.h"
#include "qfuse/range.h"
#include "tools/hosts/onnxruntime/run/frame.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {

Quantization quantize_by_range(const Context& context, const ConstTensorView& input,
                               TensorView output) {
  const auto* values = static_cast<const float*>(input.data);
  const std::int64_t count = input.shape.elements();
  if (count == 0) return {};
  // value_range() skips NaN, and refuses a tensor that has nothing else.
  const bool has_number =
      !std::all_of(values, values + count, [](float value) { return std::isnan(value); });
  const Range found =
      has_number ? value_range(context, input) : Range{0, std::numeric_limits<float>::infinity()};
  const float low = std::min(found.min, 0.F);
  const float scale = (std::max(found.max, 0.F) - low) / 255;
  if (scale == 0 || std::isinf(scale)) {
    std::memset(output.data, 0, count);
    return {.scale = scale == 0 ? 1 : scale};
  }
  output.quantization = {
      .scale = scale,
      .zero_point = static_cast<std::int32_t>(std::nearbyint(std::min(-low / scale, 255.F)))};
  quantize(context, input, output);
  return output.quantization;
}

bool has_rows(const Shape& shape) { return shape.rank() > 1 && shape.elements() > 0; }

Quantization quantize_rows(const Context& context, const ConstTensorView& input,
                           const TensorView& output, const TensorView& scales,
                           const TensorView& zero_points) {
  const auto rows = static_cast<std::size_t>(scales.shape.elements());
  return quantize_dynamic(context, input, output, {static_cast<float*>(scales.data), rows},
                          {static_cast<std::int32_t*>(zero_points.data), rows});
}

Quantization quantization_of_rows(const ConstTensorView& scales,
                                  const ConstTensorView& zero_points) {
  const auto rows = static_cast<std::size_t>(scales.shape.elements());
  return {.scales = {static_cast<const float*>(scales.data), rows},
          .zero_points = {static_cast<const std::int32_t*>(zero_points.data), rows},
          .axis = -2};
}

Unit match_dynamic_quantization(Match& match) {
  const ValueId input = match.anchor.input(0);
  const ValueId codes = match.anchor.output(0);
  const ValueId scale = match.anchor.output(1);
  const ValueId zero_point = match.anchor.output(2);
  const auto is_ours = [&](const Node* node) -> bool {
    return match.claims.is_taken[match.graph.position(*node)];
  };
  if (std::ranges::none_of(match.graph.value(codes).readers, is_ours))
    throw Declined("qfuse runs none of its readers");
  if (scale == kNoValue || zero_point == kNoValue) throw Declined("it lacks an output");
  match.use(input, {DataType::kFloat32});
  const auto takes_rows = [&](const Node* node) {
    return match.claims.take_rows.contains(match.graph.position(*node));
  };
  const bool per_token =
      match.claims.per_token && std::ranges::all_of(match.anchor.outputs, [&](ValueId value) {
        return std::ranges::all_of(match.graph.value(value).readers, takes_rows);
      });
  Unit unit = match.finish(
      {{codes}, {scale, DataType::kFloat32}, {zero_point}}, match.layout_of_inputs(),
      [=, context = match.claims.context](Frame& frame) {
        // ONNX Runtime has planned for scalars, so the rows' ranges cannot leave the fused node.
        if (per_token && has_rows(frame.shape(input)) && !frame.is_output(codes) &&
            !frame.is_output(scale) && !frame.is_output(zero_point)) {
          const ConstTensorView reals = frame.read(input);
          const Shape rows{reals.shape.elements() / reals.shape[reals.shape.rank() - 1]};
          quantize_rows(context, reals, frame.write(codes, DataType::kUInt8, reals.shape),
                        frame.write(scale, DataType::kFloat32, rows),
                        frame.write(zero_point, DataType::kInt32, rows));
          return;
        }
        const Layout layout = frame.layout(input);
        const ConstTensorView reals = frame.read(input, layout);
        const Quantization used = quantize_by_range(
            context, reals, frame.write(codes, DataType::kUInt8, reals.shape, layout));
        *static_cast<float*>(frame.write(scale, DataType::kFloat32, {}).data) = used.scale;
        *static_cast<std::uint8_t*>(frame.write(zero_point, DataType::kUInt8, {}).data) =
            static_cast<std::uint8_t>(used.zero_point);
      });
  unit.ties_readers = per_token;
  return unit;
}

}  // namespace qfuse::ort
