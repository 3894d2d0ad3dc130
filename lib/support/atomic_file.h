#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace qfuse::detail {

/// A file that replaces the one at a path only once it is whole. Those who have the old one open or
/// mapped keep it. Failures throw an Error that blames "path".
class AtomicFile {
 public:
  enum class Mode : std::uint8_t { kWritable, kReadOnly };

  /// It keeps the permissions of a file that it replaces, less those that `mode` takes away.
  explicit AtomicFile(const std::string& path, Mode mode = Mode::kWritable);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::size_t offset, const void* data, std::size_t bytes) const;
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string target_;
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace qfuse::detail
