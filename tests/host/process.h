#pragma once

#include <cstddef>
#include <functional>

namespace qfuse::test {

/// Ends the process if it is still alive after some minutes, so that a deadlock fails its test.
class Watchdog {
 public:
  Watchdog();
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
};

/// Runs `body` in a new process that has run nothing else. It must meet its expectations, print
/// nothing, and get through exit().
void in_fresh_process(const std::function<void()>& body);

/// Runs `body` in a forked copy of this process, which must meet its expectations.
void in_forked_child(const std::function<void()>& body);

/// Calls `work(i)` on `count` new threads, which start together.
void on_threads(int count, const std::function<void(int)>& work);

int threads_in_process();

/// From now on, this process can map only `bytes` more.
void cap_memory(std::size_t bytes);

}  // namespace qfuse::test
