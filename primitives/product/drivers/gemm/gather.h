#pragma once

#include <cstdint>

#include "primitives/product/problem.h"

namespace qfuse::detail {

/// Codes to gather from. `(byte ^ flip)` as uint8, less `zero_point`, is a code's value.
struct InputCodes {
  const std::uint8_t* data;
  const std::uint8_t* end;
  std::int64_t stride;
  std::uint8_t flip;
  std::int32_t zero_point;
};

/// A row's last store may reach this far past its end.
inline constexpr std::int64_t kGatherSlack = 64;

/// Writes the window of each of `rows` output pixels, from `first_row` on, as a row of uint8
/// (im2col). `source` starts at the group's first channel.
void gather_rows(const Problem& problem, const InputCodes& source, std::int64_t first_row,
                 std::int64_t rows, std::uint8_t* out, std::int64_t out_stride);

}  // namespace qfuse::detail
