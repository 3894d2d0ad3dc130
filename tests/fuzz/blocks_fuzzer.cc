// Any bytes as weights in blocks. The first few give their format and sizes, which may not fit.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/fuzz/fuzz.h"
#include "tests/product/gguf_reference.h"

namespace {

// An input with a single 1 reads one weight of each column back.
void require_weights_at(const qfuse::MatMul& op, const qfuse::BlockWeights& weights,
                        std::int64_t k) {
  using namespace qfuse;
  std::vector<std::int8_t> input(weights.depth);
  input[k] = 1;
  std::vector<float> output(weights.columns);
  op.run(view(input.data(), {weights.depth}), view(output.data(), {weights.columns}));
  const test::GgufLayout& layout = test::layout_of(weights.format);
  for (std::int64_t column = 0; column < weights.columns; ++column) {
    const auto block = weights.data.subspan(column * std::ssize(weights.data) / weights.columns +
                                            k / layout.size * layout.bytes);
    const test::Scaled w =
        test::gguf_weight(weights.format, block, static_cast<int>(k % layout.size));
    const double weight = w.steps * w.scale + w.offset;
    test::require(std::abs(weight) >= 0x1p128 ? std::isinf(output[column])
                                              : output[column] == static_cast<float>(weight),
                  "a weight is what its type defines");
  }
}

}  // namespace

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
  // The last format does not exist.
  const std::size_t format = head[0] % (test::kGgufLayouts.size() + 2);
  BlockWeights weights{.format = static_cast<BlockWeights::Format>(format),
                       .depth = head[1] + head[2] % 4 * 256,
                       .columns = head[3] % 80,
                       .bits = head[4] % 3 == 0    ? 8
                               : head[4] % 16 == 1 ? 3
                                                   : 4,
                       .block_size = 8 << head[5] % 7};
  const bool is_gguf = format > 0 && format <= test::kGgufLayouts.size();
  const std::int64_t block_size =
      is_gguf ? test::layout_of(weights.format).size : weights.block_size;
  const std::int64_t blocks = (weights.depth + block_size - 1) / block_size;
  const std::int64_t block_bytes =
      is_gguf ? test::layout_of(weights.format).bytes : block_size * weights.bits / 8;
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
    const MatMul op(Context({.threads = 1, .reproducible = head[5] < 128}), weights);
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
    if (is_gguf) require_weights_at(op, weights, (head[6] << 8 | head[7]) % weights.depth);
  } catch (const Error& error) {
    test::require(std::string_view(error.argument()).starts_with("weights"),
                  "a refusal names the weights");
  }
  return 0;
}
