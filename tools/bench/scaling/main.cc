// How whole networks gain from more cores: measured up to this machine's count, and modelled.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

#include "qfuse/qfuse.h"
#include "tools/bench/scaling/model.h"
#include "tools/bench/scaling/networks.h"

namespace qfuse::bench {
namespace {

using Steps = std::vector<std::function<void()>>;

constexpr int kRounds = 15;
constexpr double kLargeLayer = 1e8;

// What a stage takes beyond its tasks, which last long enough for every thread to get its own.
double measure_handover(const Context& context) {
  constexpr int kStages = 200;
  constexpr std::chrono::microseconds kTask{3};
  const std::function<void(int)> task = [&](int /*index*/) {
    const auto end = std::chrono::steady_clock::now() + kTask;
    while (std::chrono::steady_clock::now() < end) continue;
  };
  std::vector<double> extra;
  context.hold_threads([&] {
    const auto time = [&](int tasks) {
      return seconds_of([&] {
        for (int stage = 0; stage < kStages; ++stage) context.parallel_for(tasks, task);
      });
    };
    for (int round = 0; round < kRounds; ++round)
      extra.push_back((time(context.threads()) - time(1)) / kStages);
  });
  return median(extra);
}

void run_held(const Context& context, const Steps& steps) {
  context.hold_threads([&] {
    for (const auto& step : steps) step();
  });
}

// The second of two runs, so that the first brings the weights back into the caches.
double time_run(const Context& context, const Steps& steps) {
  run_held(context, steps);
  return seconds_of([&] { run_held(context, steps); });
}

void report(const Network& network, const std::vector<int>& core_counts, int machine,
            double handover, bool by_layer) {
  const Context single({.threads = 1});
  const Steps alone = make_steps(single, network);
  for (const int cores : core_counts) {
    const Context context({.threads = std::min(cores, machine)});
    const Steps steps = make_steps(context, network);
    std::vector<TimedOp> parts;
    ThreadGroup(context, cores).run(0, [&] { parts = time_parts(steps); });
    std::vector<double> one;
    std::vector<double> gains;
    for (int round = 0; round < (cores <= machine ? kRounds : 3); ++round) {
      one.push_back(time_run(single, alone));
      if (cores <= machine) gains.push_back(one.back() / time_run(context, steps));
    }
    const std::vector<TimedOp> whole = by_layer ? time_parts(alone) : parts;
    double modelled = 0;
    int fewest = std::numeric_limits<int>::max();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const NetworkLayer& layer = network.layers[i];
      modelled += parts[i].modelled_seconds(handover);
      if (layer.multiply_adds() >= kLargeLayer) fewest = std::min(fewest, parts[i].most_tasks());
      if (!by_layer) continue;
      fmt::print(stderr,
                 "{:4} x {:4} to {:4}, window {}, stride {}: {:7.1f} us alone, {:6.1f} modelled on "
                 "{} tasks\n",
                 layer.size, layer.inputs, layer.outputs, layer.window, layer.stride,
                 1e6 * whole[i].serial, 1e6 * parts[i].modelled_seconds(handover),
                 parts[i].most_tasks());
    }
    fmt::print("| {} | {:.2f} | {} | {:.2f} | {} | {} |\n", network.name, 1e3 * median(one), cores,
               median(one) / modelled, gains.empty() ? "" : fmt::format("{:.2f}", median(gains)),
               fewest <= cores ? std::to_string(fewest) : "");
  }
}

// A stall is rare and long, so each turn is a mean over many time slices.
double time_over_one_thread(const Network& network, int threads, int busy_neighbours) {
  constexpr int kTurns = 5;
  constexpr double kTurnSeconds = 0.25;
  std::vector<std::jthread> neighbours;
  neighbours.reserve(busy_neighbours);
  for (int i = 0; i < busy_neighbours; ++i) {
    neighbours.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) continue;
    });
  }
  const auto mean_time = [](const Context& context, const Steps& steps) {
    double seconds = 0;
    int runs = 0;
    for (; seconds < kTurnSeconds; ++runs) seconds += seconds_of([&] { run_held(context, steps); });
    return seconds / runs;
  };
  const Context single({.threads = 1});
  const Context many({.threads = threads});
  const Steps alone = make_steps(single, network);
  const Steps together = make_steps(many, network);
  std::vector<double> ratios(kTurns);
  for (double& ratio : ratios) ratio = mean_time(many, together) / mean_time(single, alone);
  return median(ratios);
}

void report_crowded(const std::string& filter, int machine) {
  fmt::print(
      "| Time over one thread's | Four threads for each core | Half of the cores busy | All cores "
      "busy |\n"
      "|---|---|---|---|\n");
  for (const Network& network : networks()) {
    if (network.name.find(filter) == std::string::npos) continue;
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} |\n", network.name,
               time_over_one_thread(network, std::min(4 * machine, limits::kMaxThreads), 0),
               time_over_one_thread(network, machine, machine / 2),
               time_over_one_thread(network, machine, machine));
  }
}

int run(int argc, char** argv) {
  CLI::App app(
      "Shows how networks gain from more cores. Modelled figures ignore memory bandwidth.");
  std::vector<int> core_counts{2, 16, 32, 64};
  std::string filter;
  bool by_layer = false;
  app.add_option("--cores", core_counts, "Core counts")->delimiter(',')->check(CLI::Range(2, 128));
  app.add_option("--network", filter, "Only those whose name contains this");
  app.add_flag("--layers", by_layer, "Also list each layer's times, on standard error");
  bool crowded = false;
  app.add_flag("--crowded", crowded, "Instead, time too many threads and busy neighbours");
  CLI11_PARSE(app, argc, argv);
  const Context all;
  if (all.threads() < 2) {
    fmt::print(stderr,
               "qfuse-scaling: this machine has 1 core, expected 2 to measure a handover\n");
    return 1;
  }
  if (crowded) {
    report_crowded(filter, all.threads());
    return 0;
  }
  const double handover = measure_handover(all);
  fmt::print(
      "Handing a stage to {} threads takes {:.2f} us. Modelled figures ignore memory bandwidth.\n\n"
      "| Network | ms on one core | Cores | Gain, modelled | Gain, measured | Fewest tasks in a "
      "layer of 100 million multiply-adds |\n"
      "|---|---|---|---|---|---|\n",
      all.threads(), 1e6 * handover);
  for (const Network& network : networks()) {
    if (network.name.find(filter) != std::string::npos)
      report(network, core_counts, all.threads(), handover, by_layer);
  }
  return 0;
}

}  // namespace
}  // namespace qfuse::bench

int main(int argc, char** argv) try {
  return qfuse::bench::run(argc, argv);
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "qfuse-scaling: %s\n", error.what());
  return 1;
}
