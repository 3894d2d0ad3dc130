#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <string>

#include "tests/c_api/fixtures.h"

namespace qfuse::test {
namespace {

TEST(CWarmStart, SavesLoadsWarmsAndCounts) {
  const std::string path = testing::TempDir() + "qfuse-c-weights-" + std::to_string(getpid());
  const std::string warmup = path + ".warmup";
  std::array<std::int8_t, 2> weights{127, -128};
  std::array<std::uint8_t, 2> input{255, 1};
  std::int32_t output = 0;
  const auto matrix = [](void* data, qfuse_data_type type, const std::int64_t* shape) {
    qfuse_tensor result{};
    result.data = data;
    result.type = type;
    result.rank = 2;
    result.dims = shape;
    result.quantization.scale = 1;
    return result;
  };
  const std::array<std::int64_t, 4> sizes{1, 2, 1, 1};
  const qfuse_tensor from = matrix(input.data(), QFUSE_UINT8, sizes.data());
  const qfuse_tensor given = matrix(weights.data(), QFUSE_INT8, &sizes[1]);
  const qfuse_tensor to = matrix(&output, QFUSE_INT32, &sizes[2]);
  {
    const OwnedContext context;
    auto options = sized<qfuse_matmul_options>();
    options.name = "head";
    OwnedMatMul op;
    EXPECT_OK(qfuse_matmul_create, context, &given, &options, &op.handle);
    EXPECT_OK(qfuse_matmul_run, op, &from, &to, nullptr);
    EXPECT_OK(qfuse_context_save_weights, context, path.c_str(), "model");
    std::ofstream file(warmup);
    const auto write = [](void* user, const qfuse_cache_entry* entry) {
      *static_cast<std::ofstream*>(user) << "qfuse-warmup 1\n" << entry->key << "\nend\n";
    };
    EXPECT_OK(qfuse_context_cache_entries, context, write, &file);
  }

  auto options = sized<qfuse_context_options>();
  options.warmup_file = warmup.c_str();
  options.weight_file = path.c_str();
  options.keep_totals = 1;
  const OwnedContext context(&options);
  Owner<qfuse_weight_file, qfuse_weight_file_destroy> file;
  EXPECT_EQ(qfuse_weight_file_open(path.c_str(), nullptr, &file.handle, nullptr),
            QFUSE_INVALID_ARGUMENT);
  EXPECT_EQ(qfuse_weight_file_open(nullptr, nullptr, &file.handle, nullptr),
            QFUSE_INVALID_ARGUMENT);
  EXPECT_EQ(qfuse_weight_file_open_buffer("short", 5, nullptr, &file.handle, nullptr),
            QFUSE_INVALID_ARGUMENT);
  EXPECT_OK(qfuse_weight_file_open, path.c_str(), "model", &file.handle);
  std::string seen;
  const auto list = [](void* user, const char* name, qfuse_op_kind) {
    *static_cast<std::string*>(user) += name;
  };
  EXPECT_OK(qfuse_weight_file_ops, file, list, &seen);
  OwnedConvolution wrong;
  EXPECT_EQ(qfuse_weight_file_convolution(file, context, "head", &wrong.handle, nullptr),
            QFUSE_INVALID_ARGUMENT);
  OwnedMatMul by_name;
  OwnedMatMul by_weights;
  EXPECT_OK(qfuse_weight_file_matmul, file, context, "head", &by_name.handle);
  EXPECT_OK(qfuse_matmul_create, context, &given, nullptr, &by_weights.handle);
  file.reset();
  qfuse_set_layer_name("head");
  for (const qfuse_matmul* op : {by_name.handle, by_weights.handle}) {
    output = 0;
    EXPECT_OK(qfuse_matmul_run, op, &from, &to, nullptr);
    EXPECT_EQ(output, 255 * 127 - 128);
  }
  qfuse_set_layer_name(nullptr);

  const qfuse_cache_stats stats = context.stats();
  EXPECT_EQ(stats.misses + stats.packs, 0U) << stats.warmup_report << stats.weight_file_report;
  EXPECT_EQ(stats.warmed, 1U);
  EXPECT_EQ(stats.loads, 2U);
  const auto add_runs = [](void* user, const qfuse_event_total* total) {
    if (total->kind == QFUSE_EVENT_RUN)
      *static_cast<std::string*>(user) += total->layer + std::to_string(total->count);
  };
  EXPECT_OK(qfuse_context_totals, context, add_runs, &seen);
  EXPECT_EQ(seen, "headhead2");
  EXPECT_OK(qfuse_context_write_totals, context, warmup.c_str());
  EXPECT_EQ(std::ifstream(warmup).get(), '{');
  for (const std::string& each : {path, warmup}) std::filesystem::remove(each);
}

}  // namespace
}  // namespace qfuse::test
