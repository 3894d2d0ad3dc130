#include "tools/tune/race.h"

#include <algorithm>

#include "qfuse/error.h"
#include "qfuse/info.h"
#include "tools/tune/workload.h"

namespace qfuse::tune {
namespace {

constexpr int kLeastRounds = 7;
constexpr int kMostRounds = 101;
// A shorter sample is mostly the clock's and the scheduler's noise.
constexpr double kSampleMicroseconds = 300;
// After the first rounds, a kernel that is this far behind is no longer timed.
constexpr int kRoundsForAll = 3;
constexpr double kHopelessRatio = 2;

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

struct Runner {
  [[nodiscard]] double time(int calls) const {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) call.run();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls;
  }

  void take_sample() {
    // The first call brings this kernel's weights into the caches, and wakes its threads.
    const double first = time(1);
    const auto calls = static_cast<int>(kSampleMicroseconds / std::max(first, 0.1)) + 1;
    samples.push_back(first > 100 * kSampleMicroseconds ? first : time(calls));
  }

  [[nodiscard]] std::vector<double> ratios_to(const Runner& other) const {
    std::vector<double> ratios = samples;
    for (std::size_t i = 0; i < ratios.size(); ++i) ratios[i] /= other.samples[i];
    return ratios;
  }

  Workload::Call call;
  std::vector<double> samples{};
  bool is_out = false;
};

Clock::duration from_microseconds(double microseconds) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double, std::micro>(microseconds));
}

// Builds each kernel, and checks it in a run that is also its first sample. The default comes
// first. Returns none if that would pass the deadline.
std::vector<Runner> line_up(const Layer& layer, Workload& workload, Clock::time_point deadline,
                            Race& race) {
  const auto first_result = [&](Runner& runner) {
    return workload.result_of([&] { runner.samples.push_back(runner.time(1)); });
  };
  ContextOptions options{.threads = layer.threads, .reproducible = layer.reproducible};
  ContextOptions observed = options;
  observed.observer = [&](const Event& event) {
    if (event.kind == EventKind::kRun) race.key = event.key;
  };
  std::vector<Runner> runners{{workload.prepare(Context(observed))}};
  race.default_kernel = runners[0].call.kernel;
  const std::vector<std::byte> expected = first_result(runners[0]);
  runners[0].call = workload.prepare(Context(options));

  for (const std::string_view name : kernels()) {
    if (name == race.default_kernel) continue;
    if (Clock::now() + from_microseconds(runners.back().samples[0]) > deadline) return {};
    options.kernel = name;
    try {
      runners.push_back({workload.prepare(Context(options))});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnsupported) throw;
      continue;
    }
    if (!workload.agree(expected, first_result(runners.back()))) {
      race.disagreeing.push_back(name);
      runners.pop_back();
    }
  }
  return runners;
}

}  // namespace

const Candidate* Race::find(std::string_view name) const {
  const auto found = std::ranges::find(candidates, name, &Candidate::name);
  return found == candidates.end() ? nullptr : &*found;
}

std::optional<Race> run_race(const Layer& layer, Clock::time_point goal,
                             Clock::time_point deadline) {
  Race race;
  Workload workload(layer);
  std::vector<Runner> runners = line_up(layer, workload, deadline, race);
  if (runners.empty()) return std::nullopt;
  const Runner& by_default = runners.front();
  for (int round = 1; round < kMostRounds; ++round) {
    Clock::time_point end = Clock::now();
    for (const Runner& runner : runners)
      end += from_microseconds(runner.is_out ? 0 : 2 * runner.samples.back());
    if (end > (round < kLeastRounds ? deadline : goal)) break;
    // Each round starts with another kernel, so that none always follows the same one.
    for (std::size_t i = 0; i < runners.size(); ++i) {
      Runner& runner = runners[(i + round) % runners.size()];
      if (!runner.is_out) runner.take_sample();
    }
    for (Runner& runner : runners) {
      if (round + 1 != kRoundsForAll) break;
      runner.is_out = std::ranges::min(runner.ratios_to(by_default)) > kHopelessRatio;
    }
  }
  for (const Runner& runner : runners) {
    const std::vector<double> ratios = runner.ratios_to(by_default);
    race.candidates.push_back(
        {runner.call.kernel, median(by_default.samples) * median(ratios),
         static_cast<int>(ratios.size()),
         static_cast<int>(std::ranges::count_if(ratios, [](double ratio) { return ratio < 1; }))});
  }
  return race;
}

}  // namespace qfuse::tune
