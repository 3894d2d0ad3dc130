#pragma once

#include <cstdint>

namespace qfuse::detail {

/// `(code ^ flip) - zero` counts steps from real zero.
struct ByteCoding {
  std::uint8_t flip = 0;
  std::uint8_t zero = 0;
};

/// From this ratio on, every product but 0 saturates. Up to it, none overflows int32.
inline constexpr double kSaturatingRatio = 256;

/// The output's steps are `round(a's steps * b's steps * ratio)`.
struct MultiplyParameters {
  ByteCoding a{};
  ByteCoding b{};
  ByteCoding output{};
  float ratio = 1;
};

/// The output may be either input.
void multiply_codes(const MultiplyParameters& parameters, const std::uint8_t* a,
                    const std::uint8_t* b, std::uint8_t* output, std::int64_t count);

}  // namespace qfuse::detail
