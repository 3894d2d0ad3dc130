#include "tools/hosts/onnxruntime/pool_size.h"

#include <algorithm>
#include <array>
#include <thread>

#include "tools/hosts/onnxruntime/host.h"

namespace qfuse::ort {
namespace {

using namespace std::chrono_literals;

// Workers that are busy with another run are missed, so the count is repeated after these pauses.
constexpr std::array kPauses{100ms, 1000ms, 10'000ms};
// How long to wait for one more thread, while fewer than expected have come and after that.
constexpr auto kLongPatience = 2ms;
constexpr auto kShortPatience = 200us;

int machine_threads() { return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1); }

}  // namespace

PoolSize::PoolSize(int expected, bool is_certain)
    : expected_(expected > 0 ? expected : machine_threads()),
      size_(expected_),
      is_settled_(is_certain) {}

int PoolSize::for_this_call() {
  if (is_settled_.load(std::memory_order_relaxed)) return last_known();
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || Clock::now() < next_count_ || is_settled_) return last_known();
  size_ = std::max(count_threads(), counts_ == 0 ? 1 : last_known());
  is_settled_ = counts_ == std::ssize(kPauses) || size_ >= machine_threads();
  if (!is_settled_) next_count_ = Clock::now() + kPauses[counts_++];
  return last_known();
}

// Each task holds its thread until no more arrive, so no thread is counted twice.
int PoolSize::count_threads() const {
  const int tasks = std::max(machine_threads(), expected_);
  std::atomic<int> arrived = 0;
  std::atomic<bool> is_over = false;
  auto hold = [&] {
    if (is_over) return;
    int seen = ++arrived;
    for (Clock::time_point since = Clock::now(); !is_over; std::this_thread::yield()) {
      if (arrived != seen) {
        seen = arrived;
        since = Clock::now();
      }
      if (seen == tasks ||
          Clock::now() - since > (seen < expected_ ? kLongPatience : kShortPatience))
        is_over = true;
    }
  };
  Call::parallel_for(
      tasks, [](void* erased, int /*index*/) { (*static_cast<decltype(hold)*>(erased))(); }, &hold);
  return arrived;
}

}  // namespace qfuse::ort
