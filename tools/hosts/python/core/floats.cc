// The ops that compute in float32, and transposition.

#include <numeric>
#include <optional>
#include <vector>

#include "qfuse/qfuse.h"
#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/dynamic_results.h"
#include "tools/hosts/python/core/module.h"

namespace qfuse::python {
namespace {

using nb::handle;

/// An input and an output whose rows may have gaps. A quantization makes a new output uint8, unless
/// the input has 8 bits too.
struct RowsInAndOut {
  RowsInAndOut(handle input, handle input_quantization, handle output_quantization, handle dtype,
               handle out)
      : from("input", input, input_quantization, Rows::kAnyStride),
        to({out, dtype, usual_type(output_quantization), output_quantization, Rows::kAnyStride},
           from.view.shape) {}

  [[nodiscard]] DataType usual_type(handle output_quantization) const {
    const bool has_floats = size_of(from.view.type) > 1;
    if (output_quantization.is_none()) return has_floats ? from.view.type : DataType::kFloat32;
    return has_floats ? DataType::kUInt8 : from.view.type;
  }

  Array from;
  Array to;
};

/// The arguments that all norms have, which come as one tuple.
struct NormArguments {
  explicit NormArguments(const nb::tuple& given)
      : norm(to_index("kind", given[0], {"layer", "rms"}) == 0 ? layer_norm : rms_norm),
        weight("weight", given[1]),
        bias("bias", given[2]),
        residual("residual", given[4], nb::none(), Rows::kAnyStride),
        input_bias("input_bias", given[5]),
        options{weight.view(),   bias.view(),       to_real("epsilon", given[3]),
                residual.view(), input_bias.view(), borrow(sum, "sum", given[6])} {}

  static std::optional<TensorView> borrow(std::optional<Array>& array, std::string_view name,
                                          handle out) {
    if (out.is_none()) return std::nullopt;
    const Array::Output output{out, nb::none(), {}, nb::none(), Rows::kAnyStride, name};
    return array.emplace(output, Shape()).view;
  }

