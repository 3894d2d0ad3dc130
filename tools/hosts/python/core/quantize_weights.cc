// Quantizing a matmul's float weights.

#include "qfuse/quantize_weights.h"

#include <algorithm>
#include <optional>

#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/module.h"

namespace qfuse::python {
namespace {

using nb::handle;

/// The op refuses any other rank by name.
Shape shape_of_matrix(const Array& weights) {
  return weights.view.shape.rank() == 2 ? weights.view.shape : Shape{0, 0};
}

nb::tuple run_quantize_weights(handle context, handle weights) {
  const Context owner = to_context(context);
  const Array from("weights", weights, nb::none(), Rows::kAnyStride);
  const Shape shape = shape_of_matrix(from);
  const Array codes({nb::none(), nb::none(), DataType::kInt8}, shape);
  const Array scales({nb::none(), nb::none(), DataType::kFloat32}, {shape[0]});
  without_gil([&] {
    (void)quantize_weights(
        owner, from.view, codes.view,
        {static_cast<float*>(scales.view.data), static_cast<std::size_t>(shape[0])});
  });
  return nb::make_tuple(codes.object, scales.object);
}

/// `scales_out` is for a type that NumPy lacks.
nb::tuple run_quantize_weight_blocks(handle context, handle weights, handle block_size,
                                     handle symmetric, handle scale_dtype, handle scales_out) {
  const Context owner = to_context(context);
  const Array from("weights", weights, nb::none(), Rows::kAnyStride);
  WeightBlockOptions options{.block_size = to_int("block_size", block_size, 1)};
  const Shape shape = shape_of_matrix(from);
  // The op refuses any other size by name.
  const std::int64_t size = std::clamp(options.block_size, 16, 256);
  const std::int64_t blocks = (shape[1] + size - 1) / size;
  const Array codes({nb::none(), nb::none(), DataType::kUInt8}, {shape[0], blocks * size / 2});
  const Array scales({scales_out, nb::none(), to_type("scale_dtype", scale_dtype)},
                     {shape[0], blocks});
  std::optional<Array> points;
  if (!to_flag("symmetric", symmetric)) {
    const Array::Output bytes{nb::none(), nb::none(), DataType::kUInt8};
    options.zero_points = points.emplace(bytes, Shape{shape[0], (blocks + 1) / 2}).view;
  }
  without_gil(
      [&] { (void)quantize_weight_blocks(owner, from.view, codes.view, scales.view, options); });
  return nb::make_tuple(codes.object, scales.object, points ? points->object : nb::none(),
                        shape[1]);
}

}  // namespace

void bind_quantize_weights(nb::module_& module) {
  define(module, "quantize_weights", run_quantize_weights);
  define(module, "quantize_weight_blocks", run_quantize_weight_blocks);
}

}  // namespace qfuse::python
