// The choice of a kernel, also for CPUs that are not here, and what oneDNN's names mean. These are
// internal, so this program links the library's objects.

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "lib/onednn/kernel_names.h"
#include "primitives/product/drivers/onednn/block_weights.h"
#include "primitives/product/kernel_table.h"
#include "qfuse/info.h"

namespace qfuse::detail {
namespace {

constexpr Cpu kAvx2{.is_x86 = true, .vector_bytes = 32};
constexpr Cpu kSkylake{.is_x86 = true, .vector_bytes = 64};
constexpr Cpu kArm{.is_x86 = false};
constexpr Cpu kAvxVnni{true, 32, DotProducts::kAvxVnni, true};
constexpr Cpu kAvx512Vnni{true, 64, DotProducts::kAvx512Vnni, true};
constexpr Cpu kAmx{true, 64, DotProducts::kAmx, true};

Problem matmul(std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  return {{.x = {.input = rows, .output = rows},
           .channels = depth,
           .out_channels = columns,
           .kind = ProductKind::kMatMul},
          {},
          {},
          {},
          {}};
}

Problem convolution(std::int64_t window, std::int64_t channels, std::int64_t outputs,
                    std::int64_t groups = 1) {
  const AxisGeometry axis{.input = 27 + window, .window = window, .output = 28};
  return {{.y = axis, .x = axis, .channels = channels, .out_channels = outputs, .groups = groups},
          {},
          {},
          {},
          {}};
}

template <typename T, typename Part>
Problem with(Problem problem, T Part::* field, std::type_identity_t<T> value) {
  problem.*field = value;
  return problem;
}

Problem safe(const Problem& problem) { return with(problem, &Problem::safe_pairs, true); }
Problem one_call(const Problem& problem) {
  return with(problem, &Problem::kind, ProductKind::kOneCallMatMul);
}

std::string_view choice(const Problem& problem, const Cpu& cpu, std::string_view tuned = {}) {
  const std::optional<int> row = choose_row(problem, cpu, tuned);
  return row ? kernel_row(*row).name : "none";
}

TEST(Choice, IsPinnedForEachKindOfCpu) {
  struct Row {
    Problem problem;
    std::string_view avx2, skylake, arm, vnni, amx;
    /// If it differs from that for AVX-512 VNNI.
    std::string_view avx_vnni{};
  };
  constexpr std::string_view kMatMul = "onednn-matmul";
  constexpr std::string_view kConv = "onednn-convolution";
  constexpr std::string_view kPacked = "gemm-packed";
  constexpr std::string_view kWide = "gemm-widened";
  constexpr std::string_view kBytes = "gemm-bytes";
  constexpr std::string_view kFast = "winograd";
  constexpr std::string_view kFolds = "narrow-folds";
  constexpr std::string_view kRuns = "narrow-runs";
  constexpr std::string_view kColumns = "gemm-columns";
  constexpr std::string_view kFastVnni = "winograd-vnni";
  constexpr std::string_view kLines = "depthwise";
  constexpr std::string_view kPairs = "gemm-pairs";
  constexpr std::string_view kNibbles = "depthwise-nibbles";
  constexpr std::string_view kDirect = "depthwise-direct";
  const auto strided = [](Problem p) {
    p.x.stride = p.y.stride = 2;
    return p;
  };
  const auto trained = [](const Problem& p) { return with(p, &Problem::few_unsafe_pairs, true); };
  const auto tiny = [](Problem p) {
    p.x = p.y = {.input = 4, .window = 3, .output = 2};
    return p;
  };
  // clang-format off
  const std::vector<Row> rows = {
      {matmul(24, 768, 768), kBytes, kBytes, kWide, kBytes, kMatMul},
      {matmul(25, 768, 768), kBytes, kBytes, kWide, kBytes, kMatMul},
      {matmul(25, 60, 768), kBytes, kBytes, kWide, kBytes, kMatMul},
      {matmul(25, 768, 63), kBytes, kBytes, kWide, kBytes, kMatMul},
      {matmul(25, 768, 2), kColumns, kColumns, kColumns, kColumns, kMatMul, kMatMul},
      {trained(matmul(1, 768, 768)), kBytes, kBytes, kPacked, kBytes, kMatMul},
      {trained(matmul(128, 768, 768)), kBytes, kBytes, kWide, kBytes, kMatMul},
      {safe(matmul(1, 768, 768)), kBytes, kPairs, kPacked, kBytes, kMatMul},
      {safe(matmul(128, 768, 768)), kBytes, kBytes, kWide, kBytes, kMatMul},
      {safe(matmul(8, 192, 192)), kBytes, kBytes, kPacked, kBytes, kMatMul},
      {with(safe(matmul(9, 192, 192)), &Problem::has_residual, true), kBytes, kBytes, kWide, kBytes, kMatMul},
      {with(matmul(9, 192, 192), &Problem::allows_saturation, true), kBytes, kBytes, kWide, kBytes, kMatMul},
      {with(safe(matmul(99, 9999, 99)), &Problem::exact_input_bits, 4), kBytes, kColumns, kWide, kBytes, kMatMul},
      {one_call(matmul(1, 64, 64)), kPacked, kPacked, kPacked, kPacked, kPacked},
      {with(one_call(matmul(1, 64, 64)), &Problem::transposed_weights, true), kColumns, kColumns, kColumns, kColumns, kColumns},
      {one_call(matmul(255, 64, 64)), kWide, kWide, kWide, kBytes, kBytes},
      {one_call(matmul(256, 64, 64)), kWide, kWide, kWide, kBytes, kBytes},
      {convolution(1, 64, 256), kBytes, kBytes, kWide, kBytes, kMatMul},
      {convolution(3, 64, 64), kFast, kFast, kFast, kFastVnni, kConv},
      {safe(convolution(3, 64, 64)), kFast, kFast, kFast, kFastVnni, kConv},
      {tiny(trained(convolution(3, 64, 64))), kBytes, kBytes, kPacked, kBytes, kConv},
      {convolution(3, 3, 32), kFast, kFast, kFast, kBytes, kConv},
      {convolution(3, 128, 128, 32), kFolds, kFolds, kFolds, kFolds, kFolds, kConv},
      {convolution(3, 1, 1), kFolds, kFolds, kFolds, kFolds, kFolds},
      {convolution(3, 64, 1), kRuns, kRuns, kRuns, kRuns, kRuns},
      {convolution(16, 1, 192), kBytes, kBytes, kWide, kBytes, kBytes},
      {safe(convolution(7, 3, 64)), kBytes, kPairs, kWide, kBytes, kConv},
      {safe(convolution(5, 32, 32)), kConv, kConv, kWide, kConv, kConv},
      {safe(convolution(17, 8, 16)), kPairs, kPairs, kWide, kBytes, kConv},
      {safe(convolution(129, 3, 16)), kPairs, kRuns, kWide, kBytes, kBytes},
      {safe(convolution(3, 96, 96, 96)), kLines, kLines, kLines, kDirect, kDirect, kLines},
      {matmul(1 << 20, 512, 512), kBytes, kBytes, kWide, kBytes, kBytes},
      {convolution(3, 192, 192, 192), kLines, kLines, kLines, kDirect, kDirect, kLines},
      {strided(convolution(3, 96, 96, 96)), kNibbles, kLines, kFolds, kDirect, kDirect, kLines},
      {strided(convolution(3, 16, 16, 16)), kLines, kLines, kFolds, kLines, kLines},
      {convolution(3, 32, 32), kFast, kFast, kFast, kConv, kConv, kFastVnni},
  };
  // clang-format on
  for (const Row& row : rows) {
    SCOPED_TRACE(row.problem.describe());
    EXPECT_EQ(choice(row.problem, kAvx2), row.avx2);
    EXPECT_EQ(choice(row.problem, kSkylake), row.skylake);
    EXPECT_EQ(choice(row.problem, kArm), row.arm);
    EXPECT_EQ(choice(row.problem, kAvxVnni), row.avx_vnni.empty() ? row.vnni : row.avx_vnni);
    EXPECT_EQ(choice(row.problem, kAvx512Vnni), row.vnni);
    EXPECT_EQ(choice(row.problem, kAmx), row.amx);
  }
}

TEST(Choice, KeepsToOneLayoutForAllSizesOfALayer) {
  for (const Cpu& cpu : {kAvx2, kSkylake, kAvxVnni, kAvx512Vnni, kAmx}) {
    for (const std::int64_t channels : {16, 64, 256, 1024}) {
      Problem p = convolution(3, channels, channels);
      const std::string_view usual = weight_layout_of(choice(p, cpu));
      for (const std::int64_t side : {1, 7, 224}) {
        p.x = p.y = {.input = side + 2, .window = 3, .output = side};
        EXPECT_EQ(weight_layout_of(choice(p, cpu)), usual) << p.describe();
      }
    }
  }
}

// Kernels of one layout share an epilogue, and so round alike.
TEST(Choice, KeepsToOneLayoutOnAnyNumberOfThreads) {
  for (const Cpu& cpu : {kAvx2, kSkylake, kAvxVnni, kAvx512Vnni, kAmx}) {
    for (const std::int64_t channels : {3, 12, 64, 512}) {
      for (const std::int64_t outputs : {24, 60, 512}) {
        for (const Problem& p :
             {convolution(3, channels, outputs), convolution(5, channels, outputs),
              matmul(300, channels, outputs)}) {
          for (const int threads : {2, 7, 64})
            EXPECT_EQ(weight_layout_of(choice(with(p, &Problem::threads, threads), cpu)),
                      weight_layout_of(choice(p, cpu)))
                << p.describe();
        }
      }
    }
  }
}

TEST(Choice, SparesVaryingRowsTheCodeOfOneDnnUnlessThatHasAmx) {
  const Problem varying = with(matmul(20, 384, 384), &Problem::varying_rows, true);
  EXPECT_EQ(choice(varying, kAvx512Vnni), "gemm-bytes");
  EXPECT_EQ(choice(varying, kAmx), "onednn-matmul");
  EXPECT_EQ(choice(varying, kAvx2), choice(matmul(20, 384, 384), kAvx2));
}

TEST(Choice, KeepsToTheRoute) {
  const auto on = [](Route route) { return with(matmul(128, 768, 768), &Problem::route, route); };
  EXPECT_EQ(choice(on(Route::kHighway), kAmx), "gemm-bytes");
  EXPECT_EQ(choice(on(Route::kOneDnn), kAvx2), "onednn-convolution");
  EXPECT_EQ(choice(on(Route::kOneDnnMatMul), kAvx2), "onednn-matmul");
  EXPECT_EQ(choice(on(Route::kHighway), kAmx, "onednn-matmul"), "gemm-bytes");
}

TEST(Choice, FollowsATuningOnlyToAnAbleKernel) {
  const Problem problem = matmul(128, 768, 768);
  EXPECT_EQ(choice(problem, kAmx, "gemm-packed"), "gemm-packed");
  EXPECT_EQ(choice(problem, kAvx2, "gemm-widened"), "gemm-widened");
  for (const char* tuned : {"winograd", "depthwise", "unknown"}) {
    EXPECT_EQ(choice(problem, kAvx2, tuned), choice(problem, kAvx2));
  }
}

TEST(Table, KeepsItsNames) {
  const std::set<std::string_view> names(kernels().begin(), kernels().end());
  EXPECT_EQ(names.size(), kernels().size());
  for (const char* name : {"onednn-matmul",     "onednn-convolution",   "depthwise",
                           "gemm-packed",       "gemm-widened",         "gemm-inner-sums",
                           "gemm-bytes",        "gemm-columns",         "winograd",
                           "narrow-folds",      "narrow-runs",          "depthwise-direct",
                           "depthwise-nibbles", "winograd-vnni",        "blocks",
                           "onednn-blocks",     "onednn-deconvolution", "gemm-pairs",
                           "gemm-stream",       "float-blocks",         "gguf-blocks",
                           "gguf-amx"}) {
    EXPECT_TRUE(names.contains(name)) << name;
  }
}

// An op that needs a second layout has only the first to make it from.
TEST(Table, EachLayoutOfOurOwnCanBeUndone) {
  const ContextState context({.threads = 1});
  int layouts = 0;
  for (const Problem& p :
       {convolution(3, 7, 19), convolution(3, 15, 6, 3), convolution(5, 9, 18, 9)}) {
    std::vector<std::int8_t> plain(p.depth() * p.out_channels);
    std::minstd_rand random(p.channels);
    for (std::int8_t& weight : plain)
      weight = static_cast<std::int8_t>(random() % 3 ? random() >> 8 : 128);
    for (int position = 0; position < std::ssize(kernels()); ++position) {
      const KernelRow& row = kernel_row(position);
      if (row.backend != KernelRow::Backend::kHighway || row.reads_blocks || !row.able(p, kAvx2))
        continue;
      const std::shared_ptr<const WeightLayout> layout = row.make(context, p)->layout;
      const Buffer packed(layout->bytes());
      layout->pack(context.executor, plain.data(), packed.data());
      std::vector<std::int8_t> unpacked(plain.size(), 0x55);
      layout->unpack(packed.data(), unpacked.data());
      EXPECT_EQ(unpacked, plain) << row.name;
      ++layouts;
    }
  }
  EXPECT_GE(layouts, 26);
}

TEST(Table, OneDnnsLayoutOfBlocksCanBeUndone) {
  using enum BlockNumber;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): repeatable
  for (const BlockFormat format : {BlockFormat{4, 4, kFloat16, kByte},
                                   {8, 5, kNone, kByte},
                                   {4, 7, kBFloat16},
                                   {8, 8, kFloat32}}) {
    const BlockPanels panels{format, 300, 21};
    // These bytes make finite scales of both signs, and zero points of 4 bits.
    std::vector<std::int8_t> plain(panels.bytes());
    for (std::int8_t& byte : std::span(plain).first(plain.size() - BlockPanels::kSlack))
      byte = static_cast<std::int8_t>(random() >> 8 & 0xBF);
    for (std::int64_t i = 0; i < 21 * panels.blocks() && format.zero_points == kByte; ++i) {
      plain[panels.place_of(i % 21, i / 21).zero_point] &= 15;
    }
    const DnnlBlockLayout layout(panels);
    const Buffer packed(layout.bytes());
    layout.pack(Executor::serial(), plain.data(), packed.data());
    std::vector<std::int8_t> unpacked(plain.size(), 0x55);
    layout.unpack(packed.data(), unpacked.data());
    EXPECT_EQ(unpacked, plain);
  }
}

TEST(OneDnnNames, MeanWhatTheyHaveBeenSeenTo) {
  using enum DnnlFamily;
  struct Row {
    const char* name;
    DnnlFamily family;
    bool exact;
    bool wrapped = false;
  };
  for (const Row& row :
       std::vector<Row>{{"brg_matmul:avx10_1_512_amx", kBrgemmMatMul, true},
                        {"brg_matmul:avx2_vnni", kBrgemmMatMul, true},
                        {"brg_matmul:avx512_core", kBrgemmMatMul, false},
                        {"brg:avx512_core_amx", kBrgemmMatMul, true},
                        {"brg_conv_fwd:avx512_core_vnni", kBrgemmConvolution, true},
                        {"brgconv_1x1:avx512_core", kBrgemmConvolution, false},
                        {"brdgmm_dw:avx2_vnni", kBrgemmDepthwise, true},
                        {"jit_int8:avx512_core_bf16", kDirect, true},
                        {"jit_uni_int8_1x1:avx2", kDirect, false},
                        {"jit:prefetch", kDirect, false},
                        {"x64:gemm_s8u8s32:jit", kThroughGemm, false},
                        {"gemm:jit", kThroughGemm, false},
                        {"ref:any", kReference, true},
                        {"ref_int8:any", kReference, true},
                        {"ip:any+_matmul:avx512_core", kBrgemmMatMul, false, true},
                        {"ip:any+_matmul:avx512_core_vnni", kBrgemmMatMul, true, true},
                        {"ip:any+_int8:any", kReference, true, true},
                        {"ip:any+gemm_s8u8s32:jit", kThroughGemm, false, true},
                        {"ref_fused_convolution:any:jit_uni_int8_1x1:avx2:jit_uni_int8:avx2",
                         kDirect, false, true},
                        {"something:new", kUnknown, false}}) {
    const DnnlKernelName kernel(row.name);
    EXPECT_EQ(kernel.family, row.family) << row.name;
    EXPECT_EQ(kernel.exact_products, row.exact) << row.name;
    EXPECT_EQ(kernel.wrapped, row.wrapped) << row.name;
    EXPECT_EQ(is_onednn_reference(row.name), row.family == kReference) << row.name;
  }
  EXPECT_TRUE(DnnlKernelName("ip:any+_matmul:avx512_core").joins_taps());
  EXPECT_TRUE(DnnlKernelName("something:new").joins_taps());
  EXPECT_FALSE(DnnlKernelName("something:new").keeps_integer_sums());
}

}  // namespace
}  // namespace qfuse::detail
