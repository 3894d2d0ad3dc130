// What totals and a trace file add to a small call. Usage: qfuse-trace-bench

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <vector>

#include "qfuse/qfuse.h"

namespace {

using Call = std::function<void()>;

double nanoseconds_of(const Call& call) {
  constexpr int kCalls = 2000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
             .count() /
         kCalls;
}

void compare(const char* name, const std::function<Call(const qfuse::Context&)>& prepare) {
  const std::array calls{prepare(qfuse::Context({.threads = 1})),
                         prepare(qfuse::Context({.threads = 1, .keep_totals = true})),
                         prepare(qfuse::Context({.threads = 1, .trace_file = "/dev/null"}))};
  constexpr int kRounds = 101;
  std::array<std::vector<double>, 3> times;
  for (int round = 0; round < kRounds; ++round) {
    const double plain = times[0].emplace_back(nanoseconds_of(calls[0]));
    for (const int mode : {1, 2}) times.at(mode).push_back(nanoseconds_of(calls.at(mode)) - plain);
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  fmt::print("{}: {:.0f} ns; totals add {:.0f} ns; a trace to /dev/null adds {:.0f} ns\n", name,
             times[0][kRounds / 2], times[1][kRounds / 2], times[2][kRounds / 2]);
}

}  // namespace

int main() try {
  using namespace qfuse;
  const std::array<std::int8_t, 256> weights{1};
  const std::array<std::uint8_t, 16> codes{};
  std::array<float, 16> reals{};
  const ConstTensorView input = view(codes.data(), {1, 16});
  const TensorView output = view(reals.data(), {1, 16});
  compare("A named matmul through the cache", [&](const Context& context) -> Call {
    const MatMul op(context, view(weights.data(), {16, 16}),
                    {.name = "encoder/layer.11/attention/query"});
    return [&, op] { op.run(input, output); };
  });
  compare("Dequantize", [&](const Context& context) -> Call {
    return [&, context] { dequantize(context, input, output); };
  });
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
