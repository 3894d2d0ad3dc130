#include "primitives/concat/join.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/support/fail.h"

namespace qfuse::detail {
namespace {

// About 20 microseconds of copying. Less does not pay for waking a thread.
constexpr std::int64_t kBytesPerTask = std::int64_t{512} << 10;
// A band of output rows stays in the L2 cache while each input adds its columns.
constexpr std::int64_t kBytesPerBand = std::int64_t{128} << 10;

// Where part `index` of `parts` starts, without the overflow of `count * index`.
std::int64_t part_start(std::int64_t count, std::int64_t index, std::int64_t parts) {
  return count / parts * index + std::min(index, count % parts);
}

// One input's columns of the output, in bytes.
struct Columns {
  std::byte* first;
  std::int64_t width;
  std::int64_t stride;

  // Two moves of a fixed size, which may overlap, are several times faster than a call of memcpy.
  template <std::int64_t kMove>
  void copy_short_rows(const std::byte* from, std::byte* to, std::int64_t rows) const {
    const std::int64_t second = width - kMove;
    const std::int64_t step = stride;
    for (; rows > 0; --rows, from += second + kMove, to += step) {
      std::memcpy(to, from, kMove);
      std::memcpy(to + second, from + second, kMove);
    }
  }

  void copy_rows(const std::byte* from, std::byte* to, std::int64_t rows) const {
    if (width <= 2) return copy_short_rows<1>(from, to, rows);
    if (width <= 4) return copy_short_rows<2>(from, to, rows);
    if (width <= 8) return copy_short_rows<4>(from, to, rows);
    if (width <= 16) return copy_short_rows<8>(from, to, rows);
    if (width <= 32) return copy_short_rows<16>(from, to, rows);
    if (width <= 64) return copy_short_rows<32>(from, to, rows);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * stride, from + row * width, width);
    }
  }

  // Writes `bytes` of the input, which belong at `position` of it.
  void write(const std::byte* from, std::int64_t position, std::int64_t bytes) const {
    while (bytes > 0) {
      const std::int64_t column = position % width;
      std::byte* to = first + position / width * stride + column;
      const std::int64_t rows = column == 0 ? bytes / width : 0;
      const std::int64_t done = rows > 0 ? rows * width : std::min(width - column, bytes);
      if (rows > 0) {
        copy_rows(from, to, rows);
      } else {
        std::memcpy(to, from, done);
      }
      from += done;
      position += done;
      bytes -= done;
    }
  }
};

// Converts through a buffer, so that the kernel gets long runs however short the rows are.
void write_converted(const TensorConversion& conversion, const std::byte* input, std::int64_t begin,
                     std::int64_t end, const Columns& columns) {
  constexpr std::int64_t kBatch = 2048;
  const auto from_size = static_cast<std::int64_t>(size_of(conversion.conversion.from));
  const auto to_size = static_cast<std::int64_t>(size_of(conversion.conversion.to));
  alignas(kCacheLine) std::array<std::byte, kBatch * sizeof(float)> buffer;
  for (; begin < end; begin += kBatch) {
    const std::int64_t count = std::min(kBatch, end - begin);
    convert_run(conversion, input + begin * from_size, buffer.data(), count);
    columns.write(buffer.data(), begin * to_size, count * to_size);
  }
}

}  // namespace

const Shape& first_shape(std::string_view list, std::span<const ConstTensorView> inputs) {
  if (inputs.empty()) fail(list, "is empty, expected at least one tensor");
  if (inputs.data() == nullptr) fail(list, "is null, expected {} tensors", inputs.size());
  return inputs.front().shape;
}

Shape joined_shape(std::string_view list, std::span<const ConstTensorView> inputs, int axis) {
  Shape joined = inputs.front().shape;
  joined[axis] = 0;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const ItemName name(list, index);
    const Shape& shape = inputs[index].shape;
    check_shape(name, shape);
    check_rank(name, shape, joined.rank());
    for (int i = 0; i < shape.rank(); ++i) {
      if (i != axis && shape[i] != joined[i]) {
        fail(name, "has shape {}, expected {} in all but axis {}", to_string(shape),
             to_string(inputs.front().shape), axis);
      }
    }
    joined[axis] += shape[axis];
    check_shape(list, joined);
  }
  return joined;
}

void join(ContextState& state, std::string_view op, std::span<const ConstTensorView> inputs,
          int axis, FunctionRef<std::optional<TensorConversion>(std::size_t)> conversion,
          const TensorView& output) {
  ElementwiseCall{state, op, axis}.run("join", {"output", output}, [&] {
    const auto size = static_cast<std::int64_t>(size_of(output.type));
    const std::int64_t bytes = output.shape.elements() * size;
    if (bytes == 0) return;
    std::int64_t rows = 1;
    for (int i = 0; i < axis; ++i) rows *= output.shape[i];
    const int tasks = state.executor.tasks_for(bytes, kBytesPerTask);
    // Each band takes the same share of every input, so one long row is divided as well.
    const std::int64_t bands = std::max<std::int64_t>(tasks, std::min(rows, bytes / kBytesPerBand));
    state.executor.for_ranges(bands, bands / tasks, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t band = first; band < last; ++band) {
        Columns columns{static_cast<std::byte*>(output.data), 0, bytes / rows};
        for (std::size_t index = 0; index < inputs.size(); ++index) {
          const std::int64_t count = inputs[index].shape.elements();
          const auto* input = static_cast<const std::byte*>(inputs[index].data);
          const std::int64_t begin = part_start(count, band, bands);
          const std::int64_t end = part_start(count, band + 1, bands);
          columns.first += std::exchange(columns.width, count / rows * size);
          if (const auto converted = conversion(index)) {
            write_converted(*converted, input, begin, end, columns);
          } else {
            columns.write(input + begin * size, begin * size, (end - begin) * size);
          }
        }
      }
    });
  });
}

}  // namespace qfuse::detail
