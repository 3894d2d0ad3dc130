#include "tools/hosts/onnxruntime/attention/strided.h"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>

#include "qfuse/limits.h"

namespace qfuse::ort {
namespace {

[[noreturn]] void refuse_shapes(const Shape& a, const char* relation, const Shape& b) {
  throw std::invalid_argument("the shape " + to_string(a) + relation + to_string(b));
}

// Shapes come from a model's own arithmetic, so their product may overflow.
void check_size(const Shape& shape) {
  double product = 1;
  for (const std::int64_t size : shape) {
    product *= static_cast<double>(std::max<std::int64_t>(size, 1));
    if (size < 0 || product > limits::kMaxElements)
      refuse_shapes(shape, " has a negative size or more elements than ", {limits::kMaxElements});
  }
}

template <typename Element>
void copy_scaled(const Strided& from, const Strided& to) {
  map_into<float, Element>(
      to,
      [scale = from.scale, point = static_cast<float>(from.zero_point)](Element element) {
        return scale * (static_cast<float>(element) - point);
      },
      from);
}

template <typename Element>
void copy_plain(const Strided& from, const Strided& to) {
  map_into<Element, Element>(to, std::identity(), from);
}

}  // namespace

Shape spliced(const Shape& shape, int first, int count, const Shape& replacement) {
  std::array<std::int64_t, 16> few;
  Integers many;
  const std::size_t rank = shape.rank() - count + replacement.rank();
  if (rank > few.size()) many.resize(rank);
  std::int64_t* const dims = many.empty() ? few.data() : many.data();
  std::copy(shape.begin() + first + count, shape.end(),
            std::ranges::copy(replacement, std::copy_n(shape.begin(), first, dims)).out);
  return Shape(std::span(dims, rank));
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_shape(b, a);
  Shape result = a;
  for (int axis = 0; axis < b.rank(); ++axis) {
    std::int64_t& size = result[a.rank() - b.rank() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) refuse_shapes(a, " does not broadcast with ", b);
  }
  check_size(result);
  return result;
}

Strided Strided::of(const ConstTensorView& dense) {
  Strided result{dense.data, dense.type, dense.shape, dense.shape};
  std::int64_t stride = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    result.strides[axis] = stride;
    stride *= std::max<std::int64_t>(result.shape[axis], 1);
  }
  return result;
}

int Strided::axis(std::int64_t index) const {
  if (index < -rank() || index >= rank()) refuse_shapes(shape, " lacks the axis ", {index});
  return static_cast<int>(index < 0 ? index + rank() : index);
}

bool Strided::is_dense() const {
  std::int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return group == 1;
}

Strided Strided::permuted(std::span<const std::int64_t> order) const {
  Strided result = *this;
  if (std::ssize(order) != rank()) refuse_shapes(shape, " has not the axes ", Shape(order));
  for (int to = 0; to < rank(); ++to) {
    if (std::ranges::count(order, to) != 1)
      refuse_shapes(shape, " has not the axes ", Shape(order));
    result.shape[to] = shape[axis(order[to])];
    result.strides[to] = strides[axis(order[to])];
  }
  return result;
}

Strided Strided::sliced(int along, std::int64_t first, std::int64_t count,
                        std::int64_t step) const {
  if (count < 0 || (count > 0 && (first < 0 || first + (count - 1) * step >= shape[along])))
    refuse_shapes(shape, " is too small for the axis, start and length ", {along, first, count});
  Strided result = *this;
  result.shape[along] = count;
  if (result.shape.elements() > 0)
    result.data = elements<const std::byte>() + first * strides[along] * element_bytes(type);
  if (count > 1) result.strides[along] *= step;
  return result;
}

