#pragma once

#include <cstdint>

namespace qfuse {

struct Size2D {
  std::int64_t height = 1;
  std::int64_t width = 1;
};

/// The border around an image. It stands for real zero in a convolution, and is skipped by pooling.
struct Padding {
  std::int64_t top = 0;
  std::int64_t bottom = 0;
  std::int64_t left = 0;
  std::int64_t right = 0;
  /// Instead of the four sizes, pad as TensorFlow's SAME does: to `ceil(size / stride)` outputs,
  /// with the odd pixel at the end.
  bool keep_size = false;

  [[nodiscard]] static constexpr Padding valid() noexcept { return {}; }
  [[nodiscard]] static constexpr Padding same() noexcept { return {.keep_size = true}; }
};

}  // namespace qfuse
