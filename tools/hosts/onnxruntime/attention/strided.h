#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "tools/hosts/onnxruntime/run/frame.h"
#include "tools/hosts/onnxruntime/run/ranges.h"

namespace qfuse::ort {

/// A tensor within a unit, whose reshapes, transposes and constant factors cost nothing until its
/// values are needed. Functions throw std::invalid_argument where ONNX Runtime would fail too.
struct Strided {
  static Strided of(const ConstTensorView& dense);

  [[nodiscard]] int rank() const { return shape.rank(); }
  /// A negative axis counts from the end.
  [[nodiscard]] int axis(std::int64_t index) const;
  [[nodiscard]] std::int64_t size(std::int64_t index) const { return shape[axis(index)]; }
  [[nodiscard]] bool is_dense() const;
  template <typename T>
  [[nodiscard]] T* elements() const {
    return static_cast<T*>(const_cast<void*>(data));
  }

  [[nodiscard]] Strided permuted(std::span<const std::int64_t> order) const;
  [[nodiscard]] Strided sliced(int along, std::int64_t first, std::int64_t count,
                               std::int64_t step = 1) const;
  [[nodiscard]] Strided broadcast(const Shape& to) const;
  /// Empty if no strides can express it.
  [[nodiscard]] std::optional<Strided> viewed_as(const Shape& to) const;
  /// With the size 1 on each axis along which it only repeats itself.
  [[nodiscard]] Strided without_repeats() const;

  const void* data = nullptr;
  DataType type = DataType::kFloat32;
  Shape shape{};
  /// In elements. None is negative.
  Shape strides{};
  /// If it is set, the values are the floats `scale * (element - zero_point)`.
  bool is_scaled = false;
  float scale = 1;
  std::int32_t zero_point = 0;
  /// So many neighbours along axis 1 share one stored head.
  std::int64_t group = 1;
};

/// Makes the tensors that last until a unit ends.
class Workspace {
 public:
  explicit Workspace(Frame& frame) : frame_(frame) {}

  Strided make(DataType type, const Shape& shape);
  /// These copy only if they must.
  Strided ungrouped(const Strided& tensor);
  Strided unscaled(const Strided& tensor);
  Strided dense(const Strided& tensor);
  Strided reshaped(const Strided& tensor, const Shape& shape);
  /// With its last axis contiguous.
  Strided in_rows(const Strided& tensor);

  /// `function` of each element of the operands, which are unscaled and broadcast together.
  template <typename Out, typename... In, typename Function, typename... Operands>
  Strided map(DataType type, const Function& function, const Operands&... operands);

 private:
  Frame& frame_;
  alignas(8) std::array<std::byte, 1024> small_;
  std::size_t small_used_ = 0;
};

Shape broadcast_shape(const Shape& a, const Shape& b);
/// `shape` with `count` axes from `first` on replaced.
Shape spliced(const Shape& shape, int first, int count, const Shape& replacement = {});

/// The tensors have one shape and no group. Only `from` may be scaled, and `to` is then float32.
void copy_values(const Strided& from, const Strided& to);

/// Calls `row(offsets, steps, length)` on the threads of the call, for runs of elements that make
/// up tensors of one shape.
template <std::size_t N, typename Row>
void for_each_row(const std::array<const Strided*, N>& tensors, const Row& row) {
  constexpr std::int64_t kElementsPerTask = 8 << 10;
  using Offsets = std::array<std::int64_t, N>;
  const Shape& shape = tensors[0]->shape;
  if (shape.elements() == 0) return;
  int outer = shape.rank();
  std::int64_t length = 1;
  Offsets steps{};
  for (; outer > 0; length *= shape[--outer]) {
    bool continues = true;
    for (std::size_t i = 0; i < N; ++i) {
      const std::int64_t stride = tensors[i]->strides[outer - 1];
      if (length == 1) steps[i] = stride;
      continues = continues && stride == steps[i] * length;
    }
    if (shape[outer - 1] > 1 && (!continues || length >= kElementsPerTask)) break;
  }
  in_ranges(shape.elements() / length, kElementsPerTask / length,
            [&](std::int64_t index, std::int64_t end) {
              for (; index < end; ++index) {
                Offsets offsets{};
                for (std::int64_t rest = index, axis = outer - 1; rest > 0; --axis) {
                  const auto at = static_cast<int>(axis);
                  for (std::size_t i = 0; i < N; ++i)
                    offsets[i] += rest % shape[at] * tensors[i]->strides[at];
                  rest /= shape[at];
                }
                row(offsets, steps, length);
              }
            });
}

template <typename T>
struct StridedRow {
  T* first;
  std::int64_t step;
};

template <typename Function, typename Out, typename... In>
void map_row(Function function, std::int64_t length, StridedRow<Out> to, StridedRow<In>... from) {
  if (to.step == 1 && (... && (from.step == 1))) {
    for (std::int64_t i = 0; i < length; ++i) to.first[i] = function(from.first[i]...);
  } else {
    for (std::int64_t i = 0; i < length; ++i)
      to.first[i * to.step] = function(from.first[i * from.step]...);
  }
}

/// `to = function(from...)` for each element of tensors of one shape.
template <typename Out, typename... In, typename Function, typename... Operands>
void map_into(const Strided& to, const Function& function, const Operands&... from) {
  using Offsets = std::array<std::int64_t, 1 + sizeof...(In)>;
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    for_each_row(std::array{&to, &from...}, [&](const Offsets& at, const Offsets& steps,
                                                std::int64_t length) {
      map_row(function, length, StridedRow<Out>{to.elements<Out>() + at[0], steps[0]},
              StridedRow<In>{from.template elements<In>() + at[I + 1], steps[I + 1]}...);
    });
  }(std::index_sequence_for<In...>());
}

template <typename Out, typename... In, typename Function, typename... Operands>
Strided Workspace::map(DataType type, const Function& function, const Operands&... operands) {
  Shape whole;
  Shape distinct;
  ((whole = broadcast_shape(whole, operands.shape)), ...);
  ((distinct = broadcast_shape(distinct, operands.without_repeats().shape)), ...);
  const Strided result = make(type, distinct);
  map_into<Out, In...>(result, function,
                       unscaled(operands.without_repeats()).broadcast(distinct)...);
  return result.broadcast(whole);
}

}  // namespace qfuse::ort
