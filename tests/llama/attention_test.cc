// Attention as llama.cpp lays it out, against plain loops.

#include <ggml-backend-impl.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/llama/graph.h"

namespace qfuse::test {
namespace {

constexpr std::int64_t kWidth = 64, kHeads = 6, kKeyHeads = 2, kCells = 256, kSequences = 2;
constexpr float kScale = 0.2F;

/// Tokens hold their heads side by side, and the node sees them permuted.
struct Attention : Graph {
  Attention(ggml_type cache, std::int64_t new_tokens, float cap)
      : tokens(new_tokens), soft_cap(cap) {
    const auto heads = [&](ggml_type type, std::int64_t count, std::int64_t length) {
      return ggml_permute(nodes(),
                          ggml_new_tensor_4d(nodes(), type, kWidth, count, length, kSequences), 0,
                          2, 1, 3);
    };
    node = ggml_flash_attn_ext(
        nodes(), heads(GGML_TYPE_F32, kHeads, tokens), heads(cache, kKeyHeads, kCells),
        heads(cache, kKeyHeads, kCells),
        ggml_new_tensor_4d(nodes(), GGML_TYPE_F16, kCells, tokens, 1, kSequences), kScale, 0, cap);
  }

  /// The mask is causal, with the cells of other sequences in between.
  void fill_all() {
    allocate();
    queries = fill(node->src[0]->view_src);
    keys = fill(node->src[1]->view_src);
    values = fill(node->src[2]->view_src);
    for (std::int64_t i = 0; i < kSequences * tokens * kCells; ++i) {
      const std::int64_t cell = i % kCells, token = i / kCells % tokens;
      const bool has_gaps = i / kCells / tokens == 1;
      mask.push_back(cell > 100 + token || (has_gaps && cell % 5 == 3) ? -INFINITY : 0);
    }
    set(node->src[3], mask);
  }

  /// `row` counts the sequences' tokens.
  [[nodiscard]] std::vector<double> expected(std::int64_t row, std::int64_t head) const {
    std::vector<double> output(kWidth);
    double total = 0;
    for (std::int64_t cell = 0; cell < kCells; ++cell) {
      const std::int64_t at =
          ((row / tokens * kCells + cell) * kKeyHeads + head / (kHeads / kKeyHeads)) * kWidth;
      double score = 0;
      for (std::int64_t i = 0; i < kWidth; ++i)
        score += double{kScale} * queries[(row * kHeads + head) * kWidth + i] * keys[at + i];
      if (soft_cap > 0) score = soft_cap * std::tanh(score / soft_cap);
      const double weight = std::exp(score + mask[row * kCells + cell]);
      total += weight;
      for (std::int64_t i = 0; i < kWidth; ++i) output[i] += weight * values[at + i];
    }
    for (double& value : output) value /= total;
    return output;
  }

  [[nodiscard]] double worst_error(const std::vector<float>& output) const {
    double worst = 0;
    for (std::int64_t i = 0; i < kSequences * tokens * kHeads; ++i) {
      const std::vector<double> head = expected(i / kHeads, i % kHeads);
      for (std::int64_t k = 0; k < kWidth; ++k) {
        const double error = std::abs(output.at(i * kWidth + k) - head[k]);
        worst = std::isnan(error) ? INFINITY : std::max(worst, error);
      }
    }
    return worst;
  }

  std::int64_t tokens;
  float soft_cap;
  ggml_tensor* node;
  std::vector<float> queries, keys, values, mask;
};

TEST(Attention, IsRightForEachCache) {
  for (const ggml_type cache : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_BF16, GGML_TYPE_F32}) {
    for (const std::int64_t tokens : {1, 4, 70}) {
      Attention attention(cache, tokens, tokens == 4 ? 3 : 0);
      attention.fill_all();
      for (const int threads : {1, 3}) {
        EXPECT_LT(attention.worst_error(attention.compute(attention.node, threads)), 1e-3)
            << ggml_type_name(cache) << ", " << tokens << " tokens on " << threads << " threads";
        EXPECT_TRUE(attention.ran_on_qfuse);
      }
    }
  }
}

// Older releases have no such node. The second sequence's cells lie scattered, or side by side.
#if GGML_BACKEND_API_VERSION >= 3
TEST(Attention, FollowsListsOfCellsInASharedCache) {
  for (const ggml_type cache : {GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
    for (const auto& [tokens, step] : {std::pair{1, 1}, {1, 3}, {20, 3}}) {
      Attention attention(cache, tokens, 0);
      ggml_context* nodes = attention.nodes();
      ggml_tensor* lists = ggml_new_tensor_2d(nodes, GGML_TYPE_I32, kCells, kSequences);
      const auto shared = [&] {
        return ggml_new_tensor_3d(nodes, cache, kWidth, kKeyHeads, 3 * kCells);
      };
      ggml_tensor *keys = shared(), *values = shared();
      ggml_tensor* node = ggml_flash_attn_ext_rows(
          nodes, attention.node->src[0], ggml_permute(nodes, keys, 0, 2, 1, 3),
          ggml_permute(nodes, values, 0, 2, 1, 3), attention.node->src[3], lists, kScale, 0, 0);
      attention.fill_all();

      std::vector<std::int32_t> cells(kSequences * kCells, -1);
      for (std::int32_t i = 0; i < 130; ++i) {
        cells[i] = 7 + i;
        cells[kCells + i] = step > 1 && i % 5 == 3 ? -1 : 200 + step * i;
      }
      ggml_backend_tensor_set(lists, cells.data(), 0, ggml_nbytes(lists));
      for (const auto& [to, source] : {std::pair{keys, 1}, {values, 2}}) {
        attention.fill(to);
        const auto* from = static_cast<const char*>(attention.node->src[source]->data);
        for (std::size_t i = 0; i < cells.size(); ++i) {
          if (cells[i] >= 0)
            ggml_backend_tensor_set(to, from + i * to->nb[2], cells[i] * to->nb[2], to->nb[2]);
        }
      }
      EXPECT_LT(attention.worst_error(attention.compute(node, 3)), 1e-3) << tokens << " " << step;
      EXPECT_TRUE(attention.ran_on_qfuse);
    }
  }
}
#endif

// ggml rounds the queries to the cache's type, and adds in float16.
TEST(Attention, WithSinksOrAnotherCacheStaysWithGgml) {
  Attention coarse(GGML_TYPE_Q4_0, 4, 0);
  coarse.fill_all();
  EXPECT_LT(coarse.worst_error(coarse.compute(coarse.node, 2)), 0.05);
  EXPECT_FALSE(coarse.ran_on_qfuse);

  Attention sunk(GGML_TYPE_F16, 4, 0);
  ggml_tensor* sinks = ggml_new_tensor_1d(sunk.nodes(), GGML_TYPE_F32, kHeads);
  ggml_flash_attn_ext_add_sinks(sunk.node, sinks);
  sunk.fill_all();
  Graph::set(sinks, std::vector<float>(kHeads, -100));
  EXPECT_LT(sunk.worst_error(sunk.compute(sunk.node, 2)), 0.05);
  EXPECT_FALSE(sunk.ran_on_qfuse);
}

}  // namespace
}  // namespace qfuse::test
