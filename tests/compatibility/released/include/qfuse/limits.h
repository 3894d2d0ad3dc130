#pragma once

#include <cstdint>

/// What is past these limits is refused before anything is allocated. They may only grow.
namespace qfuse::limits {

inline constexpr int kMaxRank = 254;
/// Of one tensor. For an empty one it bounds the product of the other dimensions.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;
/// Of a window's size, and of each stride, dilation and padding.
inline constexpr std::int64_t kMaxWindow = std::int64_t{1} << 20;
/// Output channels of a convolution, columns of a matmul, and the products in one of their sums.
inline constexpr std::int64_t kMaxChannels = std::int64_t{1} << 24;
/// Of one op's weights, and of one call's workspace.
inline constexpr std::int64_t kMaxBufferBytes = std::int64_t{1} << 34;
inline constexpr int kMaxThreads = 4096;

}  // namespace qfuse::limits
