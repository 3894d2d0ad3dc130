#pragma once

#include <cstddef>
#include <cstdint>

#include "primitives/quantize/convert.h"

namespace qfuse::detail {

/// Whether rescale_rows() can do a conversion: one between 8-bit types, with moderate parameters.
bool is_rescaling(const TensorConversion& conversion);

/// Gives the bytes that convert_run() does, a whole vector at a time. The rows have `width` bytes,
/// without gaps at `from`, and `stride` apart at `to`.
void rescale_rows(const TensorConversion& conversion, const std::byte* from, std::byte* to,
                  std::int64_t width, std::int64_t rows, std::int64_t stride);

}  // namespace qfuse::detail
