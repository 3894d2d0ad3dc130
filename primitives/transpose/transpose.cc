#include "qfuse/transpose.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"
#include "primitives/transpose/planes.h"
#include "qfuse/limits.h"

namespace qfuse {

using namespace detail;

namespace {

Shape permuted_shape(const Shape& input, std::span<const int> permutation) {
  check_shape("input", input);
  if (input.rank() > 0 || !permutation.empty())
    check_span("permutation", permutation.data(), permutation.size(), input.rank());
  Shape output = input;
  std::bitset<limits::kMaxRank> is_used;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int source = resolve_axis("permutation", permutation[axis], input);
    if (is_used[source]) fail("permutation", "has the axis {} twice, expected each once", source);
    is_used[source] = true;
    output[axis] = input[source];
  }
  return output;
}

std::int64_t stride_in_bytes(const TensorArgument& tensor, int axis) {
  const int last = tensor.shape.rank() - 1;
  auto stride = static_cast<std::int64_t>(size_of(tensor.type));
  if (axis < last) stride *= std::max(tensor.row_stride, tensor.shape[last]);
  for (int inner = axis + 1; inner < last; ++inner) stride *= tensor.shape[inner];
  return stride;
}

/// A transposition with at least one element, as blocks of planes.
class Transposition {
 public:
  Transposition(const TensorArgument& input, const TensorArgument& output,
                std::span<const int> permutation) {
    plane_.element_bytes = static_cast<std::int64_t>(size_of(input.type));
    const int rank = input.shape.rank();
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (output.shape[axis] == 1) continue;
      add({output.shape[axis], stride_in_bytes(input, (permutation[axis] + rank) % rank),
           stride_in_bytes(output, axis)});
    }
    if (count_ > 0) plane_.rows = take(0);
    if (count_ > 0) {
      const auto axes = std::span(outer_).first(count_);
      plane_.columns =
          take(std::ranges::min_element(axes, {}, &MovedAxis::input_stride) - axes.begin());
    }
  }

  void run(const Executor& executor, const std::byte* input, std::byte* output) const {
    constexpr std::int64_t kBytesPerTask = 96 << 10;
    if (plane_.rows.size == 1) {
      return executor.for_ranges(plane_.element_bytes, 2 * kBytesPerTask,
                                 [&](std::int64_t begin, std::int64_t end) {
                                   std::memcpy(output + begin, input + begin, end - begin);
                                 });
    }
    // A block of both tensors stays in the first-level cache. A thin one is longer.
    constexpr std::int64_t kBlockBytes = 8 << 10;
    const std::int64_t elements = std::max<std::int64_t>(kBlockBytes / plane_.element_bytes, 1);
    const std::int64_t side = plane_.element_bytes == 1 ? 64 : plane_.element_bytes < 16 ? 32 : 8;
    const auto blocks_along = [&](const MovedAxis& axis, const MovedAxis& other) {
      const std::int64_t size = other.size < side ? std::max(elements / other.size, side) : side;
      return std::pair(size, std::max<std::int64_t>(axis.size / size, 1));
    };
    const auto [height, down] = blocks_along(plane_.rows, plane_.columns);
    const auto [width, across] = blocks_along(plane_.columns, plane_.rows);
    std::int64_t blocks = down * across;
    for (int axis = 0; axis < count_; ++axis) blocks *= outer_[axis].size;
    const std::int64_t block_bytes =
        plane_.rows.size / down * (plane_.columns.size / across) * plane_.element_bytes;
    executor.for_ranges(blocks, kBytesPerTask / block_bytes,
                        [&, height = height, down = down, width = width, across = across](
                            std::int64_t block, std::int64_t end) {
                          for (; block < end; ++block) {
                            const std::byte* from = input;
                            std::byte* to = output;
                            std::int64_t rest = block;
                            // Moves on by the next digit of the block's number. The last block
                            // takes what is left.
                            const auto step = [&](const MovedAxis& axis, std::int64_t size,
                                                  std::int64_t count) {
                              const std::int64_t index = rest % count;
                              rest /= count;
                              from += index * size * axis.input_stride;
                              to += index * size * axis.output_stride;
                              return index == count - 1 ? axis.size - index * size : size;
                            };
                            // Along the shorter axis first, whose lines then are read or written
                            // whole.
                            Plane part = plane_;
                            if (down <= across) part.rows.size = step(plane_.rows, height, down);
                            part.columns.size = step(plane_.columns, width, across);
                            if (down > across) part.rows.size = step(plane_.rows, height, down);
                            for (int axis = 0; axis < count_; ++axis)
                              step(outer_[axis], 1, outer_[axis].size);
                            move_plane(part, from, to);
                          }
                        });
  }

 private:
  // An axis that continues the one within it, in both tensors, joins that.
  void add(const MovedAxis& axis) {
    const std::int64_t bytes = plane_.element_bytes;
    const MovedAxis inner = count_ > 0 ? outer_[count_ - 1] : MovedAxis{bytes, 1, 1};
    if (axis.input_stride == inner.size * inner.input_stride &&
        axis.output_stride == inner.size * inner.output_stride) {
      (count_ > 0 ? outer_[count_ - 1].size : plane_.element_bytes) *= axis.size;
    } else {
      outer_[count_++] = axis;
    }
  }

  MovedAxis take(std::ptrdiff_t index) {
    std::rotate(outer_.begin() + index, outer_.begin() + index + 1, outer_.begin() + count_);
    return outer_[--count_];
  }

  Plane plane_;
  /// Innermost first. Each has 2 or more indices, and a tensor has at most 2^40 elements.
  std::array<MovedAxis, 40> outer_;
  int count_ = 0;
};

}  // namespace

Shape transpose_output_shape(const Shape& input, std::span<const int> permutation) {
  return guarded("transpose_output_shape", [&] { return permuted_shape(input, permutation); });
}

void transpose(const Context& context, const ConstTensorView& input, const TensorView& output,
               std::span<const int> permutation) {
  guarded("transpose", [&] {
    const TensorArgument from("input", input);
    const TensorArgument to("output", output);
    check_strided(from, {DataType::kUInt8, DataType::kInt8, DataType::kInt32, DataType::kFloat32,
                         DataType::kBFloat16, DataType::kFloat16});
    check_shape_is(to.name, to.shape, permuted_shape(input.shape, permutation));
    check_strided(to, {input.type});
    check_disjoint(to, from);
    check_spares(to, "permutation", permutation);
    const ElementwiseCall call{state_of(context), "transpose"};
    call.run("planes", from, [&] {
      if (input.shape.elements() == 0) return;
      Transposition(from, to, permutation)
          .run(call.state.executor, static_cast<const std::byte*>(input.data),
               static_cast<std::byte*>(output.data));
    });
  });
}

}  // namespace qfuse
