// The ops without weights.

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/qfuse.h"
#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/dynamic_results.h"
#include "tools/hosts/python/core/module.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {
namespace {

using nb::handle;

nb::tuple from_quantization(const Quantization& q) { return nb::make_tuple(q.scale, q.zero_point); }

/// Runs `op(context, input, output, options...)`.
template <typename Op, typename... Options>
nb::object run_into(Op op, handle context, const Array& input, const Array& output,
                    const Options&... options) {
  const Context owner = to_context(context);
  without_gil([&] { op(owner, input.view, output.view, options...); });
  return output.object;
}

nb::object run_quantize(handle context, handle input, handle quantization, handle dtype,
                        handle out) {
  const Array from("input", input);
  return run_into(quantize, context, from,
                  {{out, dtype, DataType::kUInt8, quantization}, from.view.shape});
}

nb::object run_dequantize(handle context, handle input, handle quantization, handle out) {
  const Array from("input", input, quantization);
  return run_into(dequantize, context, from,
                  {{out, nb::none(), DataType::kFloat32}, from.view.shape});
}

nb::object run_requantize(handle context, handle input, handle input_quantization,
                          handle output_quantization, handle dtype, handle out) {
  const Array from("input", input, input_quantization);
  return run_into(requantize, context, from,
                  {{out, dtype, from.view.type, output_quantization}, from.view.shape});
}

nb::tuple quantize_rows(handle context, handle input, handle dtype, handle symmetric,
                        handle granularity, handle out) {
  const Context owner = to_context(context);
  const Array from("input", input, nb::none(), Rows::kAnyStride);
  const Array to({out, dtype, DataType::kUInt8, nb::none(), Rows::kAnyStride}, from.view.shape);
  const DynamicOptions options{to_granularity("granularity", granularity),
                               to_flag("symmetric", symmetric)};
  const DynamicResults found(from.view.shape, options.granularity);
  const Quantization used = without_gil([&] {
    return quantize_dynamic(owner, from.view, to.view, found.scales(), found.zero_points(),
                            options);
  });
  return nb::make_tuple(to.object, found.fields(used));
}

nb::tuple run_quantize_dynamic(handle context, handle input, handle dtype, handle symmetric,
                               handle granularity, handle out) {
  const Context owner = to_context(context);
  const bool is_shared = to_granularity("granularity", granularity) == Granularity::kPerTensor;
  std::optional<Array> from;
  if (is_shared) from.emplace("input", input);
  if (!from || size_of(from->view.type) == 2)
    return quantize_rows(context, input, dtype, symmetric, granularity, out);
  const Array to({out, dtype, DataType::kUInt8}, from->view.shape);
  const RangeOptions options{to_flag("symmetric", symmetric)};
  const Quantization used =
      without_gil([&] { return quantize_dynamic(owner, from->view, to.view, options); });
  return nb::make_tuple(to.object, from_quantization(used));
}

nb::tuple find_quantization(handle min, handle max, handle dtype, handle symmetric) {
  return from_quantization(quantization_for({to_real("min", min), to_real("max", max)},
                                            to_type("dtype", dtype),
                                            {to_flag("symmetric", symmetric)}));
}

nb::tuple find_range(handle context, handle input, handle quantization) {
  const Context owner = to_context(context);
  const Array from("input", input, quantization);
  const Range range = without_gil([&] { return value_range(owner, from.view); });
  return nb::make_tuple(range.min, range.max);
}

nb::object run_clip(handle context, handle input, handle min, handle max, handle axis, handle out) {
  const Array from("input", input);
  using Codes = std::vector<std::int32_t>;
  ClipOptions options{.axis = to_axis(axis)};
  const std::vector mins = min.is_none() ? Codes() : to_one_or_many("min", min, options.min);
  const std::vector maxes = max.is_none() ? Codes() : to_one_or_many("max", max, options.max);
  options.mins = mins;
  options.maxes = maxes;
  return run_into(clip, context, from, {{out, nb::none(), from.view.type}, from.view.shape},
                  options);
}

nb::object run_relu_x(handle context, handle input, handle quantization, handle max_value,
                      handle out) {
  const Array from("input", input, quantization);
  return run_into(relu_x, context, from, {{out, nb::none(), from.view.type}, from.view.shape},
                  to_real("max_value", max_value));
}

PoolOptions pool_options(handle window, handle strides, handle padding, handle ceil_mode) {
  return {.window = to_size("window", window),
          .strides = to_size("strides", strides),
          .padding = to_padding(padding),
          .ceil_mode = to_flag("ceil_mode", ceil_mode)};
}

nb::object run_max_pool(handle context, handle input, handle window, handle strides, handle padding,
                        handle ceil_mode, handle out) {
  const Array from("input", input);
  const PoolOptions options = pool_options(window, strides, padding, ceil_mode);
  return run_into(max_pool, context, from,
                  {{out, nb::none(), from.view.type}, pool_output_shape(from.view.shape, options)},
                  options);
}

nb::object run_average_pool(handle context, handle input, handle window, handle strides,
                            handle padding, handle count_padding, handle ceil_mode,
                            handle input_quantization, handle output_quantization, handle dtype,
                            handle out) {
  const Array from("input", input, input_quantization);
  PoolOptions options = pool_options(window, strides, padding, ceil_mode);
  options.count_padding = to_flag("count_padding", count_padding);
  return run_into(average_pool, context, from,
                  {{out, dtype, from.view.type, output_quantization},
                   pool_output_shape(from.view.shape, options)},
                  options);
}

nb::object run_global_average_pool(handle context, handle input, handle input_quantization,
                                   handle output_quantization, handle dtype, handle out) {
  const Array from("input", input, input_quantization);
  const Shape& image = from.view.shape;
  // The op refuses any other rank by name.
  const Shape shape = image.rank() == 4 ? Shape{image[0], image[3]} : Shape{};
  return run_into(global_average_pool, context, from,
                  {{out, dtype, from.view.type, output_quantization}, shape});
}

nb::object run_add(handle context, handle a, handle b, handle a_quantization, handle b_quantization,
                   handle output_quantization, handle activation, handle dtype, handle out) {
  const Context owner = to_context(context);
  const Array first("a", a, a_quantization);
  const Array second("b", b, b_quantization);
  const AddOptions options{to_activation(activation)};
  const Array to({out, dtype, first.view.type, output_quantization},
                 add_output_shape(first.view.shape, second.view.shape));
  without_gil([&] { add(owner, first.view, second.view, to.view, options); });
  return to.object;
}

nb::object run_multiply(handle context, handle a, handle b, handle a_quantization,
                        handle b_quantization, handle output_quantization, handle dtype,
                        handle out) {
  const Context owner = to_context(context);
  const Array first("a", a, a_quantization);
  const Array second("b", b, b_quantization);
  const Array to({out, dtype, first.view.type, output_quantization},
                 add_output_shape(first.view.shape, second.view.shape));
  without_gil([&] { multiply(owner, first.view, second.view, to.view); });
  return to.object;
}

nb::object run_lookup(handle context, handle input, handle table, handle out) {
  const Context owner = to_context(context);
  const Array from("input", input);
  const Array entries("table", table);
  const Array to({out, nb::none(), entries.view.type}, from.view.shape);
  without_gil([&] { lookup(owner, from.view, entries.view, to.view); });
  return to.object;
}

nb::object run_concat(handle context, handle inputs, handle axis, handle input_quantizations,
                      handle output_quantization, handle dtype, handle out) {
  const Context owner = to_context(context);
  const nb::tuple items = to_tuple("inputs", inputs, "a sequence of arrays");
  const bool has_scales = !input_quantizations.is_none();
  const nb::tuple scales =
      has_scales ? to_tuple("input_quantizations", input_quantizations, "a sequence") : nb::tuple();
  if (has_scales && scales.size() != items.size()) {
    tf_ops::refuse("input_quantizations", "has {} items, expected {} (one per input)",
                   scales.size(), items.size());
  }
  std::deque<Array> arrays;
  std::vector<ConstTensorView> views;
  views.reserve(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    views.push_back(arrays
                        .emplace_back("inputs:" + std::to_string(i), items[i],
                                      has_scales ? handle(scales[i]) : handle(Py_None))
                        .view);
  }
  const int along = to_axis(axis);
  const Shape shape = concat_output_shape(views, along);
  const bool keeps_first = has_scales && output_quantization.is_none();
  const Array to({out, dtype, views[0].type, keeps_first ? handle(scales[0]) : output_quantization},
                 shape);
  without_gil([&] { concat(owner, views, along, to.view); });
  return to.object;
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  define(module, "quantize", run_quantize);
  define(module, "dequantize", run_dequantize);
  define(module, "requantize", run_requantize);
  define(module, "quantize_dynamic", run_quantize_dynamic);
  define(module, "quantization_for", find_quantization);
  define(module, "value_range", find_range);
  define(module, "clip", run_clip);
  define(module, "relu_x", run_relu_x);
  define(module, "max_pool", run_max_pool);
  define(module, "average_pool", run_average_pool);
  define(module, "global_average_pool", run_global_average_pool);
  define(module, "add", run_add);
  define(module, "multiply", run_multiply);
  define(module, "lookup", run_lookup);
  define(module, "concat", run_concat);
}

}  // namespace qfuse::python
