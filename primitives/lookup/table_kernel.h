#pragma once

#include <array>
#include <cstdint>

namespace qfuse::detail {

using ByteTable = std::array<std::uint8_t, 256>;

/// `output[i] = table[input[i]]`. The output may be the input.
void look_up_bytes(const ByteTable& table, const std::uint8_t* input, std::uint8_t* output,
                   std::int64_t count);

}  // namespace qfuse::detail