  decltype(layer_norm)* norm;
  OptionalArray weight;
  OptionalArray bias;
  OptionalArray residual;
  OptionalArray input_bias;
  std::optional<Array> sum;
  std::optional<Array> copy;
  NormOptions options;
};

nb::object run_norm(handle context, handle input, handle shared, handle input_quantization,
                    handle output_quantization, handle dtype, handle out) {
  const Context owner = to_context(context);
  const NormArguments given(nb::borrow<nb::tuple>(shared));
  const RowsInAndOut rows(input, input_quantization, output_quantization, dtype, out);
  without_gil([&] { given.norm(owner, rows.from.view, rows.to.view, given.options); });
  return rows.to.object;
}

nb::tuple run_norm_and_quantize(handle context, handle input, handle shared, handle copy,
                                handle granularity, handle symmetric, handle dtype, handle out) {
  const Context owner = to_context(context);
  NormArguments given(nb::borrow<nb::tuple>(shared));
  const Array from("input", input, nb::none(), Rows::kAnyStride);
  const Array to({out, dtype, DataType::kUInt8, nb::none(), Rows::kAnyStride}, from.view.shape);
  NormOptions& options = given.options;
  options.copy = NormArguments::borrow(given.copy, "copy", copy);
  options.dynamic = {to_granularity("granularity", granularity), to_flag("symmetric", symmetric)};
  const DynamicResults found(from.view.shape, options.dynamic->granularity);
  options.scales = found.scales();
  options.zero_points = found.zero_points();
  const Quantization used =
      without_gil([&] { return given.norm(owner, from.view, to.view, options); });
  return nb::make_tuple(to.object, found.fields(used));
}

nb::object run_softmax(handle context, handle input, handle input_quantization,
                       handle output_quantization, handle dtype, handle out) {
  const Context owner = to_context(context);
  const RowsInAndOut rows(input, input_quantization, output_quantization, dtype, out);
  without_gil([&] { softmax(owner, rows.from.view, rows.to.view); });
  return rows.to.object;
}

nb::object run_activate(handle context, handle input, handle activation, handle negative_slope,
                        handle bias, handle gate, handle input_quantization,
                        handle output_quantization, handle dtype, handle out) {
  const Context owner = to_context(context);
  const RowsInAndOut rows(input, input_quantization, output_quantization, dtype, out);
  const OptionalArray added("bias", bias);
  const OptionalArray factors("gate", gate, nb::none(), Rows::kAnyStride);
  const ActivateOptions options{to_activation(activation),
                                to_real("negative_slope", negative_slope), added.view(),
                                factors.view()};
  without_gil([&] { activate(owner, rows.from.view, rows.to.view, options); });
  return rows.to.object;
}

nb::object run_cast(handle context, handle input, handle dtype, handle out) {
  const Context owner = to_context(context);
  const RowsInAndOut rows(input, nb::none(), nb::none(), dtype, out);
  without_gil([&] { qfuse::cast(owner, rows.from.view, rows.to.view); });
  return rows.to.object;
}

nb::object run_rotary_embedding(handle context, handle input, handle cos, handle sin,
                                handle positions, handle first_position, handle interleaved,
                                handle out) {
  const Context owner = to_context(context);
  const Array from("input", input, nb::none(), Rows::kAnyOuterStrides);
  const Array cosines("cos", cos, nb::none(), Rows::kAnyStride);
  const Array sines("sin", sin, nb::none(), Rows::kAnyStride);
  const Array to({out, nb::none(), from.view.type, nb::none(), Rows::kAnyOuterStrides},
                 from.view.shape);
  const std::vector rows =
      positions.is_none() ? std::vector<std::int64_t>() : to_integers("positions", positions);
  if (!positions.is_none() && rows.empty() && from.view.shape.elements() > 0)
    tf_ops::refuse("positions", "is empty, expected a value for each token");
  const auto strides_of = [](const Array& heads) -> std::optional<RotaryStrides> {
    if (!heads.outer_strides) return std::nullopt;
    const auto [batch, token, head] = *heads.outer_strides;
    return RotaryStrides{batch, token, head};
  };
  const RotaryOptions options{to_flag("interleaved", interleaved), rows,
                              to_integer("first_position", first_position), strides_of(from),
                              strides_of(to)};
  without_gil(
      [&] { rotary_embedding(owner, from.view, cosines.view, sines.view, to.view, options); });
  return to.object;
}

nb::object run_resize(handle context, handle input, handle size, handle mode, handle coordinates,
                      handle rounding, handle height_scale, handle width_scale,
                      handle input_quantization, handle output_quantization, handle dtype,
                      handle out) {
  const Context owner = to_context(context);
  const Array from("input", input, input_quantization);
  const ResizeOptions options{
      static_cast<Interpolation>(to_index("mode", mode, {"nearest", "bilinear"})),
      static_cast<ResizeCoordinates>(
          to_index("coordinates", coordinates,
                   {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners",
                    "asymmetric", "tf_half_pixel_for_nn"})),
      static_cast<NearestRounding>(to_index(
          "rounding", rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      to_real("height_scale", height_scale), to_real("width_scale", width_scale)};
  const auto [height, width] = to_size("size", size);
  if (height < 0 || width < 0)
    tf_ops::refuse("size", "is {} by {}, expected 0 or more", height, width);
  const Shape& image = from.view.shape;
  // The op refuses any other rank by name.
  const Shape shape = image.rank() == 4 ? Shape{image[0], height, width, image[3]} : Shape{};
  const Array to({out, dtype, from.view.type, output_quantization}, shape);
  if (image.rank() == 4 && to.view.shape != shape)
    tf_ops::refuse("out", "has shape {}, expected {}", to_string(to.view.shape), to_string(shape));
  without_gil([&] { resize(owner, from.view, to.view, options); });
  return to.object;
}

nb::object run_transpose(handle context, handle input, handle permutation, handle out) {
  const Context owner = to_context(context);
  const Array from("input", input, nb::none(), Rows::kAnyStride);
  std::vector<int> order;
  if (permutation.is_none()) {
    order.resize(from.view.shape.rank());
    std::iota(order.rbegin(), order.rend(), 0);
  } else {
    for (const handle axis : to_tuple("permutation", permutation, "a sequence of integers"))
      order.push_back(to_int("permutation", axis, -limits::kMaxRank));
  }
  const Array to({out, nb::none(), from.view.type, nb::none(), Rows::kAnyStride},
                 transpose_output_shape(from.view.shape, order));
  without_gil([&] { transpose(owner, from.view, to.view, order); });
  return to.object;
}

}  // namespace

void bind_floats(nb::module_& module) {
  define(module, "norm", run_norm);
  define(module, "norm_and_quantize", run_norm_and_quantize);
  define(module, "softmax", run_softmax);
  define(module, "activate", run_activate);
  define(module, "cast", run_cast);
  define(module, "rotary_embedding", run_rotary_embedding);
  define(module, "resize", run_resize);
  define(module, "transpose", run_transpose);
}

}  // namespace qfuse::python
