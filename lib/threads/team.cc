#include "lib/threads/team.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/support/float_environment.h"

namespace qfuse::detail {
namespace {

// Longer than most gaps between two stages, and than waking a thread takes. No waiting thread
// yields instead: on a busy core that costs a whole time slice, which its team would wait out.
constexpr std::chrono::microseconds kLongestSpin{100};
constexpr int kWidthBits = 8;
static_assert(Team::kMostSeats < 1 << kWidthBits);

thread_local Team* innermost_team = nullptr;

int width_of(std::uint64_t stage) { return static_cast<int>(stage % (1 << kWidthBits)); }

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Each line that the leader has written is a miss, and these overlap.
void fetch_all(std::span<const std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += kCacheLine) __builtin_prefetch(&bytes[at]);
  __builtin_prefetch(&bytes.back());
}

// Returns false if the time is up, or if spinning could only delay what it waits for.
template <typename Condition, typename Futile>
bool spin_until(const Condition& holds, const Futile& is_futile) {
  using Clock = std::chrono::steady_clock;
  constexpr int kPausesPerLook = 32;
  Clock::time_point start;
  for (bool is_first = true; !holds(); is_first = false) {
    if (is_futile()) return false;
    for (int i = 0; i < kPausesPerLook; ++i) {
      relax_cpu();
      if (holds()) return true;
    }
    const Clock::time_point now = Clock::now();
    if (is_first) start = now;
    if (now - start > kLongestSpin) return false;
  }
  return true;
}

template <typename Condition>
bool spin_until(const Condition& holds) {
  return spin_until(holds, [] { return false; });
}

}  // namespace

Team::Team(const Pool& pool, int threads, int seats)
    : pool_(pool), threads_(threads), seat_count_(std::min(seats, kMostSeats)) {
  std::fill_n(seats_.begin(), seat_count_, Seat{0, 0});
}

Team* Team::led_for(const Pool& pool) {
  Team* team = innermost_team;
  while (team != nullptr && &team->pool_ != &pool) team = team->outer_;
  return team;
}

bool Team::try_to_lead(std::uint32_t round) {
  std::uint32_t last = round - 1;
  return begun_round_.load(std::memory_order_relaxed) == last &&
         begun_round_.compare_exchange_strong(last, round);
}

bool Team::gets_a_leader(std::uint32_t round) const {
  return spin_until([&] { return begun_round_.load(std::memory_order_relaxed) == round; });
}

void Team::ring() {
  ++bell_;
  bell_.notify_all();
}

void Team::lead(int seat, std::uint32_t round, FunctionRef<void()> work) {
  leader_seat_ = seat;
  outer_ = std::exchange(innermost_team, this);
  const auto end_round = [&] {
    innermost_team = outer_;
    // Or, if it served in the next round, this thread would seem to share its leader's CPU.
    leader_cpu_.store(-1, std::memory_order_relaxed);
    ended_round_.store(round, std::memory_order_release);
    ring();
  };
  try {
    work();
  } catch (...) {
    end_round();
    throw;
  }
  end_round();
}

void Team::serve(int seat, std::uint32_t round) {
  const DefaultFloatEnvironment environment;
  const auto has_ended = [&] {
    return static_cast<std::int32_t>(ended_round_.load(std::memory_order_acquire) - round) >= 0;
  };
  ++servers_;
  for (std::uint32_t rings = bell_; !has_ended(); rings = bell_) {
    const std::uint64_t stage = stage_.load(std::memory_order_acquire);
    if (seat < width_of(stage)) try_to_run(seat, stage);
    if (servers_.load(std::memory_order_relaxed) + 1 < seat_count_) {
      for (int other = width_of(stage) - 1; other >= 0; --other) try_to_run(other, stage);
    }
    const auto has_rung = [&] {
      // The leader has looked at the claim, and getting it back now makes the next one quick.
      if (seat < seat_count_) fetch_for_writing(&seats_[seat].claimed_stage);
      return bell_.load(std::memory_order_relaxed) != rings;
    };
    if (spin_until(has_rung,
                   [&] { return leader_cpu_.load(std::memory_order_relaxed) == ::sched_getcpu(); }))
      continue;
    --servers_;
    bell_.wait(rings);
    ++servers_;
  }
  --servers_;
}

void Team::try_to_run(int seat, std::uint64_t stage) {
  const std::atomic_ref claimed(seats_[seat].claimed_stage);
  std::uint64_t earlier = claimed.load(std::memory_order_relaxed);
  if (earlier >= stage || !claimed.compare_exchange_strong(earlier, stage)) return;
  // The leader starts no other stage until this is finished.
  const Task task = *task_;  // NOLINT(bugprone-unchecked-optional-access): every stage sets it.
  fetch_all(task.captures());
  for (int index = seat; index < tasks_; index += width_of(stage)) task(index);
  const std::atomic_ref finished(seats_[seat].finished_stage);
  finished = static_cast<std::uint32_t>(stage >> kWidthBits);
  finished.notify_one();
}

void Team::run(int tasks, int width, Task task) {
  width = std::min({tasks, width, seat_count_});
  if (width <= 1 || is_in_stage_) {
    for (int index = 0; index < tasks; ++index) task(index);
    return;
  }
  is_in_stage_ = true;
  const std::uint64_t stage = ++stages_ << kWidthBits | width;
  leader_cpu_.store(::sched_getcpu(), std::memory_order_relaxed);
  task_ = task;
  tasks_ = tasks;
  stage_.store(stage, std::memory_order_release);
  ring();
  if (leader_seat_ < width) try_to_run(leader_seat_, stage);
  for (int seat = 0; seat < width; ++seat) try_to_run(seat, stage);
  for (int seat = 0; seat < width; ++seat) {
    const std::atomic_ref finished(seats_[seat].finished_stage);
    const auto is_finished = [&] { return finished == static_cast<std::uint32_t>(stages_); };
    if (spin_until(is_finished)) continue;
    const Crowding::Clock::time_point start = Crowding::Clock::now();
    for (std::uint32_t seen = finished; seen != static_cast<std::uint32_t>(stages_);
         seen = finished)
      finished.wait(seen);
    slept_ += Crowding::Clock::now() - start;
  }
  is_in_stage_ = false;
}

}  // namespace qfuse::detail
