#pragma once

#include <sys/resource.h>

#include <csignal>

namespace qfuse::detail {

/// A write past the process's limit on file size raises SIGXFSZ, which would end it. While this
/// lives, the write only fails.
class FileSizeShield {
 public:
  FileSizeShield() {
    rlimit limit{};
    is_needed_ = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    if (!is_needed_) return;
    sigemptyset(&signal_);
    sigaddset(&signal_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signal_, &saved_);
  }
  ~FileSizeShield() {
    if (!is_needed_) return;
    sigset_t pending;
    int taken = 0;
    if (sigpending(&pending) == 0 && sigismember(&pending, SIGXFSZ) == 1) sigwait(&signal_, &taken);
    pthread_sigmask(SIG_SETMASK, &saved_, nullptr);
  }
  FileSizeShield(const FileSizeShield&) = delete;
  FileSizeShield& operator=(const FileSizeShield&) = delete;

 private:
  bool is_needed_;
  sigset_t signal_{};
  sigset_t saved_{};
};

}  // namespace qfuse::detail
