// Compiled with the released headers, whose structs are shorter than the library's. Each lies
// against poison, which the library must neither read nor write.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <new>

#include "qfuse/c_api.h"
#include "qfuse/qfuse.h"

namespace {

template <typename T>
struct BeforePoison {
  BeforePoison() { poison.fill(0xFF); }
  [[nodiscard]] bool intact() const {
    return std::ranges::count(poison, 0xFF) == std::ssize(poison);
  }

  T value{};
  std::array<std::uint8_t, 256> poison{};
};

TEST(ReleasedStructs, OfCxx) {
  BeforePoison<qfuse::ContextOptions> options;
  int runs = 0;
  options.value = {
      .threads = 3,
      .cache_capacity = 5,
      .cache_bytes = 70'000,
      .route = qfuse::Route::kHighway,
      .observer = [&](const qfuse::Event& event) { runs += event.kind == qfuse::EventKind::kRun; }};
  const qfuse::Context context(options.value);
  const std::uint8_t input = 7;
  const std::int8_t weight = -6;
  std::int32_t sum = 0;
  const qfuse::MatMul op(context, qfuse::view(&weight, {1, 1}));
  for (int i = 0; i < 3; ++i) op.run(qfuse::view(&input, {1}), qfuse::view(&sum, {1}));
  EXPECT_EQ(sum, -42);
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(context.threads(), 3);

  BeforePoison<qfuse::CacheStats> stats;
  new (&stats.value) qfuse::CacheStats(context.cache_stats());
  EXPECT_TRUE(stats.intact());
  EXPECT_EQ(stats.value.hits, 2U);
  EXPECT_EQ(stats.value.capacity, 5U);
  EXPECT_EQ(stats.value.byte_capacity, 70'000U);
  EXPECT_EQ(stats.value.packs, 1U);
  EXPECT_THROW(qfuse::Context({.threads = -1}), qfuse::Error);
}

TEST(ReleasedStructs, OfMatMul) {
  BeforePoison<qfuse::MatMulOptions> options;
  const std::int32_t bias = 100;
  options.value = {.bias = qfuse::view(&bias, {1}), .transpose_weights = true};
  const qfuse::Context context;
  const std::array<std::int8_t, 2> codes{3, -4};
  const qfuse::ConstTensorView row = qfuse::view(codes.data(), {1, 2});
  std::array<std::int32_t, 2> sums{};
  const qfuse::TensorView first = qfuse::view(sums.data(), {1, 1});
  qfuse::MatMul(context, row, options.value).run(row, first);
  qfuse::matmul(context, row, row, qfuse::view(&sums[1], {1, 1}), options.value);
  EXPECT_EQ(sums, (std::array{125, 125}));
  EXPECT_EQ(qfuse::matmul_output_shape(row.shape, row.shape, options.value), first.shape);
  EXPECT_GT(
      qfuse::matmul_workspace_bytes(context, row.spec(), row.spec(), first.spec(), options.value),
      0U);
}

TEST(ReleasedStructs, OfPooling) {
  // Today's struct has a field where this one has padding.
  qfuse::PoolOptions options{.window = {1, 2}, .strides = {1, 2}};
  auto* bytes = reinterpret_cast<std::uint8_t*>(&options);
  std::fill(bytes + offsetof(qfuse::PoolOptions, count_padding) + 1, bytes + sizeof(options), 1);
  const std::array<std::uint8_t, 3> codes{2, 8, 100};
  const qfuse::ConstTensorView image = qfuse::view(codes.data(), {1, 1, 3, 1});
  std::array<std::uint8_t, 2> results{};
  EXPECT_EQ(qfuse::pool_output_shape(image.shape, options), (qfuse::Shape{1, 1, 1, 1}));
  qfuse::max_pool(qfuse::Context(), image, qfuse::view(results.data(), {1, 1, 1, 1}), options);
  qfuse::average_pool(qfuse::Context(), image, qfuse::view(&results[1], {1, 1, 1, 1}), options);
  EXPECT_EQ(results, (std::array<std::uint8_t, 2>{8, 5}));
}

TEST(ReleasedStructs, OfC) {
  BeforePoison<qfuse_context_options> options;
  options.value.struct_size = sizeof(options.value);
  options.value.cache_capacity = 5;
  qfuse_context* context = nullptr;
  ASSERT_EQ(qfuse_context_create(&options.value, &context, nullptr), QFUSE_OK);
  BeforePoison<qfuse_cache_stats> stats;
  stats.value.struct_size = sizeof(stats.value);
  EXPECT_EQ(qfuse_context_cache_stats(context, &stats.value, nullptr), QFUSE_OK);
  EXPECT_EQ(stats.value.capacity, 5U);
  EXPECT_TRUE(stats.intact());
  qfuse_context_destroy(context);
}

}  // namespace
