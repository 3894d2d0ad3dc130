#include "lib/runtime/trace_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

namespace qfuse::detail {
namespace {

/// A write past the process's limit on file size raises SIGXFSZ, which would end it. While this
/// lives, the write only fails.
class FileSizeSignalShield {
 public:
  FileSizeSignalShield() {
    sigemptyset(&signal_);
    sigaddset(&signal_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signal_, &saved_);
  }
  ~FileSizeSignalShield() {
    sigset_t pending;
    int taken = 0;
    if (sigpending(&pending) == 0 && sigismember(&pending, SIGXFSZ) == 1) sigwait(&signal_, &taken);
    pthread_sigmask(SIG_SETMASK, &saved_, nullptr);
  }
  FileSizeSignalShield(const FileSizeSignalShield&) = delete;
  FileSizeSignalShield& operator=(const FileSizeSignalShield&) = delete;

 private:
  sigset_t signal_{};
  sigset_t saved_{};
};

/// The files in use, by device and inode, since many paths can lead to one.
struct OpenFiles {
  std::mutex mutex;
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

  static OpenFiles& files = *new OpenFiles;  // Never destroyed, for contexts made during exit.
  const std::lock_guard lock(files.mutex);
  std::erase_if(files.by_identity, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const TraceFile>& known = files.by_identity[{status.st_dev, status.st_ino}];
  if (std::shared_ptr<const TraceFile> shared = known.lock()) return shared;
  known = file;

  char last = '\n';
  if (status.st_size > 0 && ::pread(file->descriptor_, &last, 1, status.st_size - 1) == 1 &&
      last != '\n') {
    file->append("\n");
  }
  return file;
}

bool TraceFile::append(std::string_view line) const {
  std::optional<FileSizeSignalShield> shield;
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    shield.emplace();
  }
  return ::write(descriptor_, line.data(), line.size()) == std::ssize(line);
}

}  // namespace qfuse::detail
