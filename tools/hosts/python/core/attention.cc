// Attention and its cache.

#include "qfuse/attention.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/module.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {
namespace {

using nb::handle;

/// Missing axes in front count as 1.
HeadsView to_heads(std::string_view name, const Array& array, int least_rank = 4) {
  const Shape& shape = array.view.shape;
  if (shape.rank() < least_rank || shape.rank() > 4) {
    tf_ops::refuse(name, "has shape {}, expected {}4 axes", to_string(shape),
                   least_rank < 4 ? "1 to " : "");
  }
  HeadsView heads{array.view.data, array.view.type, {1, 1, 1, 1}};
  std::copy_backward(shape.begin(), shape.end(), heads.shape.end());
  heads.strides = array.outer_strides;
  return heads;
}

/// Heads with the scales that 8 bits need.
class ScaledHeads {
 public:
  ScaledHeads(std::string_view name, const Array& array, std::string_view scales_name,
              handle scales, bool writes = false)
      : view(to_heads(name, array)) {
    if (scales.is_none() != (size_of(view.type) > 1)) {
      tf_ops::refuse(scales_name, "is {}, expected {}, since {} is {}",
                     scales.is_none() ? "None" : "given", scales.is_none() ? "an array" : "None",
                     name, to_string(view.type));
    }
    if (scales.is_none()) return;
    const HeadsView given =
        to_heads(scales_name,
                 writes ? scales_.emplace(Array::Output{.out = scales,
                                                        .usual_type = DataType::kFloat32,
                                                        .rows = Rows::kAnyOuterStrides,
                                                        .name = scales_name},
                                          Shape())
                        : scales_.emplace(scales_name, scales, nb::none(), Rows::kAnyOuterStrides));
    const std::int64_t count = given.shape[3];
    const std::int64_t blocks = (view.shape[3] + kInputBlockSize - 1) / kInputBlockSize;
    bool fits = count == 1 || count == blocks;
    std::array<std::int64_t, 4> strides{given.shape[1] * given.shape[2] * count,
                                        given.shape[2] * count, count, 1};
    for (int axis = 0; axis < 3; ++axis) {
      fits = fits && (given.shape[axis] == view.shape[axis] || given.shape[axis] == 1);
      if (given.strides) strides[axis] = (*given.strides)[axis];
      if (given.shape[axis] == 1) strides[axis] = 0;
    }
    if (!fits) {
      tf_ops::refuse(scales_name,
                     "has shape {}, expected {} (a scale for each block), or 1 in any axis",
                     to_string(Shape(given.shape)),
                     to_string({view.shape[0], view.shape[1], view.shape[2], blocks}));
    }
    view.scales = {given.data, given.type,
                   count == 1 ? Granularity::kPerRow : Granularity::kPerBlock, strides};
  }

  HeadsView view;

 private:
  std::optional<Array> scales_;
};

std::vector<std::int64_t> to_positions(std::string_view name, handle value) {
  if (value.is_none()) return {};
  if (PyLong_Check(value.ptr())) return {to_integer(name, value)};
  const Array array(name, value, DataType::kInt32);
  const Shape& shape = array.view.shape;
  if (shape.rank() > 1) {
    tf_ops::refuse(name, "has shape {}, expected a number or a vector of them", to_string(shape));
  }
  const auto* values = static_cast<const std::int32_t*>(array.view.data);
  return {values, values + shape.elements()};
}

nb::object run_attention(handle context, handle queries, handle keys, handle values, handle scale,
                         handle soft_cap, handle causal, handle window_before, handle window_after,
                         handle key_lengths, handle query_offsets, handle mask, handle bias,
                         handle query_scales, handle key_scales, handle value_scales,
                         handle zero_points, handle dtype, handle out) {
  constexpr Rows kRows = Rows::kAnyOuterStrides;
  const Context owner = to_context(context);
  const Array query_array("queries", queries, nb::none(), kRows);
  const Array key_array("keys", keys, nb::none(), kRows);
  const Array value_array("values", values, nb::none(), kRows);
  ScaledHeads q("queries", query_array, "query_scales", query_scales);
  ScaledHeads k("keys", key_array, "key_scales", key_scales);
  ScaledHeads v("values", value_array, "value_scales", value_scales);
  if (!zero_points.is_none()) {
    const nb::tuple points = to_tuple("zero_points", zero_points, "three integers");
    if (points.size() != 3) refuse_type("zero_points", zero_points, "three integers");
    for (std::size_t i = 0; ScaledHeads* heads : {&q, &k, &v}) {
      const int point = heads->view.scales.zero_point = to_int("zero_points", points[i++], -128);
      if (point != 0 && size_of(heads->view.type) > 1)
        tf_ops::refuse("zero_points", "has {} for a float array, expected 0", point);
    }
  }

  std::vector<std::int64_t> lengths = to_positions("key_lengths", key_lengths);
  if (lengths.empty() && !key_lengths.is_none() && q.view.shape[0] > 0) {
    tf_ops::refuse("key_lengths", "is empty, expected a value for each batch item");
  }
  if (lengths.size() == 1) lengths.assign(q.view.shape[0], std::int64_t{lengths[0]});
  const std::vector<std::int64_t> offsets = to_positions("query_offsets", query_offsets);
  if (offsets.empty() && !query_offsets.is_none() && q.view.shape[0] > 0) {
    tf_ops::refuse("query_offsets", "is empty, expected a value for each batch item");
  }
  AttentionOptions options{.soft_cap = to_real("soft_cap", soft_cap),
                           .causal = to_flag("causal", causal),
                           .key_lengths = lengths,
                           .query_offsets = offsets};
  if (!scale.is_none()) options.scale = to_real("scale", scale);
  if (!window_before.is_none()) options.window_before = to_integer("window_before", window_before);
  if (!window_after.is_none()) options.window_after = to_integer("window_after", window_after);
  std::optional<Array> mask_array, bias_array;
  if (!mask.is_none()) {
    options.mask = to_heads("mask", mask_array.emplace("mask", mask, nb::none(), kRows), 1);
  }
  if (!bias.is_none()) {
    options.bias = to_heads("bias", bias_array.emplace("bias", bias, nb::none(), kRows), 1);
  }

  const Array to(
      {out, dtype, size_of(q.view.type) > 1 ? q.view.type : DataType::kFloat32, nb::none(), kRows},
      {q.view.shape[0], q.view.shape[1], q.view.shape[2], v.view.shape[3]});
  const HeadsView output = to_heads("out", to);
  without_gil([&] { attention(owner, q.view, k.view, v.view, output, options); });
  return to.object;
}

void run_append_to_cache(handle context, handle tokens, handle cache, handle positions,
                         handle scales) {
  const Context owner = to_context(context);
  if (cache.is_none()) refuse_type("cache", cache, "an array");
  const Array from("tokens", tokens, nb::none(), Rows::kAnyOuterStrides);
  const Array to({.out = cache,
                  .usual_type = DataType::kFloat32,
                  .rows = Rows::kAnyOuterStrides,
                  .name = "cache"},
                 Shape());
  const HeadsView source = to_heads("tokens", from);
  const ScaledHeads target("cache", to, "scales", scales, true);
  const std::vector<std::int64_t> at = to_positions("positions", positions);
  without_gil([&] { append_to_cache(owner, source, target.view, at); });
}

}  // namespace

void bind_attention(nb::module_& module) {
  define(module, "attention", run_attention);
  define(module, "append_to_cache", run_append_to_cache);
}

}  // namespace qfuse::python
