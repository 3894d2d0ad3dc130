#include "lib/support/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "lib/support/fail.h"
#include "lib/support/file_size_shield.h"

namespace qfuse::detail {

AtomicFile::AtomicFile(const std::string& path, Mode mode) : target_(path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (path.empty() || (exists(status) && !is_regular_file(status))) {
    fail("path", "is \"{}\", expected the name of a regular file", path);
  }
  // A symbolic link stays one.
  if (const auto resolved = std::filesystem::canonical(path, error); !error) target_ = resolved;
  temporary_ = fmt::format("{}.{:08x}.tmp", target_, std::random_device()());
  const mode_t withheld = mode == Mode::kReadOnly ? 0222 : 0;
  descriptor_ =
      ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666 & ~withheld);
  if (descriptor_ < 0) fail_to_write();
  if (exists(status)) ::fchmod(descriptor_, static_cast<mode_t>(status.permissions()) & ~withheld);
}

AtomicFile::~AtomicFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::size_t offset, const void* data, std::size_t bytes) const {
  const FileSizeShield shield;
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done,
                                   static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) fail_to_write();
    if (count > 0) done += count;
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_to_write();
  }
  temporary_.clear();
}

void AtomicFile::fail_to_write() const {
  fail("path", "is \"{}\", which cannot be written: {}", target_,
       std::generic_category().message(errno));
}

}  // namespace qfuse::detail
