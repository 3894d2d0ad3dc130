#include "lib/trace/trace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "lib/support/file_size_shield.h"

namespace qfuse::detail {
namespace {

constexpr std::string_view kLastLine = "{\"event\":\"full\",\"context\":\"all\",\"time_us\":0}\n";

/// The files in use, by device and inode, since many paths can lead to one.
struct OpenFiles {
  ForkSafe<std::mutex> mutex;
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<const TraceFile>> by_identity;
};

}  // namespace

// Being a reader too keeps a pipe from raising SIGPIPE, and shows a line that a crash cut off.
TraceFile::TraceFile(const std::string& path)
    : descriptor_(::open(path.c_str(),
                         O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666)) {}

TraceFile::~TraceFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::shared_ptr<const TraceFile> TraceFile::open(const std::string& path) {
  auto file = std::make_shared<const TraceFile>(path);
  struct stat status{};
  if (::fstat(file->descriptor_, &status) != 0) return nullptr;

  const ForkDelay delay;
  static OpenFiles& files = *new OpenFiles;  // Never destroyed, for contexts made during exit.
  const std::lock_guard lock(files.mutex);
  std::erase_if(files.by_identity, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const TraceFile>& known = files.by_identity[{status.st_dev, status.st_ino}];
  if (std::shared_ptr<const TraceFile> shared = known.lock()) return shared;
  known = file;

  char last = '\n';
  if (status.st_size > 0 && ::pread(file->descriptor_, &last, 1, status.st_size - 1) == 1 &&
      last != '\n') {
    file->write("\n");
  }
  return file;
}

bool TraceFile::write(std::string_view line) const {
  const FileSizeShield shield;
  return ::write(descriptor_, line.data(), line.size()) == std::ssize(line);
}

TraceFile::Appended TraceFile::append(std::string_view line, std::size_t bound) const {
  if (bound == 0) return write(line) ? Appended::kWritten : Appended::kFailed;
  // The mutex keeps other threads out between the measuring and the writing, and the lock
  // processes.
  const std::lock_guard guard(mutex_);
  struct flock lock{};
  lock.l_type = F_WRLCK;
  ::fcntl(descriptor_, F_SETLKW, &lock);
  struct stat status{};
  ::fstat(descriptor_, &status);
  const std::size_t room = bound - std::min<std::size_t>(status.st_size, bound);
  Appended result = Appended::kFull;
  if (line.size() + kLastLine.size() <= room) {
    result = write(line) ? Appended::kWritten : Appended::kFailed;
  } else if (kLastLine.size() <= room) {
    write(kLastLine);
  }
  lock.l_type = F_UNLCK;
  ::fcntl(descriptor_, F_SETLK, &lock);
  return result;
}

}  // namespace qfuse::detail
