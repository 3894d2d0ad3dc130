#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::detail {

/// An axis of a transposition. Its strides are in bytes.
struct MovedAxis {
  std::int64_t size = 1;
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
};

/// Two axes of elements of any size. The output is densest along `rows`, and the input is often
/// densest along `columns`.
struct Plane {
  std::int64_t element_bytes = 1;
  MovedAxis rows{};
  MovedAxis columns{};
};

void move_plane(const Plane& plane, const std::byte* input, std::byte* output);

}  // namespace qfuse::detail
