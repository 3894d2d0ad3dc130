// Runs one layer of MobileNetV2 through the five main ops, and shows what ran and how well.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <exception>
#include <string_view>
#include <utility>
#include <vector>

#include "qfuse/info.h"
#include "tools/cli/commands.h"
#include "tools/cli/trace_file.h"
#include "tools/demo/pipeline.h"

namespace qfuse::demo {
namespace {

constexpr int kRepeats = 51;
constexpr const char* kUsage = "usage: qfuse-demo [--threads N] [--trace FILE]";

ContextOptions parse(const std::vector<std::string_view>& arguments) {
  ContextOptions options;
  for (std::size_t i = 0; i < arguments.size(); i += 2) {
    if (i + 1 == arguments.size()) throw std::runtime_error(kUsage);
    const std::string value(arguments[i + 1]);
    if (arguments[i] == "--trace") {
      options.trace_file = value;
      continue;
    }
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, options.threads);
    if (arguments[i] != "--threads" || error != std::errc() || stop != end) {
      throw std::runtime_error(kUsage);
    }
  }
  return options;
}

double microseconds(const std::function<void()>& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

void print_cache(const Context& context) {
  const CacheStats stats = context.cache_stats();
  fmt::print("Cache: {} hits, {} misses, {} evictions; {:.2f} ms building; {} entries, {} KiB\n",
             stats.hits, stats.misses, stats.evictions, stats.build_seconds * 1e3, stats.entries,
             stats.bytes / 1024);
  fmt::print("Weights: {} packs, {} repacks\n", stats.packs, stats.repacks);
}

/// A stage that has been run, timed and checked.
struct Outcome {
  std::string op;
  std::string shape;
  std::string implementation;
  std::string post_ops;
  bool has_weights = false;
  double first_us = 0;
  double median_us = 0;
  double error = 0;
  const char* unit = "";
  bool right = false;
};

/// A context that notes what ran last.
struct Observed {
  explicit Observed(ContextOptions options) : context(observing(std::move(options))) {}

  ContextOptions observing(ContextOptions options) {
    options.observer = [this](const Event& event) {
      if (event.kind == EventKind::kPack) last.has_weights = true;
      if (event.kind != EventKind::kRun) return;
      last.implementation = event.implementation;
      last.post_ops = event.post_ops;
    };
    return options;
  }

  std::vector<Outcome> run_pipeline() {
    std::vector<Outcome> outcomes;
    for_each_stage(context, [&](const Stage& stage) {
      last = {.op = stage.op,
              .shape = stage.shape,
              .implementation = "",
              .post_ops = "",
              .unit = stage.unit};
      last.first_us = microseconds(stage.run);
      std::vector<double> times(kRepeats);
      for (double& time : times) time = microseconds(stage.run);
      std::ranges::sort(times);
      last.median_us = times[kRepeats / 2];
      last.error = stage.error();
      last.right = last.error <= stage.tolerance;
      outcomes.push_back(last);
    });
    return outcomes;
  }

  Outcome last;
  const Context context;
};

void print(const char* label, const Outcome& outcome) {
  fmt::print("  {:<15} {}\n", label, outcome.implementation);
  if (!outcome.post_ops.empty()) fmt::print("  post-ops        {}\n", outcome.post_ops);
  fmt::print("  time            {:.0f} us, the median of {}; first call {:.0f} us\n",
             outcome.median_us, kRepeats, outcome.first_us);
  fmt::print("  largest error   {:.2g} ({}) against plain loops: {}\n", outcome.error, outcome.unit,
             outcome.right ? "ok" : "TOO LARGE");
}

int run(const ContextOptions& options) {
  cli::start_trace(options.trace_file);
  Observed by_default(options);
  const Context& context = by_default.context;
  const SystemInfo system = system_info();
  fmt::print("qfuse {} on oneDNN {} ({} runtime, {}), threads: {}\n\n", version(),
             system.onednn_version, system.onednn_runtime, system.onednn_isa, context.threads());

  const std::vector<Outcome> outcomes = by_default.run_pipeline();
  const std::vector<Outcome> on_onednn =
      Observed({.threads = options.threads, .route = Route::kOneDnn}).run_pipeline();
  bool all_right = true;
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    fmt::print("{} ({})\n", outcomes[i].op, outcomes[i].shape);
    print("implementation", outcomes[i]);
    if (outcomes[i].has_weights && on_onednn[i].implementation != outcomes[i].implementation) {
      fmt::print("  On oneDNN's fused primitive, with Route::kOneDnn:\n");
      print("primitive", on_onednn[i]);
    }
    fmt::print("\n");
    all_right = all_right && outcomes[i].right && on_onednn[i].right;
  }
  print_cache(context);
  cli::finish_trace(options.trace_file, context);
  if (!options.trace_file.empty()) {
    fmt::print("\nSee the trace with: build/bin/qfuse profile {}\n", options.trace_file);
  }
  return all_right ? cli::kSuccess : cli::kCheckFailed;
}

}  // namespace
}  // namespace qfuse::demo

int main(int argc, char** argv) try {
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  if (std::ranges::count(arguments, "--help") > 0) {
    std::puts(qfuse::demo::kUsage);
    return qfuse::cli::kSuccess;
  }
  return qfuse::demo::run(qfuse::demo::parse(arguments));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return qfuse::cli::kBadUsage;
}
