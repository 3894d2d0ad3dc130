#include "primitives/attention/heads.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

using FourAxes = std::array<std::int64_t, 4>;

FourAxes dense_strides(const FourAxes& shape, std::int64_t row) {
  return {shape[1] * shape[2] * row, shape[2] * row, row, 1};
}

template <std::size_t kAxes>
void to_byte_strides(std::string_view name, std::string_view what, const FourAxes& shape,
                     DataType type, std::array<std::int64_t, kAxes>& strides) {
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    if (strides[axis] < 0) {
      fail(name, "has the {} {} along axis {}, expected 0 or more", what, strides[axis], axis);
    }
    if (shape[axis] <= 1) strides[axis] = 0;
    if (capped_product({shape[axis], strides[axis]}) > 2 * limits::kMaxElements) {
      unsupported(name, "has the {} {} along axis {}, the limit is {} elements in all", what,
                  strides[axis], axis, limits::kMaxElements);
    }
    strides[axis] *= static_cast<std::int64_t>(size_of(type));
  }
}

void check_head_address(std::string_view name, std::string_view what, const void* data,
                        DataType type) {
  if (data == nullptr || (reinterpret_cast<std::uintptr_t>(data) & (size_of(type) - 1)) != 0) {
    fail(name, "has its {} at {}, expected an address that is not null and aligned to {} bytes",
         what, data, size_of(type));
  }
}

FourAxes shape_of_scales(const Heads& heads) {
  return {heads.items(), heads.heads(), heads.tokens(), heads.scales_per_token};
}

void check_head_scales(std::string_view name, const BasicHeadScales<const void>& scales,
                       Heads& heads) {
  if (scales.type != DataType::kFloat32 && scales.type != DataType::kFloat16) {
    fail(name, "has scales of type {}, expected float32 or float16", to_string(scales.type));
  }
  const bool per_block = scales.granularity == Granularity::kPerBlock;
  if (!per_block && scales.granularity != Granularity::kPerRow) {
    fail(name,
         "has scales of granularity {}, expected one for each row or block (strides of 0 share a "
         "scale more widely)",
         static_cast<int>(scales.granularity));
  }
  if (scales.zero_point < lowest_code(heads.type) || scales.zero_point > highest_code(heads.type)) {
    fail(name, "has the zero point {}, expected {} to {} for {}", scales.zero_point,
         lowest_code(heads.type), highest_code(heads.type), to_string(heads.type));
  }
  if (scales.block_stride < kInputBlockSize || scales.block_stride > limits::kMaxWindow) {
    fail(name, "has the block stride {}, expected {} to {}", scales.block_stride, kInputBlockSize,
         limits::kMaxWindow);
  }
  if (!heads.is_empty()) check_head_address(name, "scales", scales.data, scales.type);
  heads.scales = static_cast<std::byte*>(const_cast<void*>(scales.data));
  heads.scale_type = scales.type;
  heads.zero_point = scales.zero_point;
  heads.block_stride = scales.block_stride;
  heads.scales_per_token = per_block ? divide_up(heads.depth(), kInputBlockSize) : 1;
  heads.scale_strides = scales.strides.value_or(dense_strides(heads.shape, heads.scales_per_token));
  to_byte_strides(name, "stride of scales", shape_of_scales(heads), scales.type,
                  heads.scale_strides);
}

template <std::size_t kAxes>
Region extent(const void* data, const FourAxes& shape,
              const std::array<std::int64_t, kAxes>& strides, std::int64_t bytes) {
  for (std::size_t axis = 0; axis < kAxes; ++axis) bytes += (shape[axis] - 1) * strides[axis];
  return {data, static_cast<std::size_t>(bytes)};
}

/// Of the elements and of the scales.
std::array<Region, 2> regions_of(const Heads& heads) {
  const Region none(nullptr, 0);
  if (heads.is_empty()) return {none, none};
  return {extent(heads.data, heads.shape, heads.strides, heads.token_bytes()),
          heads.scales == nullptr
              ? none
              : extent(heads.scales, shape_of_scales(heads), heads.scale_strides,
                       static_cast<std::int64_t>(size_of(heads.scale_type)))};
}

