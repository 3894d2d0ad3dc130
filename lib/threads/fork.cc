#include "lib/threads/fork.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "lib/support/buffer.h"

namespace qfuse::detail {
namespace {

/// How many threads delay a fork. Each keeps to one count, so that threads seldom meet.
struct alignas(kCacheLine) DelayCount {
  std::atomic<int> threads = 0;
};

struct ThreadDelays {
  DelayCount* count = nullptr;
  int depth = 0;
};

constinit std::array<DelayCount, 64> delay_counts;
constinit thread_local ThreadDelays own_delays;
constinit std::atomic<unsigned> counts_given = 0;
constinit std::atomic<int> waiting_forks = 0;
constinit std::atomic<unsigned> forks_survived = 0;
constinit std::atomic<bool> has_used_workers = false;
constinit std::atomic<bool> has_lost_workers = false;

// A condition variable would have a lock of its own for the child to inherit.
void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

// A signal handler may fork on a thread that is itself delaying.
int own_share(const DelayCount& count) {
  return own_delays.depth > 0 && own_delays.count == &count ? 1 : 0;
}

void before_fork() {
  ++waiting_forks;
  for (const DelayCount& count : delay_counts) {
    while (count.threads > own_share(count)) pause_briefly();
  }
}

void after_fork_in_parent() { --waiting_forks; }

void after_fork_in_child() {
  // A thread may have been counted for the moment that it took to see the fork.
  for (DelayCount& count : delay_counts) count.threads = own_share(count);
  waiting_forks = 0;
  ++forks_survived;
  has_lost_workers = has_used_workers.load();
}

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

void ForkDelay::begin() noexcept {
  ThreadDelays& own = own_delays;
  if (own.depth == 0) {
    if (own.count == nullptr) own.count = &delay_counts[counts_given++ % delay_counts.size()];
    // Both sides write first and read second, so at least one sees the other.
    for (++own.count->threads; waiting_forks > 0; ++own.count->threads) {
      --own.count->threads;
      while (waiting_forks > 0) pause_briefly();
    }
  }
  ++own.depth;
}

void ForkDelay::end() noexcept {
  ThreadDelays& own = own_delays;
  if (--own.depth == 0) own.count->threads.fetch_sub(1, std::memory_order_release);
}

unsigned process_generation() noexcept { return forks_survived.load(std::memory_order_relaxed); }

bool workers_are_lost() noexcept { return has_lost_workers.load(std::memory_order_relaxed); }

bool claim_workers() noexcept {
  if (!has_used_workers.load(std::memory_order_acquire)) has_used_workers = true;
  return !workers_are_lost();
}

}  // namespace qfuse::detail
