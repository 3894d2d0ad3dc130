#include "primitives/product/weights/gguf_types.h"

#include <cstddef>
#include <cstring>

// The decoders work on eight bytes at a time, since a model has billions of codes.

namespace qfuse::detail {
namespace {

constexpr std::uint64_t kEachByte = 0x0101010101010101;

/// `width` bits of each of some bytes, from bit `first` on.
struct BitField {
  const std::uint8_t* bytes;
  std::ptrdiff_t first;
  int width;

  [[nodiscard]] std::uint64_t eight_at(std::ptrdiff_t i) const {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes + i, sizeof(word));
    return word >> first & kEachByte * ((1U << width) - 1);
  }
};

BitField nibble(const std::uint8_t* bytes, std::ptrdiff_t which) { return {bytes, 4 * which, 4}; }

/// Sets `count` codes from `first` on. `eight_at(i)` gives those from `first + i` on.
template <typename EightAt>
void set_codes(DecodedBlock& block, std::ptrdiff_t first, int count, const EightAt& eight_at) {
  for (int i = 0; i < count; i += 8) {
    const std::uint64_t codes = eight_at(i);
    std::memcpy(&block.codes[first + i], &codes, sizeof(codes));
  }
}

// Sixteen bytes hold the codes i and i + 16.
void set_32_nibbles(const std::uint8_t* bytes, std::ptrdiff_t first, DecodedBlock& block) {
  set_codes(block, first, 32, [&](int i) { return nibble(bytes, i / 16).eight_at(i % 16); });
}

// Twelve bytes hold eight scales and eight minima of 6 bits. GGUF subtracts the minima.
void set_factors_of_six_bits(const std::uint8_t* bytes, DecodedBlock& block) {
  const auto set = [&](std::ptrdiff_t j, int scale, int minimum) {
    block.factors[2 * j] = static_cast<std::int8_t>(scale);
    block.factors[2 * j + 1] = static_cast<std::int8_t>(-minimum);
  };
  for (int j = 0; j < 4; ++j) {
    set(j, bytes[j] & 63, bytes[j + 4] & 63);
    set(j + 4, (bytes[j + 8] & 15) | bytes[j] >> 6 << 4,
        bytes[j + 8] >> 4 | bytes[j + 4] >> 6 << 4);
  }
}

// Moves bit i to the lowest bit of byte i.
std::uint64_t spread_bits(std::uint8_t bits) {
  const std::uint64_t in_place = bits * kEachByte & 0x8040201008040201;
  return (in_place + 127 * kEachByte) >> 7 & kEachByte;
}

}  // namespace

void decode_nibbles(const std::uint8_t* fields, DecodedBlock& block) {
  set_32_nibbles(fields, 0, block);
}

void decode_five_bits(const std::uint8_t* fields, DecodedBlock& block) {
  set_codes(block, 0, 32, [&](int i) {
    return nibble(fields + 4, i / 16).eight_at(i % 16) | spread_bits(fields[i / 8]) << 4;
  });
}

void decode_bytes(const std::uint8_t* fields, DecodedBlock& block) {
  set_codes(block, 0, 32,
            [&](int i) { return BitField{fields, 0, 8}.eight_at(i) ^ 128 * kEachByte; });
}

void decode_q4_k(const std::uint8_t* fields, DecodedBlock& block) {
  set_factors_of_six_bits(fields, block);
  for (std::ptrdiff_t j = 0; j < 8; ++j) {
    const BitField low = nibble(fields + 12 + j / 2 * 32, j % 2);
    set_codes(block, 32 * j, 32, [&](int i) { return low.eight_at(i); });
  }
}

void decode_q5_k(const std::uint8_t* fields, DecodedBlock& block) {
  set_factors_of_six_bits(fields, block);
  for (std::ptrdiff_t j = 0; j < 8; ++j) {
    const BitField low = nibble(fields + 44 + j / 2 * 32, j % 2);
    const BitField high{fields + 12, j, 1};
    set_codes(block, 32 * j, 32, [&](int i) { return low.eight_at(i) | high.eight_at(i) << 4; });
  }
}

void decode_q6_k(const std::uint8_t* fields, DecodedBlock& block) {
  std::memcpy(block.factors.data(), fields + 192, 16);
  for (std::ptrdiff_t j = 0; j < 8; ++j) {
    const BitField low = nibble(fields + j / 4 * 64 + j % 2 * 32, j % 4 / 2);
    const BitField high{fields + 128 + j / 4 * 32, j % 4 * 2, 2};
    set_codes(block, 32 * j, 32, [&](int i) { return low.eight_at(i) | high.eight_at(i) << 4; });
  }
}

void decode_iq4_xs(const std::uint8_t* fields, DecodedBlock& block) {
  for (std::ptrdiff_t j = 0; j < 8; ++j) {
    const int low = fields[2 + j / 2] >> (j % 2 * 4) & 15;
    const int high = fields[j / 4] >> (j % 4 * 2) & 3;
    block.factors[j] = static_cast<std::int8_t>((low | high << 4) - 32);
    set_32_nibbles(fields + 6 + 16 * j, 32 * j, block);
  }
}

}  // namespace qfuse::detail
