// Matrix products through ggml's public interface, against plain loops on what ggml dequantizes.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cmath>
#include <cstring>
#include <thread>

#include "tests/llama/graph.h"

namespace qfuse::test {
namespace {

constexpr std::int64_t kDepth = 512, kColumns = 83;

/// Each block has a largest value of 127 / 64, and the rest are multiples of 1 / 64. So any
/// quantization in blocks of 32 keeps them, and the tolerance need only allow for float32.
std::vector<float> whole_codes(Graph& graph, const ggml_tensor* tensor) {
  std::vector<float> values = graph.random_values(tensor);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = (i % 32 == 7 ? 127 : std::clamp(std::round(50 * values[i]), -127.F, 127.F)) / 64;
  return values;
}

/// `row_of` gives the input's row for each of the output.
template <typename RowOf = std::identity>
testing::AssertionResult is_product(const std::vector<float>& output,
                                    const std::vector<float>& weights,
                                    const std::vector<float>& input, RowOf row_of = {}) {
  if (output.empty()) return testing::AssertionFailure() << "the graph failed";
  for (std::int64_t i = 0; i < std::ssize(output); ++i) {
    double sum = 0;
    for (std::int64_t k = 0; k < kDepth; ++k)
      sum += double{weights[i % kColumns * kDepth + k]} * input[row_of(i / kColumns) * kDepth + k];
    if (!(std::abs(output[i] - sum) < 1e-3))
      return testing::AssertionFailure()
             << "element " << i << " is " << output[i] << ", not " << sum;
  }
  return testing::AssertionSuccess();
}

struct Layer : Graph {
  Layer(ggml_type type, std::int64_t rows)
      : matrix(ggml_new_tensor_2d(weights(), type, kDepth, kColumns)),
        input(ggml_new_tensor_2d(nodes(), GGML_TYPE_F32, kDepth, rows)),
        product(ggml_mul_mat(nodes(), matrix, input)) {}