/// Whether each axis steps over all that the shorter strides cover.
template <std::size_t kAxes>
bool axes_nest(const FourAxes& shape, const std::array<std::int64_t, kAxes>& strides,
               std::int64_t bytes) {
  std::array<std::pair<std::int64_t, std::int64_t>, kAxes> axes;
  for (std::size_t axis = 0; axis < kAxes; ++axis) axes[axis] = {strides[axis], shape[axis]};
  std::ranges::sort(axes);
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride < bytes) return false;
    bytes += (size - 1) * stride;
  }
  return true;
}

}  // namespace

Heads check_heads(std::string_view name, const ConstHeadsView& view, DataTypes allowed,
                  bool has_scales) {
  check_type(name, view.type, allowed);
  const bool is_empty = check_shape(name, Shape(view.shape)) == 0;
  if (!is_empty) check_head_address(name, "data", view.data, view.type);
  Heads heads{.data = static_cast<std::byte*>(const_cast<void*>(view.data)),
              .type = view.type,
              .shape = view.shape};
  if (has_scales && is_byte_code(view.type)) check_head_scales(name, view.scales, heads);
  const std::int64_t gaps =
      divide_up(heads.depth(), kInputBlockSize) * (heads.block_stride - kInputBlockSize);
  if (capped_product({heads.items(), heads.heads(), heads.tokens(), gaps}) > limits::kMaxElements) {
    unsupported(name, "has the block stride {}, the limit is {} elements in all",
                heads.block_stride, limits::kMaxElements);
  }
  const FourAxes dense = dense_strides(view.shape, is_empty ? 0 : heads.depth() + gaps);
  heads.strides = view.strides.value_or(std::array{dense[0], dense[1], dense[2]});
  to_byte_strides(name, "stride", view.shape, view.type, heads.strides);
  return heads;
}

void check_writable(std::string_view name, const Heads& heads) {
  if (heads.is_empty()) return;
  if (!axes_nest(heads.shape, heads.strides, heads.token_bytes())) {
    fail(name, "has the shape {} and strides of {} bytes, expected strides that keep tokens apart",
         heads.shape, heads.strides);
  }
  if (heads.scales == nullptr) return;
  if (!axes_nest(shape_of_scales(heads), heads.scale_strides,
                 static_cast<std::int64_t>(size_of(heads.scale_type)))) {
    fail(name, "has {} scales with strides of {} bytes, expected strides that keep them apart",
         shape_of_scales(heads), heads.scale_strides);
  }
  // Scales may lie in the gaps between blocks or tokens, if there are any.
  const auto [elements, scales] = regions_of(heads);
  if (static_cast<std::int64_t>(elements.length) == Shape(heads.shape).elements()) {
    check_disjoint(name, elements, "its scales", scales);
  }
}

void check_apart(std::string_view name, const Heads& written, std::string_view other_name,
                 const Heads& other) {
  const std::array<Region, 2> others = regions_of(other);
  for (const Region& region : regions_of(written)) {
    for (const Region& read : others) check_disjoint(name, region, other_name, read);
  }
}

void check_positions(std::string_view name, std::span<const std::int64_t> values, std::int64_t low,
                     std::int64_t high, std::string_view rule, const Heads& written) {
  if (values.empty()) return;
  if (values.data() == nullptr ||
      reinterpret_cast<std::uintptr_t>(values.data()) % sizeof(std::int64_t) != 0) {
    fail(name, "is at {}, expected an aligned address that is not null",
         static_cast<const void*>(values.data()));
  }
  for (const Region& region : regions_of(written)) {
    check_disjoint(name, Region(values.data(), values.size_bytes()), "what is written", region);
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] < low || values[i] > high) {
      fail(name, "has {} at index {}, expected {} to {} ({})", values[i], i, low, high, rule);
    }
  }
}

}  // namespace qfuse::detail
