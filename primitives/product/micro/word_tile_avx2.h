#pragma once

#include <immintrin.h>

#include <cstdint>

// The loop of a whole tile (4 rows by 16 columns) for AVX2, where these kernels matter most. It is
// add_step() of word_tile-inl.h in assembly: that needs all 16 registers, and compilers spill some,
// which costs a third of the speed. Even the order of the instructions is worth 5%.

// clang-format off
// Rows share the weights in ymm8 to ymm11: two vectors of columns by two pairs of the depth.
#define QFUSE_LOAD_WEIGHTS(at)          \
  "vmovdqa " #at "+0(%[b]), %%ymm8\n"   \
  "vmovdqa " #at "+32(%[b]), %%ymm9\n"  \
  "vmovdqa " #at "+64(%[b]), %%ymm10\n" \
  "vmovdqa " #at "+96(%[b]), %%ymm11\n"

#define QFUSE_INNER_SUMS_ROW(at, row, left, right) \
  "vpbroadcastd " #at row ", %%ymm12\n"            \
  "vpbroadcastd " #at "+4" row ", %%ymm13\n"       \
  "vpaddw %%ymm12, %%ymm10, %%ymm14\n"             \
  "vpaddw %%ymm12, %%ymm11, %%ymm12\n"             \
  "vpaddw %%ymm13, %%ymm8, %%ymm15\n"              \
  "vpaddw %%ymm13, %%ymm9, %%ymm13\n"              \
  "vpmaddwd %%ymm14, %%ymm15, %%ymm14\n"           \
  "vpmaddwd %%ymm12, %%ymm13, %%ymm15\n"           \
  "vpaddd %%ymm14, " left ", " left "\n"           \
  "vpaddd %%ymm15, " right ", " right "\n"

#define QFUSE_PRODUCTS_ROW(at, row, left, right) \
  "vpbroadcastd " #at row ", %%ymm12\n"          \
  "vpmaddwd %%ymm12, %%ymm8, %%ymm14\n"          \
  "vpmaddwd %%ymm12, %%ymm9, %%ymm12\n"          \
  "vpaddd %%ymm14, " left ", " left "\n"         \
  "vpaddd %%ymm12, " right ", " right "\n"       \
  "vpbroadcastd " #at "+4" row ", %%ymm13\n"     \
  "vpmaddwd %%ymm13, %%ymm10, %%ymm15\n"         \
  "vpmaddwd %%ymm13, %%ymm11, %%ymm13\n"         \
  "vpaddd %%ymm15, " left ", " left "\n"         \
  "vpaddd %%ymm13, " right ", " right "\n"

#define QFUSE_STEP(ROW, input_at, weights_at)             \
  QFUSE_LOAD_WEIGHTS(weights_at)                          \
  ROW(input_at, "(%[a])", "%[s0]", "%[s1]")               \
  ROW(input_at, "(%[a],%[stride])", "%[s2]", "%[s3]")     \
  ROW(input_at, "(%[a],%[stride],2)", "%[s4]", "%[s5]")   \
  ROW(input_at, "(%[a],%[stride3])", "%[s6]", "%[s7]")

// Two steps a turn. An odd count enters in the middle, from one step before the data.
#define QFUSE_TILE_LOOP(ROW)                                                                   \
  asm("testb $4, %b[depth]\n"                                                                  \
      "jz 1f\n"                                                                                \
      "sub $8, %[a]\n"                                                                         \
      "sub $128, %[b]\n"                                                                       \
      "jmp 2f\n"                                                                               \
      ".p2align 6\n"                                                                           \
      "1:\n" QFUSE_STEP(ROW, 0, 0)                                                             \
      "2:\n" QFUSE_STEP(ROW, 8, 128)                                                           \
      "add $256, %[b]\n"                                                                       \
      "add $16, %[a]\n"                                                                        \
      "cmp %[a], %[end]\n"                                                                     \
      "jne 1b\n"                                                                               \
      : [s0] "+x"(s0), [s1] "+x"(s1), [s2] "+x"(s2), [s3] "+x"(s3), [s4] "+x"(s4),             \
        [s5] "+x"(s5), [s6] "+x"(s6), [s7] "+x"(s7), [a] "+&r"(inputs), [b] "+&r"(weights)     \
      : [stride] "r"(2 * stride), [stride3] "r"(6 * stride), [depth] "r"(depth), [end] "r"(end) \
      : "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory")
// clang-format on

namespace qfuse::detail {

/// Adds `depth` products, a multiple of 4, to each sum. Row r has the sums 2r and 2r + 1.
template <bool kInnerSums>
[[gnu::always_inline, gnu::target("avx2")]] inline void add_tile_avx2(
    const std::int16_t* inputs, std::int64_t stride, const std::int16_t* weights,
    std::int64_t depth, __m256i& s0, __m256i& s1, __m256i& s2, __m256i& s3, __m256i& s4,
    __m256i& s5, __m256i& s6, __m256i& s7) {
  const std::int16_t* const end = inputs + depth;
  // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read assembly.
  if constexpr (kInnerSums) {
    QFUSE_TILE_LOOP(QFUSE_INNER_SUMS_ROW);
  } else {
    QFUSE_TILE_LOOP(QFUSE_PRODUCTS_ROW);
  }
}

}  // namespace qfuse::detail
