#include "primitives/concat/columns.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "primitives/concat/rescale.h"

namespace qfuse::detail {
namespace {

// Shorter rows would waste much of their last vector, so they are converted through a buffer.
constexpr std::int64_t kShortestRescaledRow = 128;

// Two moves of a fixed size, which may overlap, are several times faster than a call of memcpy.
template <std::int64_t kMove>
void copy_short_rows(const Columns to, const std::byte* from, std::int64_t from_stride,
                     std::int64_t rows) {
  const std::int64_t second = to.width - kMove;
  for (std::byte* place = to.first; rows > 0; --rows, from += from_stride, place += to.stride) {
    std::memcpy(place, from, kMove);
    std::memcpy(place + second, from + second, kMove);
  }
}

// Cuts a range of positions into whole rows and parts of a row, and calls `write(done, part, rows)`
// on each. `done` counts the bytes of the range that come before the part.
template <typename Write>
void for_each_part(const Columns& columns, std::int64_t position, std::int64_t bytes,
                   const Write& write) {
  const auto& [first, width, stride] = columns;
  for (std::int64_t done = 0; done < bytes;) {
    const std::int64_t column = (position + done) % width;
    const std::int64_t rows = column == 0 ? std::max<std::int64_t>((bytes - done) / width, 1) : 1;
    const Columns part{first + (position + done) / width * stride + column,
                       std::min(width - column, bytes - done), stride};
    write(done, part, rows);
    done += rows * part.width;
  }
}

}  // namespace

void Columns::write_rows(const std::byte* from, std::int64_t from_stride, std::int64_t row,
                         std::int64_t rows) const {
  const Columns to{first + row * stride, width, stride};
  if (width == stride && width == from_stride) {
    std::memcpy(to.first, from, rows * width);
    return;
  }
  if (width <= 2) return copy_short_rows<1>(to, from, from_stride, rows);
  if (width <= 4) return copy_short_rows<2>(to, from, from_stride, rows);
  if (width <= 8) return copy_short_rows<4>(to, from, from_stride, rows);
  if (width <= 16) return copy_short_rows<8>(to, from, from_stride, rows);
  if (width <= 32) return copy_short_rows<16>(to, from, from_stride, rows);
  if (width <= 64) return copy_short_rows<32>(to, from, from_stride, rows);
  for (std::int64_t i = 0; i < rows; ++i) {
    std::memcpy(to.first + i * to.stride, from + i * from_stride, to.width);
  }
}

void Columns::write(const std::byte* from, std::int64_t position, std::int64_t bytes) const {
  for_each_part(*this, position, bytes,
                [&](std::int64_t done, const Columns& part, std::int64_t rows) {
                  part.write_rows(from + done, width, 0, rows);
                });
}

void Columns::write_converted(const TensorConversion& conversion, const std::byte* input,
                              std::int64_t begin, std::int64_t end) const {
  if (width >= kShortestRescaledRow && is_rescaling(conversion)) {
    for_each_part(
        *this, begin, end - begin, [&](std::int64_t done, const Columns& part, std::int64_t rows) {
          rescale_rows(conversion, input + begin + done, part.first, part.width, rows, stride);
        });
    return;
  }
  constexpr std::int64_t kBatch = 2048;
  const auto from_size = static_cast<std::int64_t>(size_of(conversion.conversion.from));
  const auto to_size = static_cast<std::int64_t>(size_of(conversion.conversion.to));
  alignas(kCacheLine) std::array<std::byte, kBatch * sizeof(float)> buffer;
  for (; begin < end; begin += kBatch) {
    const std::int64_t count = std::min(kBatch, end - begin);
    convert_piece(conversion, input + begin * from_size, buffer.data(), count);
    write(buffer.data(), begin * to_size, count * to_size);
  }
}

void convert_piece(const TensorConversion& conversion, const std::byte* from, std::byte* to,
                   std::int64_t count) {
  is_rescaling(conversion) ? rescale_rows(conversion, from, to, count, 1, count)
                           : convert_run(conversion, from, to, count);
}

}  // namespace qfuse::detail
