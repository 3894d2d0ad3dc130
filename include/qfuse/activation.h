#pragma once

#include <cstdint>
#include <limits>

namespace qfuse {

/// A function of the real value, applied after bias and residual and before requantization.
struct Activation {
  enum class Kind : std::uint8_t {
    kClip,       ///< min(max(x, low), high)
    kGelu,       ///< x * (1 + erf(x / sqrt(2))) / 2
    kHardSwish,  ///< x * min(max(x + 3, 0), 6) / 6
    kSilu,       ///< x / (1 + exp(-x))
    kGeluTanh,   ///< x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2
    kSigmoid,    ///< 1 / (1 + exp(-x))
    kTanh,
  };

  /// The default changes nothing.
  Kind kind = Kind::kClip;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  [[nodiscard]] static constexpr Activation none() noexcept { return {}; }
  [[nodiscard]] static constexpr Activation relu() noexcept { return {.low = 0}; }
  [[nodiscard]] static constexpr Activation relu6() noexcept { return clip(0, 6); }
  [[nodiscard]] static constexpr Activation clip(float min, float max) noexcept {
    return {.low = min, .high = max};
  }
  [[nodiscard]] static constexpr Activation gelu() noexcept { return {.kind = Kind::kGelu}; }
  [[nodiscard]] static constexpr Activation hard_swish() noexcept {
    return {.kind = Kind::kHardSwish};
  }
  [[nodiscard]] static constexpr Activation silu() noexcept { return {.kind = Kind::kSilu}; }
  [[nodiscard]] static constexpr Activation gelu_tanh() noexcept {
    return {.kind = Kind::kGeluTanh};
  }
  [[nodiscard]] static constexpr Activation sigmoid() noexcept { return {.kind = Kind::kSigmoid}; }
  [[nodiscard]] static constexpr Activation tanh() noexcept { return {.kind = Kind::kTanh}; }

  friend bool operator==(const Activation&, const Activation&) = default;
};

}  // namespace qfuse
