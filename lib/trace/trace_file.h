#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "lib/threads/fork.h"

namespace qfuse::detail {

/// A file that lines are appended to. Threads may share it.
class TraceFile {
 public:
  /// Contexts that name one file share one descriptor. Returns null if it cannot be opened.
  static std::shared_ptr<const TraceFile> open(const std::string& path);

  explicit TraceFile(const std::string& path);
  ~TraceFile();
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;

  enum class Appended : std::uint8_t { kWritten, kFailed, kFull };

  /// One unbuffered write: a crash loses nothing, and writers do not mix within a line.
  /// The file never passes a `bound` other than 0, and its last line then says that it is full.
  Appended append(std::string_view line, std::size_t bound) const;

 private:
  bool write(std::string_view line) const;

  int descriptor_;
  mutable ForkSafe<std::mutex> mutex_;
};

}  // namespace qfuse::detail
