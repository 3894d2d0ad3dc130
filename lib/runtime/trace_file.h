#pragma once

#include <memory>
#include <string>
#include <string_view>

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

  /// One unbuffered write: a crash loses nothing, and writers do not mix within a line.
  bool append(std::string_view line) const;

 private:
  int descriptor_;
};

}  // namespace qfuse::detail
