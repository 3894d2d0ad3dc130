#pragma once

// A forked child has only the thread that called fork(). What the others had locked or half built
// would stay so for ever, so fork() first waits until they have finished it.

namespace qfuse::detail {

/// While one exists, a fork() on another thread waits. They may nest. New ones wait for that
/// fork(), so the holder must not call the host, nor wait for work that another thread has yet to
/// begin.
class ForkDelay {
 public:
  ForkDelay() { begin(); }
  ~ForkDelay() { end(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

  static void begin() noexcept;
  static void end() noexcept;
};

/// A mutex that no child inherits locked. Every lasting mutex of the library is one.
template <typename Mutex>
class ForkSafe {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  Mutex mutex_;
};

/// Changes in each forked child.
unsigned process_generation() noexcept;

/// Whether this process was forked from one that used worker threads. Their pool is then in an
/// unknown state, and must be neither called nor destroyed.
bool workers_are_lost() noexcept;

/// Call it before each use of worker threads. Returns false if they are lost.
bool claim_workers() noexcept;

}  // namespace qfuse::detail