  ggml_tensor *matrix, *input, *product;
};

void expect_right_products(ggml_type type, std::int64_t rows) {
  Layer layer(type, rows);
  layer.allocate();
  EXPECT_TRUE(ggml_backend_dev_supports_op(cpu_device(), layer.product));
  const auto input = Graph::set(layer.input, whole_codes(layer, layer.input));
  // New weights replace the packed ones.
  for (const int threads : {1, 3}) {
    const auto weights = layer.fill(layer.matrix);
    EXPECT_TRUE(is_product(layer.compute(layer.product, threads), weights, input))
        << ggml_type_name(type) << ", " << rows << " rows on " << threads << " threads";
    EXPECT_TRUE(layer.ran_on_qfuse);
  }
}

TEST(Products, AreRightForEachType) {
  for (const ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q8_0, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K,
                               GGML_TYPE_Q5_K, GGML_TYPE_Q5_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_1,
                               GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4}) {
    for (const std::int64_t rows : {1, 5, 70}) expect_right_products(type, rows);
  }
}

TEST(Products, OfSeveralGraphsRunAtOnce) {
  const auto repeat = [] {
    for (int round = 0; round < 5; ++round) expect_right_products(GGML_TYPE_Q4_0, 70);
  };
  const std::jthread other(repeat);
  repeat();
}

TEST(Products, TakeAPermutedBatch) {
  Graph graph;
  ggml_tensor* matrix = ggml_new_tensor_2d(graph.weights(), GGML_TYPE_Q4_K, kDepth, kColumns);
  ggml_tensor* input = ggml_new_tensor_4d(graph.nodes(), GGML_TYPE_F32, kDepth, 3, 5, 2);
  ggml_tensor* dense = ggml_mul_mat(graph.nodes(), matrix, input);
  ggml_tensor* permuted =
      ggml_mul_mat(graph.nodes(), matrix, ggml_permute(graph.nodes(), input, 0, 2, 1, 3));
  graph.allocate();
  const auto weights = graph.fill(matrix);
  const auto rows = Graph::set(input, whole_codes(graph, input));
  EXPECT_TRUE(is_product(graph.compute(dense, 2), weights, rows));
  EXPECT_TRUE(is_product(graph.compute(permuted, 2), weights, rows, [](std::int64_t row) {
    return row / 15 * 15 + row % 5 * 3 + row % 15 / 5;
  }));
}

TEST(Products, KeepANanWithinItsRow) {
  Layer layer(GGML_TYPE_Q4_0, 2);
  layer.allocate();
  const auto weights = layer.fill(layer.matrix);
  std::vector<float> input = whole_codes(layer, layer.input);
  input[kDepth + 3] = NAN;
  ggml_backend_tensor_set(layer.input, input.data(), 0, ggml_nbytes(layer.input));
  std::vector<float> output = layer.compute(layer.product, 2);
  ASSERT_EQ(std::ssize(output), 2 * kColumns);
  output.resize(kColumns);
  EXPECT_TRUE(is_product(output, weights, input));
}

TEST(Weights, WithAScaleThatIsNotFiniteStayWithGgml) {
  Layer layer(GGML_TYPE_Q8_0, 1);
  layer.allocate();
  Stored stored(GGML_TYPE_Q8_0, kDepth, layer.random_values(layer.matrix));
  stored.bytes[stored.bytes.size() - 33] = 0x7E;
  ggml_backend_tensor_set(layer.matrix, stored.bytes.data(), 0, stored.bytes.size());
  const auto input = Graph::set(layer.input, whole_codes(layer, layer.input));
  std::vector<float> output = layer.compute(layer.product, 2);
  EXPECT_FALSE(layer.ran_on_qfuse);
  ASSERT_TRUE(std::isnan(output.at(kColumns - 1)));
  output.pop_back();
  EXPECT_TRUE(is_product(output, stored.values, input));
}

TEST(Weights, FromAMappedFileAlsoServeOtherOps) {
  Layer layer(GGML_TYPE_Q6_K, 1);
  ggml_tensor* index = ggml_new_tensor_1d(layer.nodes(), GGML_TYPE_I32, 1);
  ggml_tensor* row = ggml_get_rows(layer.nodes(), layer.matrix, index);
  layer.allocate();
  const Stored stored(GGML_TYPE_Q6_K, kDepth, layer.random_values(layer.matrix));
  const std::size_t bytes = stored.bytes.size();
  ggml_backend_tensor_set(layer.matrix, stored.bytes.data(), 0, bytes);
  EXPECT_FALSE(ggml_backend_dev_supports_op(cpu_device(), row));

  constexpr std::size_t kOffset = 4064;
  auto* file = static_cast<char*>(
      mmap(nullptr, kOffset + bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::memcpy(file + kOffset, stored.bytes.data(), bytes);
  ggml_backend_tensor_set(layer.matrix, file + kOffset, 0, bytes);
  EXPECT_EQ(std::memcmp(file + kOffset, stored.bytes.data(), bytes), 0);
  munmap(file, kOffset + bytes);

  ASSERT_TRUE(ggml_backend_dev_supports_op(cpu_device(), row));
  const std::int32_t last = kColumns - 1;
  ggml_backend_tensor_set(index, &last, 0, sizeof last);
  EXPECT_EQ(layer.compute(row, 1), std::vector(stored.values.end() - kDepth, stored.values.end()));
  const auto input = Graph::set(layer.input, whole_codes(layer, layer.input));
  EXPECT_TRUE(is_product(layer.compute(layer.product, 1), stored.values, input));
  EXPECT_TRUE(layer.ran_on_qfuse);
}

// Reading a page that is not resident is a fault.
bool is_resident(const void* address) {
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_THREAD, &before);
  (void)*static_cast<const volatile char*>(address);
  getrusage(RUSAGE_THREAD, &after);
  return after.ru_minflt == before.ru_minflt;
}

TEST(Weights, ThatAreTiedToTheEmbeddingsAreResidentOnce) {
  Layer head(GGML_TYPE_Q6_K, 1);
  const Stored stored(GGML_TYPE_Q6_K, kDepth, head.random_values(head.matrix));
  const std::size_t bytes = stored.bytes.size();
  void* file = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const ggml_backend_buffer_ptr mapped(ggml_backend_cpu_buffer_from_ptr(file, bytes));
  ggml_tensor* table = ggml_new_tensor_2d(head.nodes(), GGML_TYPE_Q6_K, kDepth, kColumns);
  ggml_backend_tensor_alloc(mapped.get(), table, file);
  ggml_tensor* tokens = ggml_new_tensor_1d(head.nodes(), GGML_TYPE_I32, 19);
  ggml_tensor* rows = ggml_get_rows(head.nodes(), table, tokens);
  head.allocate();
  std::vector<float> expected;
  for (std::int32_t i = 0; i < tokens->ne[0]; ++i) {
    const std::int32_t token = i * 7 % kColumns;
    ggml_backend_tensor_set(tokens, &token, i * sizeof token, sizeof token);
    expected.insert(expected.end(), stored.values.begin() + token * kDepth,
                    stored.values.begin() + (token + 1) * kDepth);
  }
  std::memcpy(file, stored.bytes.data(), bytes);
  ggml_backend_tensor_set(head.matrix, file, 0, bytes);
  EXPECT_EQ(head.compute(rows, 2), expected);
  EXPECT_FALSE(is_resident(file));

  // Private memory that comes to lie at that address must keep its contents.
  ASSERT_EQ(
      mmap(file, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
      file);
  std::memcpy(file, stored.bytes.data(), bytes);
  EXPECT_EQ(head.compute(rows, 2), expected);
  EXPECT_TRUE(is_resident(file));
  munmap(file, bytes);
}

// llama.cpp asks like this, with an empty buffer, before it places a weight.
TEST(Weights, OfExpertsAndOtherTypesAreDeclined) {
  const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(plugin_buffer_type(), 0));
  const auto is_taken = [&](ggml_type type, std::int64_t experts) {
    const Graph graph;
    ggml_tensor* matrix = ggml_new_tensor_3d(graph.weights(), type, kDepth, kColumns, experts);
    matrix->buffer = empty.get();
    ggml_tensor* input = ggml_new_tensor_3d(graph.nodes(), GGML_TYPE_F32, kDepth, 1, 8);
    ggml_tensor* chosen = ggml_new_tensor_2d(graph.nodes(), GGML_TYPE_I32, 2, 8);
    return ggml_backend_dev_supports_op(
        cpu_device(), experts == 1 ? ggml_mul_mat(graph.nodes(), matrix, input)
                                   : ggml_mul_mat_id(graph.nodes(), matrix, input, chosen));
  };
  EXPECT_TRUE(is_taken(GGML_TYPE_Q4_K, 1));
  EXPECT_FALSE(is_taken(GGML_TYPE_Q4_K, 4));
  EXPECT_FALSE(is_taken(GGML_TYPE_Q3_K, 1));
  EXPECT_FALSE(is_taken(GGML_TYPE_F16, 1));
}

// test_llama runs this one alone, with a plug-in that was built for another release.
TEST(ForeignPlugin, LeavesGgmlWorking) {
  ASSERT_EQ(plugin_buffer_type(), nullptr);
  Graph graph;
  ggml_tensor* matrix = ggml_new_tensor_2d(graph.nodes(), GGML_TYPE_Q8_0, kDepth, kColumns);
  ggml_tensor* input = ggml_new_tensor_2d(graph.nodes(), GGML_TYPE_F32, kDepth, 3);
  ggml_tensor* product = ggml_mul_mat(graph.nodes(), matrix, input);
  graph.allocate();
  const auto weights = graph.fill(matrix);
  const auto rows = Graph::set(input, whole_codes(graph, input));
  EXPECT_TRUE(is_product(graph.compute(product, 2), weights, rows));
}

}  // namespace
}  // namespace qfuse::test
