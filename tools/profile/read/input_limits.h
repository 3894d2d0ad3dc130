#pragma once

#include <cstddef>

namespace qfuse::profile {

/// Bounds on what a file may hold, which together bound the profiler's memory.
struct Limits {
  std::size_t line_bytes = std::size_t{1} << 20;        ///< A longer line is skipped.
  std::size_t unbroken_bytes = std::size_t{256} << 20;  ///< A longer line refuses the file.
  std::size_t keys = 1'000'000;                         ///< Each context's keys count separately.
  std::size_t key_bytes = std::size_t{256} << 20;       ///< The text of all distinct keys.
  std::size_t contexts = 100'000;
};

/// A trace line with deeper JSON is skipped.
inline constexpr int kMaxNesting = 32;

}  // namespace qfuse::profile
