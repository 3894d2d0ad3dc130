// Runs one layer of MobileNetV2 through the five main ops, and shows what ran and how well.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <exception>
#include <string_view>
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

int run(ContextOptions options) {
  std::string implementation;
  options.observer = [&](const Event& event) {
    if (event.kind == EventKind::kRun) implementation = event.implementation;
  };
  cli::start_trace(options.trace_file);
  const Context context(options);
  const SystemInfo system = system_info();
  fmt::print("qfuse {} on oneDNN {} ({} runtime, {}), threads: {}\n\n", version(),
             system.onednn_version, system.onednn_runtime, system.onednn_isa, context.threads());

  bool all_right = true;
  for_each_stage(context, [&](const Stage& stage) {
    const double first = microseconds(stage.run);
    std::vector<double> times(kRepeats);
    for (double& time : times) time = microseconds(stage.run);
    std::ranges::sort(times);
    const double error = stage.error();
    const bool right = error <= stage.tolerance;
    all_right = all_right && right;
    fmt::print("{} ({})\n", stage.op, stage.shape);
    fmt::print("  implementation  {}\n", implementation);
    fmt::print("  time            {:.0f} us, the median of {}; first call {:.0f} us\n",
               times[kRepeats / 2], kRepeats, first);
    fmt::print("  largest error   {:.2g} ({}) against plain loops: {}\n\n", error, stage.unit,
               right ? "ok" : "TOO LARGE");
  });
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
