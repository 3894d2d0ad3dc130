#pragma once

#include <cstddef>
#include <string>

namespace qfuse::detail {

/// A file that replaces the one at a path only once it is whole. Those who have the old one open or
/// mapped keep it. Failures throw an Error that blames "path".
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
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
