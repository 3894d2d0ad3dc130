// Any bytes as weights in blocks. The first few give their format and sizes, which may not fit.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  std::array<std::uint8_t, 8> head{};
  if (size <= head.size()) return 0;
  std::copy_n(data, head.size(), head.begin());
  const std::span rest(data + head.size(), size - head.size());
  // Each part has memory of exactly its size, so that the sanitizer sees a read beyond it.
  const auto part = [&](std::int64_t bytes, std::size_t start) {
    std::vector<std::uint8_t> copy(bytes);
    for (std::uint8_t& byte : copy) byte = rest[start++ % rest.size()];
    return copy;
  };
  BlockWeights weights{.format = static_cast<BlockWeights::Format>(head[0] % 4),
                       .depth = head[1] + head[2] % 4 * 256,
                       .columns = head[3] % 40,
                       .bits = head[4] % 3 == 0    ? 8
                               : head[4] % 16 == 1 ? 3
                                                   : 4,
                       .block_size = 8 << head[5] % 7};
  const bool is_gguf = weights.format != BlockWeights::Format::kMatMulNBits;
  const std::int64_t block_size = is_gguf ? 32 : weights.block_size;
  const std::int64_t blocks = (weights.depth + block_size - 1) / block_size;
  const std::int64_t block_bytes = !is_gguf           ? block_size * weights.bits / 8
                                   : head[0] % 4 == 1 ? 18
                                                      : 34;
  const std::vector codes =
      part(weights.columns * blocks * block_bytes + (head[2] == 255 ? 1 : 0), 0);
  weights.data = codes;
  const auto scale_type = static_cast<DataType>(2 + head[6] % 4);
  const auto point_type = static_cast<DataType>(head[7] % 8);
  const std::int64_t points_per_column =
      point_type == DataType::kUInt8 ? (blocks * weights.bits + 7) / 8 : blocks;
  const std::vector scales = part(weights.columns * blocks * size_of(scale_type), 1);
  const std::vector points = part(weights.columns * points_per_column * size_of(point_type), 2);
  if (!is_gguf) weights.scales = {scales.data(), scale_type, {weights.columns, blocks}};
  if (!is_gguf && head[7] % 8 < 6)
    weights.zero_points = {points.data(), point_type, {weights.columns, points_per_column}};

  try {
    const MatMul op(Context({.threads = 1, .reproducible = true}), weights);
    // One row reads the weights as they are, and many rows widen them first.
    constexpr std::int64_t kRows = 25;
    std::vector<float> input(kRows * weights.depth);
    for (std::size_t i = 0; i < input.size(); ++i)
      input[i] = static_cast<float>(rest[i % rest.size()] - 100);
    std::vector<float> all(kRows * weights.columns);
    std::vector<float> first(weights.columns);
    op.run(view(input.data(), {kRows, weights.depth}), view(all.data(), {kRows, weights.columns}));
    op.run(view(input.data(), {weights.depth}), view(first.data(), {weights.columns}));
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    test::require(std::equal(first.begin(), first.end(), all.begin(), same),
                  "a row depends on no other");
  } catch (const Error& error) {
    test::require(std::string_view(error.argument()).starts_with("weights"),
                  "a refusal names the weights");
  }
  return 0;
}
