#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>

namespace qfuse::profile {

/// A line on a terminal that tells how much has been read. It erases itself at the end.
class Progress {
 public:
  /// `total_bytes` is 0 if unknown. Nothing is shown until the first `interval` has passed.
  Progress(std::ostream& terminal, std::uintmax_t total_bytes, std::chrono::milliseconds interval);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(std::size_t bytes);

 private:
  std::ostream& terminal_;
  double total_bytes_;
  std::chrono::milliseconds interval_;
  std::chrono::steady_clock::time_point due_;
  double read_bytes_ = 0;
  bool shown_ = false;
};

}  // namespace qfuse::profile
