#include "lib/tracer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string_view>
#include <thread>

#include "qfuse/info.h"

namespace qfuse::detail {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array kEventNames = {"hit",    "miss", "evict", "pack",
                                    "repack", "run",  "clear", "resize"};

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

std::uint64_t thread_id() {
#if defined(__linux__)
  return static_cast<std::uint64_t>(::syscall(SYS_gettid));
#else
  return std::hash<std::thread::id>()(std::this_thread::get_id());
#endif
}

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

// One unbuffered append per line: a crash loses nothing, and writers do not mix within a line.
bool append(int file, std::string_view line) {
  std::optional<FileSizeSignalShield> shield;
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    shield.emplace();
  }
  return file >= 0 && ::write(file, line.data(), line.size()) == std::ssize(line);
}

int open_for_append(const std::string& path) {
  const int file =
      ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  // Being a reader too keeps a pipe from raising SIGPIPE, and shows a line that a crash cut off.
  struct stat status{};
  char last = '\n';
  if (file >= 0 && ::fstat(file, &status) == 0 && status.st_size > 0 &&
      ::pread(file, &last, 1, status.st_size - 1) == 1 && last != '\n') {
    append(file, "\n");
  }
  return file;
}

}  // namespace

Tracer::Tracer(const ContextOptions& options, int threads) : observer_(options.observer) {
  std::string path = options.trace_file;
  if (const char* variable = std::getenv("QFUSE_TRACE"); path.empty() && variable) path = variable;
  wants_file_ = !path.empty();
  enabled_ = wants_file_ || observer_;
  if (!wants_file_) return;

  context_id_ = fmt::format("{}-{:x}", thread_id(), origin_.time_since_epoch().count());
  const std::string header = fmt::format(
      R"({{"format":"qfuse-trace","version":{},"context":"{}","qfuse":"{}","threads":{},)"
      R"("cache_capacity":{},"cache_bytes":{}}})"
      "\n",
      kFormatVersion, context_id_, version(), threads, options.cache_capacity, options.cache_bytes);
  file_ = open_for_append(path);
  if (!append(file_, header)) ++lost_events_;
}

Tracer::~Tracer() {
  if (file_ >= 0) ::close(file_);
}

bool Tracer::write(const Event& event) const {
  // Keys and implementations are made of names and numbers, so they need no escaping.
  return append(
      file_,
      fmt::format(R"({{"event":"{}","context":"{}","time_us":{:.3f},"duration_us":{:.3f},)"
                  R"("thread":{},"bytes":{},"reference":{},"key":"{}","implementation":"{}"}})"
                  "\n",
                  kEventNames[static_cast<std::size_t>(event.kind)], context_id_, event.time_us,
                  event.duration_us, event.thread, event.bytes, event.reference, event.key,
                  event.implementation));
}

void Tracer::emit(EventKind kind, Clock::time_point start, Clock::duration duration,
                  FunctionRef<EventSubject()> describe) const noexcept {
  try {
    const EventSubject subject = describe();
    const Event event{.kind = kind,
                      .key = subject.key,
                      .implementation = subject.implementation,
                      .reference = subject.reference,
                      .time_us = microseconds(start - origin_),
                      .duration_us = microseconds(duration),
                      .bytes = subject.bytes,
                      .thread = thread_id()};
    if (wants_file_ && !write(event)) ++lost_events_;
    if (observer_) observer_(event);
  } catch (...) {
    ++lost_events_;
  }
}

}  // namespace qfuse::detail
