#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/info.h"
#include "tools/bench/cases.h"
#include "tools/bench/contender.h"
#include "tools/bench/server.h"

namespace qfuse::bench {
namespace {

constexpr std::string_view kShapeFlag = "--shape=";

void print_help() {
  fmt::print(R"(usage: qfuse-bench [--shape=OP/SHAPE]... [Google Benchmark's flags]

Benchmarks are named OP/SHAPE/VARIANT/tTHREADS, as in
  qfuse-bench --benchmark_filter=matmul/128x768x768/qfuse/t1

--shape runs the given shapes instead of the standard ones:
{}
  -zp gives the input a zero point, -lin drops the ReLU and gives the output a zero point, and
  -res adds a residual. Clip has bounds along the last axis unless its shape says otherwise.
  A SIZE, KERNEL or STRIDE may be a height and a width, as in 7by1. -valid drops the padding.
  one_call is the matmul whose weights come with the call. -broadcast gives add's second operand
  one channel. Concat joins PIECES tensors of its shape, and requantizes them unless -copy is given.

Variants:
  qfuse          the default configuration, on full-range weights
  route_onednn   Route::kOneDnn
  route_highway  Route::kHighway
  saturating     allow_saturation
  reproducible   ContextOptions::reproducible
  onednn         a hand-held oneDNN primitive, which saturates without VNNI
  *_7bit         the same on weights of -63 to 63
  *_bell         the same on bell-shaped weights, like trained ones
  neighbour      for an awkward shape, the usual one that it is held against
  multiplier1    the depthwise convolution with multiplier 1 and the same output
  first_call     packing, building and one run, from empty caches
  many_shapes    after 12 other shapes; packed_ratio is the op's memory per int8 weight
  memcpy         a copy of the op's largest tensor
  plan           a held plan; for the op 'cache', t2 is two callers on one key

)",
             spellings());
  benchmark::PrintDefaultHelp();
}

/// Runs benchmarks, and keeps the last contender, since each is asked for several times in a row.
class Runner {
 public:
  void add(const Case& c, const std::string& variant, int threads) {
    const std::string name = fmt::format("{}/{}/t{}", c.name, variant, threads);
    const auto run = [=, this](benchmark::State& state) {
      try {
        if (name != name_) {
          name_.clear();
          contender_ = make_contender(c, variant, threads);
          contender_.run();
          name_ = name;
        }
        measure(state);
      } catch (const std::exception& error) {
        state.SkipWithError(error.what());
        failed_ = true;
      }
    };
    benchmark::RegisterBenchmark(name.c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
  }

  [[nodiscard]] bool failed() const { return failed_; }

 private:
  void measure(benchmark::State& state) const {
    const RivalThread rival(contender_);
    contender_.with_threads([&] {
      for ([[maybe_unused]] auto iteration : state) contender_.run();
    });
    constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
    if (contender_.multiply_adds > 0) {
      state.counters["multiply_adds"] = {contender_.multiply_adds, kRate};
    }
    if (contender_.bytes > 0) state.counters["bytes_per_second"] = {contender_.bytes, kRate};
    if (contender_.packed_ratio > 0) state.counters["packed_ratio"] = contender_.packed_ratio;
    state.SetLabel(contender_.implementation);
  }

  std::string name_;
  Contender contender_;
  bool failed_ = false;
};

int run(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, print_help);
  std::vector<std::string> names;
  for (const std::string_view argument : std::span(argv + 1, argv + argc)) {
    if (argument == "--serve") {
      serve();
      return 0;
    }
    if (!argument.starts_with(kShapeFlag)) {
      fmt::print(stderr, "qfuse-bench: there is no option '{}' (see --help)\n", argument);
      return 2;
    }
    names.emplace_back(argument.substr(kShapeFlag.size()));
  }

  Runner runner;
  for (const std::string& name : names.empty() ? standard_cases() : names) {
    const Case c = parse_case(name);
    for (const int threads : {1, 2}) {
      for (const std::string& variant : variants_of(c)) runner.add(c, variant, threads);
    }
  }
  const SystemInfo system = system_info();
  benchmark::AddCustomContext("qfuse", version());
  benchmark::AddCustomContext("onednn", fmt::format("{}, {}, {}", system.onednn_version,
                                                    system.onednn_runtime, system.onednn_isa));
  benchmark::AddCustomContext("highway_target", system.highway_target);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  if (matched == 0) return 2;
  return runner.failed() ? 1 : 0;
}

}  // namespace
}  // namespace qfuse::bench

int main(int argc, char** argv) {
  try {
    return qfuse::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "qfuse-bench: %s\n", error.what());
    return 2;
  }
}
