#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "lib/support/buffer.h"
#include "lib/threads/pool.h"

namespace qfuse::detail {

/// Threads that stay together for many stages of work. In each round one of them leads: it runs the
/// host's code, and hands each stage to the others, who serve until the round ends.
///
/// A stage's task i belongs to the thread in seat i, but anyone may claim one that has not begun.
/// So the leader waits only for tasks that are running, and can finish alone.
class Team {
 public:
  static constexpr int kMostSeats = 128;

  /// Work is cut for `threads`, of which `seats` can really come.
  Team(const Pool& pool, int threads, int seats);

  /// The team that this thread leads for the pool, or null.
  static Team* led_for(const Pool& pool);

  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] int seats() const { return seat_count_; }

  /// Rounds count from 1. One thread gets true for each, and must then lead it.
  bool try_to_lead(std::uint32_t round);
  /// Whatever `work` throws, the round has ended.
  void lead(int seat, std::uint32_t round, FunctionRef<void()> work);
  /// Returns when the round has ended.
  void serve(int seat, std::uint32_t round);
  /// Spins for a short while at most.
  [[nodiscard]] bool gets_a_leader(std::uint32_t round) const;

  /// For the leader: how long it has slept, waiting for others' tasks.
  [[nodiscard]] Crowding::Clock::duration slept() const { return slept_; }

  /// For the leader. Calls `task(i)` for each i below `tasks`, on at most `width` threads.
  void run(int tasks, int width, Task task);

 private:
  // Not std::atomic, whose constructor would touch the cache lines of seats that are not used.
  struct Seat {
    alignas(kCacheLine) std::uint64_t claimed_stage;
    /// Apart, since the leader keeps looking at it.
    alignas(kCacheLine) std::uint32_t finished_stage;
  };

  /// Runs the seat's tasks unless another thread has claimed them.
  void try_to_run(int seat, std::uint64_t stage);
  void ring();

  const Pool& pool_;
  const int threads_;
  const int seat_count_;
  std::atomic<std::uint32_t> begun_round_ = 0;
  /// The threads that serve and are awake.
  std::atomic<int> servers_ = 0;

  // Only the leader uses these.
  alignas(kCacheLine) Team* outer_ = nullptr;
  int leader_seat_ = 0;
  std::uint64_t stages_ = 0;
  bool is_in_stage_ = false;
  Crowding::Clock::duration slept_{};

  // The leader writes this line, and all others watch it.
  alignas(kCacheLine) std::atomic<std::uint32_t> bell_ = 0;
  std::atomic<std::uint32_t> ended_round_ = 0;
  std::atomic<int> leader_cpu_ = -1;
  int tasks_ = 0;
  /// Its number, above 8 bits for its width.
  std::atomic<std::uint64_t> stage_ = 0;
  std::optional<Task> task_;

  std::array<Seat, kMostSeats> seats_;
};

}  // namespace qfuse::detail
