#pragma once

#include <cstdint>

#include "qfuse/activation.h"

namespace qfuse::detail {

/// These take the bytes of float32 values, as for_each_pair() hands them out.
void add_floats(const Activation& clip, const std::uint8_t* a, const std::uint8_t* b,
                std::uint8_t* output, std::int64_t bytes);
void multiply_floats(const std::uint8_t* a, const std::uint8_t* b, std::uint8_t* output,
                     std::int64_t bytes);

}  // namespace qfuse::detail
