#include "tools/bench/scaling/model.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <numeric>
#include <utility>

#include "lib/threads/stage_timer.h"

namespace qfuse::bench {
namespace {

using Clock = std::chrono::steady_clock;

class Recorder final : public detail::StageTimer {
 public:
  TimedOp record(const std::function<void()>& op) {
    current = this;
    start_ = Clock::now();
    op();
    timed_.serial += lap();
    current = nullptr;
    return std::exchange(timed_, {});
  }

 private:
  void start_stage() override {
    timed_.serial += lap();
    timed_.stages.emplace_back();
  }
  void end_item() override { items_.push_back(lap()); }
  void end_task() override {
    if (items_.empty()) items_.push_back(0);
    items_.back() += lap();
    timed_.stages.back().push_back(items_);
    items_.clear();
    start_ = Clock::now();
  }
  double lap() {
    const Clock::time_point start = std::exchange(start_, Clock::now());
    return std::chrono::duration<double>(start_ - start).count();
  }

  TimedOp timed_;
  std::vector<double> items_;
  Clock::time_point start_;
};

double makespan(const TimedOp::Stage& stage) {
  std::vector<std::deque<double>> shares;
  for (const std::vector<double>& items : stage) shares.emplace_back(items.begin(), items.end());
  std::vector<double> busy_until(shares.size());
  while (true) {
    const auto next = std::ranges::min_element(busy_until);
    std::deque<double>& own = shares[next - busy_until.begin()];
    std::deque<double>& longest = *std::ranges::max_element(shares, {}, &std::deque<double>::size);
    if (longest.empty()) return std::ranges::max(busy_until);
    *next += own.empty() ? longest.back() : own.front();
    own.empty() ? longest.pop_back() : own.pop_front();
  }
}

}  // namespace

double TimedOp::modelled_seconds(double handover) const {
  return std::accumulate(stages.begin(), stages.end(), serial, [&](double sum, const Stage& stage) {
    return sum + makespan(stage) + handover;
  });
}

int TimedOp::most_tasks() const {
  return stages.empty() ? 1 : static_cast<int>(std::ranges::max(stages, {}, &Stage::size).size());
}

std::vector<TimedOp> time_parts(const std::vector<std::function<void()>>& ops) {
  constexpr int kRuns = 7;
  Recorder recorder;
  for (const auto& op : ops) recorder.record(op);
  std::vector<std::vector<TimedOp>> runs(ops.size());
  for (int run = 0; run < kRuns; ++run) {
    for (std::size_t i = 0; i < ops.size(); ++i) runs[i].push_back(recorder.record(ops[i]));
  }
  std::vector<TimedOp> result;
  for (const std::vector<TimedOp>& of_op : runs) {
    const auto typical = [&](const auto& part) {
      std::vector<double> values(of_op.size());
      std::ranges::transform(of_op, values.begin(), part);
      return median(values);
    };
    TimedOp& op = result.emplace_back(of_op[0]);
    op.serial = typical([](const TimedOp& each) { return each.serial; });
    for (std::size_t stage = 0; stage < op.stages.size(); ++stage) {
      for (std::size_t task = 0; task < op.stages[stage].size(); ++task) {
        for (std::size_t item = 0; double& seconds : op.stages[stage][task]) {
          seconds =
              typical([&](const TimedOp& each) { return each.stages.at(stage).at(task).at(item); });
          ++item;
        }
      }
    }
  }
  return result;
}

double seconds_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace qfuse::bench
