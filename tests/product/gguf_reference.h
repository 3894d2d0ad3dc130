#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "qfuse/block_weights.h"

// What the bytes of GGUF's blocks stand for, a weight at a time and in double.

namespace qfuse::test {

struct GgufLayout {
  BlockWeights::Format format;
  const char* name;
  std::int64_t size;
  std::int64_t bytes;
  /// The float16 fields of a block, which are neighbours. MXFP4 has none.
  std::int64_t first_half;
  std::int64_t halves;
  /// About 128 over the largest integer that multiplies the scale.
  double stretch;
};

inline constexpr std::array<GgufLayout, 11> kGgufLayouts{{
    {BlockWeights::Format::kQ4_0, "q4_0", 32, 18, 0, 1, 16},
    {BlockWeights::Format::kQ8_0, "q8_0", 32, 34, 0, 1, 1},
    {BlockWeights::Format::kQ4_K, "q4_k", 256, 144, 0, 2, 0.25},
    {BlockWeights::Format::kQ6_K, "q6_k", 256, 210, 208, 1, 0.06},
    {BlockWeights::Format::kQ5_K, "q5_k", 256, 176, 0, 2, 0.12},
    {BlockWeights::Format::kQ5_0, "q5_0", 32, 22, 0, 1, 8},
    {BlockWeights::Format::kQ4_1, "q4_1", 32, 20, 0, 2, 8},
    {BlockWeights::Format::kQ5_1, "q5_1", 32, 24, 0, 2, 4},
    {BlockWeights::Format::kIQ4_NL, "iq4_nl", 32, 18, 0, 1, 1},
    {BlockWeights::Format::kIQ4_XS, "iq4_xs", 256, 136, 0, 1, 0.06},
    {BlockWeights::Format::kMXFP4, "mxfp4", 32, 17, 0, 0, 16},
}};

inline const GgufLayout& layout_of(BlockWeights::Format format) {
  return kGgufLayouts.at(static_cast<int>(format) - 1);
}

/// An element stands for `steps * scale + offset`.
struct Scaled {
  double steps = 0;
  double scale = 0;
  double offset = 0;
};

/// Weight `i` of a block with finite scales.
inline Scaled gguf_weight(BlockWeights::Format format, std::span<const std::uint8_t> block, int i) {
  using enum BlockWeights::Format;
  const auto bits = [&](int at, int first, int count) {
    return block[at + first / 8] / (1 << first % 8) % (1 << count);
  };
  const auto int8 = [&](int at) { return block[at] - (block[at] < 128 ? 0 : 256); };
  const auto half = [&](int at) {
    const int exponent = bits(at, 10, 5);
    const int fraction = block[at] + 256 * bits(at, 8, 2) + (exponent > 0 ? 1024 : 0);
    return std::ldexp(fraction, (exponent > 0 ? exponent : 1) - 25) * (1 - 2 * bits(at, 15, 1));
  };
  const int j = i / 32;
  const int l = i % 32;
  const auto nibble = [&](int at) { return bits(at + l % 16, l / 16 * 4, 4); };
  const auto scaled = [](int steps, double scale, double offset = 0) {
    return Scaled{static_cast<double>(steps), scale, offset};
  };
  const auto with_six_bit_scales = [&](int code) {
    const auto six_bits = [&](int which) {
      if (j < 4) return bits(4 + 4 * which + j, 0, 6);
      return bits(8 + j, 4 * which, 4) + 16 * bits(4 * which + j, 6, 2);
    };
    return scaled(code, half(0) * six_bits(0), -half(2) * six_bits(1));
  };
  constexpr std::array kNonLinear{-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  constexpr std::array kFloat4{0., 0.5, 1., 1.5, 2., 3., 4., 6.};
  switch (format) {
    case kQ4_0:
      return scaled(nibble(2) - 8, half(0));
    case kQ8_0:
      return scaled(int8(2 + i), half(0));
    case kQ4_1:
      return scaled(nibble(4), half(0), half(2));
    case kQ5_0:
      return scaled(nibble(6) + 16 * bits(2, i, 1) - 16, half(0));
    case kQ5_1:
      return scaled(nibble(8) + 16 * bits(4, i, 1), half(0), half(2));
    case kQ4_K:
      return with_six_bit_scales(bits(16 + j / 2 * 32 + l, j % 2 * 4, 4));
    case kQ5_K:
      return with_six_bit_scales(bits(48 + j / 2 * 32 + l, j % 2 * 4, 4) + 16 * bits(16 + l, j, 1));
    case kQ6_K:
      return scaled(bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4) +
                        16 * bits(128 + i / 128 * 32 + l, j % 4 * 2, 2) - 32,
                    half(208) * int8(192 + i / 16));
    case kIQ4_NL:
      return scaled(kNonLinear.at(nibble(2)), half(0));
    case kIQ4_XS:
      return scaled(kNonLinear.at(nibble(8 + 16 * j)),
                    half(0) * (bits(4, 4 * j, 4) + 16 * bits(2, 2 * j, 2) - 32));
    default:
      return {kFloat4.at(nibble(1) % 8) * (nibble(1) < 8 ? 1 : -1), std::ldexp(1, block[0] - 127)};
  }
}

}  // namespace qfuse::test
