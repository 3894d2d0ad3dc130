#include "lib/threads/executor.h"

#include <sys/resource.h>

#include <array>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include "lib/support/float_environment.h"
#include "lib/threads/team.h"

namespace qfuse::detail {
namespace {

constexpr std::int64_t kPassesPerTaskInTeam = 6;

/// Gives each thread of a launch a number of its own. A pool hands its tasks to any thread, so this
/// is what lets a core find its share of the data in its cache. The caller's number is 0.
class Seating {
 public:
  explicit Seating(int seats) : seats_(seats) {}

  [[nodiscard]] bool is_caller() const { return std::this_thread::get_id() == caller_; }

  /// At most as often as there are seats.
  int take() {
    thread_local int usual_seat = 0;
    const int wanted = is_caller() ? 0 : usual_seat;
    if ((wanted > 0 || is_caller()) && wanted < seats_ && !is_taken_[wanted].exchange(true))
      return wanted;
    int seat = seats_ - 1;
    while (is_taken_[seat].load(std::memory_order_relaxed) || is_taken_[seat].exchange(true))
      --seat;
    if (!is_caller() && wanted < seats_) usual_seat = seat;
    return seat;
  }

  static constexpr int kMostSeats = 256;

 private:
  const std::thread::id caller_ = std::this_thread::get_id();
  int seats_;
  std::array<std::atomic<bool>, kMostSeats> is_taken_{};
};

// Whether the system has taken this thread off its core since it last asked.
bool was_preempted() {
  thread_local long known = 0;
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(known, usage.ru_nivcsw) != usage.ru_nivcsw;
}

void run_timed(StageTimer& timer, int tasks, Task task) {
  timer.start_stage();
  for (int index = 0; index < tasks; ++index) {
    task(index);
    timer.end_task();
  }
}

}  // namespace

Executor Executor::serial() {
  // Never destroyed, since other threads may run ops while the process exits.
  static const Pool* const caller = new Pool({.threading = Threading::kCallingThread});
  Executor executor(*caller);
  executor.width_ = 1;
  return executor;
}

int Executor::concurrency() const {
  const Team* team = Team::led_for(*pool_);
  return team != nullptr ? team->threads() : pool_->size();
}

Executor Executor::for_work(std::int64_t nanoseconds) const {
  Executor narrower = *this;
  if (nanoseconds < 2 * kLeastNanosecondsInTeam) {
    narrower.width_ = 1;
    return narrower;
  }
  const Team* team = Team::led_for(*pool_);
  const std::int64_t repaid =
      team != nullptr ? std::min<std::int64_t>(nanoseconds / kLeastNanosecondsInTeam, team->seats())
                      : nanoseconds / kLeastNanoseconds;
  narrower.width_ = static_cast<int>(std::clamp<std::int64_t>(repaid, 1, width_));
  return narrower;
}

int Executor::tasks_for(std::int64_t work, std::int64_t least_per_task) const {
  if (width_ == 1 || work < 2 * least_per_task / kPassesPerTaskInTeam) return 1;
  const Team* team = Team::led_for(*pool_);
  if (team != nullptr) least_per_task = divide_up(least_per_task, kPassesPerTaskInTeam);
  return static_cast<int>(std::clamp<std::int64_t>(
      work / least_per_task, 1, width_for(team != nullptr ? team->seats() : pool_->size())));
}

void Executor::run(int tasks, Task task) const {
  const int width = std::min(width_for(tasks), Seating::kMostSeats);
  if (width <= 1) {
    for (int index = 0; index < tasks; ++index) task(index);
    return;
  }
  if (StageTimer::current != nullptr) return run_timed(*StageTimer::current, tasks, task);
  if (Team* team = Team::led_for(*pool_)) return team->run(tasks, width, task);
  Seating seating(width);
  pool_->launch(width, [&](int /*any*/) {
    const DefaultFloatEnvironment environment;
    for (int index = seating.take(); index < tasks; index += width) task(index);
  });
}

void Executor::hold(FunctionRef<void()> work) const {
  const int threads = Team::led_for(*pool_) != nullptr ? 1 : pool_->size();
  if (threads == 1) return work();
  // A thread without a CPU of its own could only keep the others waiting.
  const Crowding::Clock::time_point start = Crowding::Clock::now();
  Team team(*pool_, threads, pool_->crowding().seats_of(std::min(threads, usable_cpus()), start));
  Crowding::Clock::duration led{};
  std::atomic<bool> has_lost_a_core = false;
  Seating seating(team.seats());
  bool has_run = false;
  std::exception_ptr failure;
  const auto join = [&](int /*any*/) {
    if (!seating.is_caller()) {
      if (team.gets_a_leader(1)) {
        team.serve(seating.take(), 1);
        if (was_preempted()) has_lost_a_core = true;
        return;
      }
      // This pool may never give the caller a task, so the round is ended before it begins.
      if (team.try_to_lead(1)) team.lead(0, 1, [] {});
    } else if (team.try_to_lead(1)) {
      has_run = true;
      const Crowding::Clock::time_point begun = Crowding::Clock::now();
      try {
        team.lead(seating.take(), 1, work);
      } catch (...) {
        failure = std::current_exception();
      }
      led = Crowding::Clock::now() - begun;
    }
  };
  team.seats() > 1 ? pool_->launch_team(team.seats(), join) : join(0);
  // The leader also sleeps for a task that is merely long.
  const Crowding::Clock::time_point end = Crowding::Clock::now();
  pool_->crowding().note(
      team.seats(), start, end,
      end - start - led + (has_lost_a_core ? team.slept() : Crowding::Clock::duration()));
  if (failure) std::rethrow_exception(failure);
  if (!has_run) work();
}

std::exception_ptr Executor::try_for_each(int tasks, std::int64_t items,
                                          FunctionRef<void(int, std::int64_t)> work) const {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  for_each(tasks, items, [&, work](int task, std::int64_t item) {
    try {
      if (!failed.load(std::memory_order_relaxed)) work(task, item);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  return failure;
}

}  // namespace qfuse::detail
