#pragma once

#include <cstddef>
#include <cstdint>

// These keep a case file from taking the machine's memory. docs/reference/command.md lists them.
namespace qfuse::cases {

inline constexpr std::size_t kMaxFileBytes = std::size_t{128} << 20;
inline constexpr std::size_t kMaxNesting = 32;
/// JSON values in one file, not counting the numbers in lists.
inline constexpr std::size_t kMaxValues = std::size_t{1} << 21;
inline constexpr std::int64_t kMaxOutputElements = std::int64_t{1} << 26;

}  // namespace qfuse::cases
