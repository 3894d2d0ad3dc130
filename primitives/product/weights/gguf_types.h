#pragma once

#include <array>
#include <cstdint>

#include "primitives/product/weights/block_format.h"

// GGUF's types. Each is a row of the table and a decoder, and all else is derived from those.

namespace qfuse::detail {

/// The integers of one block, a byte each and in the order of the depth.
struct DecodedBlock {
  std::array<std::uint8_t, 256> codes;
  /// For each sub-block, that of its scale and then that of any minimum.
  std::array<std::int8_t, 16> factors;
};

/// Each takes the bytes of a block, without its scale and its minimum.
void decode_nibbles(const std::uint8_t* fields, DecodedBlock& block);
void decode_five_bits(const std::uint8_t* fields, DecodedBlock& block);
void decode_bytes(const std::uint8_t* fields, DecodedBlock& block);
void decode_q4_k(const std::uint8_t* fields, DecodedBlock& block);
void decode_q5_k(const std::uint8_t* fields, DecodedBlock& block);
void decode_q6_k(const std::uint8_t* fields, DecodedBlock& block);
void decode_iq4_xs(const std::uint8_t* fields, DecodedBlock& block);

/// What the 16 codes of a type stand for, if they are not evenly spaced.
using Codebook = std::array<std::int8_t, 16>;
inline constexpr Codebook kNonLinearValues{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};
/// Twice the values of E2M1, so that they are whole.
inline constexpr Codebook kFloat4Values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// A weight is `scale * factor * value + minimum * factor`, of which a type may lack all but the
/// scale and the value.
struct GgufType {
  /// Where in a block its scale is, and where what the decoder takes.
  [[nodiscard]] constexpr std::int64_t scale_at() const {
    return ends_with_scale ? bytes - bytes_of(scale) : 0;
  }
  [[nodiscard]] constexpr std::int64_t fields_at() const {
    return ends_with_scale ? 0 : bytes_of(scale) * (has_minimum ? 2 : 1);
  }

  /// The format of the packed weights.
  [[nodiscard]] constexpr BlockFormat packed() const {
    const bool is_linear = bits % 4 == 0 && size == 32 && !has_minimum && codebook == nullptr;
    return {.bits = bits,
            .log2_size = static_cast<std::uint8_t>(size == 32 ? 5 : 8),
            .scales = scale,
            .type = is_linear ? BlockWeights::Format::kMatMulNBits : format,
            .minima = has_minimum ? scale : BlockNumber::kNone,
            .sub_blocks = sub_blocks};
  }

  BlockWeights::Format format;
  const char* name;
  /// The weights and the bytes of a block in a file.
  int size;
  int bytes;
  std::uint8_t bits;
  /// A value is its code less this. With a codebook, a value plus this is not negative.
  int zero_point = 0;
  const Codebook* codebook = nullptr;
  std::uint8_t sub_blocks = 0;
  BlockNumber scale = BlockNumber::kFloat16;
  /// The minimum follows the scale.
  bool has_minimum = false;
  bool ends_with_scale = false;
  void (*decode)(const std::uint8_t* fields, DecodedBlock& block);
};

/// In the order of BlockWeights::Format.
// clang-format off
inline constexpr auto kGgufTypes = [] {
  using enum BlockWeights::Format;
  return std::to_array<GgufType>({
    {.format = kQ4_0, .name = "q4_0", .size = 32, .bytes = 18, .bits = 4,
     .zero_point = 8, .decode = decode_nibbles},
    {.format = kQ8_0, .name = "q8_0", .size = 32, .bytes = 34, .bits = 8,
     .zero_point = 128, .decode = decode_bytes},
    {.format = kQ4_K, .name = "q4_k", .size = 256, .bytes = 144, .bits = 4,
     .sub_blocks = 8, .has_minimum = true, .decode = decode_q4_k},
    {.format = kQ6_K, .name = "q6_k", .size = 256, .bytes = 210, .bits = 6,
     .zero_point = 32, .sub_blocks = 16, .ends_with_scale = true, .decode = decode_q6_k},
    {.format = kQ5_K, .name = "q5_k", .size = 256, .bytes = 176, .bits = 5,
     .sub_blocks = 8, .has_minimum = true, .decode = decode_q5_k},
    {.format = kQ5_0, .name = "q5_0", .size = 32, .bytes = 22, .bits = 5,
     .zero_point = 16, .decode = decode_five_bits},
    {.format = kQ4_1, .name = "q4_1", .size = 32, .bytes = 20, .bits = 4,
     .has_minimum = true, .decode = decode_nibbles},
    {.format = kQ5_1, .name = "q5_1", .size = 32, .bytes = 24, .bits = 5,
     .has_minimum = true, .decode = decode_five_bits},
    {.format = kIQ4_NL, .name = "iq4_nl", .size = 32, .bytes = 18, .bits = 4,
     .zero_point = 128, .codebook = &kNonLinearValues, .decode = decode_nibbles},
    {.format = kIQ4_XS, .name = "iq4_xs", .size = 256, .bytes = 136, .bits = 4,
     .zero_point = 128, .codebook = &kNonLinearValues, .sub_blocks = 8, .decode = decode_iq4_xs},
    {.format = kMXFP4, .name = "mxfp4", .size = 32, .bytes = 17, .bits = 4,
     .zero_point = 12, .codebook = &kFloat4Values, .scale = BlockNumber::kExponent,
     .decode = decode_nibbles},
  });
}();
// clang-format on

/// Null for any other value.
constexpr const GgufType* gguf_type_of(BlockWeights::Format format) {
  for (const GgufType& type : kGgufTypes) {
    if (type.format == format) return &type;
  }
  return nullptr;
}

/// The type that is packed like this, if there is one.
constexpr const GgufType* gguf_type_of(const BlockFormat& packed) {
  for (const GgufType& type : kGgufTypes) {
    if (type.packed() == packed) return &type;
  }
  return nullptr;
}

}  // namespace qfuse::detail
