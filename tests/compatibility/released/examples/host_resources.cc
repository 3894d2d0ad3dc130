// A planned matmul that runs on the host's threads and in the host's memory.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <thread>
#include <vector>

#include "qfuse/qfuse.h"

namespace {

// Stands in for an engine's thread pool.
void parallel_for(int count, void (*task)(void*, int), void* data) {
  std::vector<std::jthread> helpers;
  for (int index = 1; index < count; ++index) helpers.emplace_back(task, data, index);
  task(data, 0);
}

}  // namespace

int main() try {
  constexpr std::int64_t kSide = 256;
  const std::vector<std::int8_t> weights(kSide * kSide, -128);
  const std::vector<std::uint8_t> codes(kSide * kSide, 255);
  std::vector<std::int32_t> sums(kSide * kSide);
  const auto input = qfuse::view(codes.data(), {kSide, kSide});
  const auto output = qfuse::view(sums.data(), {kSide, kSide});

  // When the model loads.
  const qfuse::Context context(
      {.threads = 2, .threading = qfuse::Threading::kHostCallback, .parallel_for = parallel_for});
  const qfuse::MatMul op(context, qfuse::view(weights.data(), {kSide, kSide}));
  const qfuse::Plan plan = op.plan(input.spec(), output.spec());
  std::vector<std::byte> workspace(plan.workspace_bytes());

  // On each inference.
  plan.run(input, output, {.workspace = workspace});

  std::cout << plan.implementation() << " with " << workspace.size() << " bytes of workspace\n";
  return std::ranges::count(sums, 255 * -128 * kSide) == kSide * kSide ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
