#include "primitives/product/drivers/onednn/block_weights.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace qfuse::detail {
namespace {

float read_scale(BlockNumber number, const void* from) {
  if (number == BlockNumber::kNone) return 1;
  std::uint32_t bits = 0;
  std::memcpy(&bits, from, bytes_of(number));
  if (number == BlockNumber::kFloat32) return std::bit_cast<float>(bits);
  if (number == BlockNumber::kBFloat16) return std::bit_cast<float>(bits << 16);
  // Multiplying moves the exponent's bias, for subnormal values too.
  return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112F;
}

// For a value that read_scale() gave.
void write_scale(BlockNumber number, float scale, void* to) {
  auto bits =
      std::bit_cast<std::uint32_t>(number == BlockNumber::kFloat16 ? scale * 0x1p-112F : scale);
  if (number == BlockNumber::kBFloat16) bits >>= 16;
  if (number == BlockNumber::kFloat16) bits = (bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF);
  std::memcpy(to, &bits, bytes_of(number));
}

// Adding the middle code turns a signed code into an unsigned one, and back. `to` starts as zeros.
void copy_code(const BlockFormat& format, const void* from, std::int64_t from_bit, void* to,
               std::int64_t to_bit) {
  const int code = static_cast<const std::uint8_t*>(from)[from_bit >> 3] >> (from_bit & 7);
  const int turned = (code + format.middle_code()) & ((1 << format.bits) - 1);
  static_cast<std::uint8_t*>(to)[to_bit >> 3] |= static_cast<std::uint8_t>(turned << (to_bit & 7));
}

}  // namespace

std::size_t DnnlBlockLayout::bytes() const {
  const bool has_zero_points = panels_.format.zero_points != BlockNumber::kNone;
  return zero_points_offset() + (has_zero_points ? blocks() * row_bytes() : 0) +
         BlockPanels::kSlack;
}

template <typename Code, typename Scale>
void DnnlBlockLayout::for_each_pair(const Code& code, const Scale& scale) const {
  const BlockFormat format = panels_.format;
  const std::int64_t row_bits = 8 * row_bytes();
  for (std::int64_t block = 0; block < panels_.blocks(); ++block) {
    for (std::int64_t column = 0; column < panels_.columns; ++column) {
      const BlockPanels::Place place = panels_.place_of(column, block);
      scale(place.scale, scales_offset() + 4 * (block * columns() + column));
      if (format.zero_points != BlockNumber::kNone) {
        code(8 * place.zero_point,
             8 * zero_points_offset() + block * row_bits + column * format.bits);
      }
      for (std::int64_t i = 0; i < format.size(); ++i) {
        const std::int64_t line = format.bits == 4 ? i >> 3 : i >> 2;
        const std::int64_t half = format.bits == 4 ? i & 4 : 0;
        code(8 * (place.first_line + line * place.line_step + (i & 3)) + half,
             (block * format.size() + i) * row_bits + column * format.bits);
      }
    }
  }
}

void DnnlBlockLayout::pack(const Executor& /*executor*/, const std::int8_t* plain,
                           std::byte* packed) const {
  std::memset(packed, 0, bytes());
  for_each_pair(
      [&](std::int64_t ours, std::int64_t theirs) {
        copy_code(panels_.format, plain, ours, packed, theirs);
      },
      [&](std::int64_t ours, std::int64_t theirs) {
        write_scale(BlockNumber::kFloat32, read_scale(panels_.format.scales, plain + ours),
                    packed + theirs);
      });
}

void DnnlBlockLayout::unpack(const std::byte* packed, std::int8_t* plain) const {
  std::memset(plain, 0, panels_.bytes());
  for_each_pair(
      [&](std::int64_t ours, std::int64_t theirs) {
        copy_code(panels_.format, packed, theirs, plain, ours);
      },
      [&](std::int64_t ours, std::int64_t theirs) {
        write_scale(panels_.format.scales, read_scale(BlockNumber::kFloat32, packed + theirs),
                    plain + ours);
      });
}

}  // namespace qfuse::detail