Strided Strided::broadcast(const Shape& to) const {
  if (shape == to) return *this;
  if (broadcast_shape(shape, to) != to) refuse_shapes(shape, " does not broadcast to ", to);
  Strided result = *this;
  result.shape = result.strides = to;
  for (int axis = 0, own = rank() - to.rank(); axis < to.rank(); ++axis, ++own)
    result.strides[axis] = own < 0 || shape[own] == 1 ? 0 : strides[own];
  return result;
}

// From the last axis on, each new axis takes a factor of a run of old axes that is evenly spaced.
std::optional<Strided> Strided::viewed_as(const Shape& to) const {
  if (shape == to) return *this;
  check_size(to);
  if (to.elements() != shape.elements()) refuse_shapes(shape, " cannot be reshaped to ", to);
  if (group > 1) return std::nullopt;
  Strided result = *this;
  result.shape = result.strides = to;
  if (to.elements() == 0) return result;
  int old = rank();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (int axis = to.rank() - 1; axis >= 0; --axis) {
    while (left % to[axis] != 0) {
      if (shape[--old] == 1) continue;
      if (left == 1) stride = strides[old];
      if (strides[old] != stride * left) return std::nullopt;
      left *= shape[old];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

Strided Strided::without_repeats() const {
  Strided result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) result.shape[axis] = 1;
  }
  return result;
}

void copy_values(const Strided& from, const Strided& to) {
  if (from.is_scaled) {
    if (from.type == DataType::kFloat32) return copy_scaled<float>(from, to);
    return from.type == DataType::kInt8 ? copy_scaled<std::int8_t>(from, to)
                                        : copy_scaled<std::uint8_t>(from, to);
  }
  if (from.type == kInt64) return copy_plain<std::int64_t>(from, to);
  if (size_of(from.type) == 1) return copy_plain<std::uint8_t>(from, to);
  size_of(from.type) == 2 ? copy_plain<std::uint16_t>(from, to) : copy_plain<float>(from, to);
}

Strided Workspace::make(DataType type, const Shape& shape) {
  check_size(shape);
  const std::size_t bytes = (shape.elements() * element_bytes(type) + 7) / 8 * 8;
  if (bytes > std::min<std::size_t>(64, small_.size() - small_used_))
    return Strided::of(frame_.temporary(type, shape));
  small_used_ += bytes;
  return Strided::of({small_.data() + small_used_ - bytes, type, shape});
}

Strided Workspace::ungrouped(const Strided& tensor) {
  if (tensor.group == 1) return tensor;
  Strided heads = tensor;
  heads.shape = spliced(tensor.shape, 1, 1, {tensor.shape[1] / tensor.group, tensor.group});
  heads.strides = spliced(tensor.strides, 2, 0, {0});
  heads.group = 1;
  return reshaped(heads, tensor.shape);
}

Strided Workspace::unscaled(const Strided& tensor) {
  if (!tensor.is_scaled) return ungrouped(tensor);
  const Strided result = make(DataType::kFloat32, tensor.shape);
  copy_values(ungrouped(tensor), result);
  return result;
}

Strided Workspace::dense(const Strided& tensor) {
  if (tensor.group > 1) return dense(ungrouped(tensor));
  if (tensor.is_dense()) return tensor;
  Strided stored = tensor;
  stored.is_scaled = false;
  const Strided copy = make(tensor.type, tensor.shape);
  copy_values(stored, copy);
  Strided result = tensor;
  result.data = copy.data;
  result.strides = copy.strides;
  return result;
}

Strided Workspace::reshaped(const Strided& tensor, const Shape& shape) {
  std::optional<Strided> result = tensor.viewed_as(shape);
  return result ? *std::move(result) : reshaped(dense(tensor), shape);
}

Strided Workspace::in_rows(const Strided& tensor) {
  const int last = tensor.axis(-1);
  if (tensor.strides[last] == 1 || tensor.shape[last] == 1) return tensor;
  Strided distinct = ungrouped(tensor).without_repeats();
  distinct.shape[last] = tensor.shape[last];
  return dense(distinct).broadcast(tensor.shape);
}

}  // namespace qfuse::ort
