#pragma once

#include <cstdint>

#include "lib/threads/executor.h"
#include "primitives/product/drivers/onednn/statement.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// What becomes of each input byte on its way to oneDNN.
struct ByteMap {
  std::uint8_t flip = 0;
  int shift = 0;
  std::uint8_t mask = 0xFF;

  std::uint8_t operator()(std::uint8_t byte) const {
    return static_cast<std::uint8_t>(static_cast<std::uint8_t>(byte ^ flip) >> shift) & mask;
  }
};

/// Some of the caller's images, and where a band's input starts in the first of them.
struct ImageWindow {
  const std::uint8_t* data = nullptr;
  std::int64_t images = 1;
  std::int64_t height = 1;
  std::int64_t width = 1;
  std::int64_t pixel_stride = 0;
  /// Negative above the image, and left of it.
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t row_step = 1;
  /// The rows of a matrix, as one line of pixels, whatever shape oneDNN sees in them.
  bool is_matrix = false;
};

/// Writes the tensor that `statement.input` describes. Where that reaches beyond the images, it has
/// the code `border`.
void stage_input(const Executor& executor, int tasks, const Statement& statement,
                 const ImageWindow& source, ByteMap map, std::uint8_t border, std::uint8_t* staged);

}  // namespace qfuse::detail
