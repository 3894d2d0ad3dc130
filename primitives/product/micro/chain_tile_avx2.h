#pragma once

#include <cstddef>
#include <cstdint>

// The loops of multiply_chain_tile() for AVX2, in assembly. They need all 16 registers, and with
// what compilers copy and spill, the end of a chain takes twice the instructions.

// clang-format off
// Each row with its two sums, its place among the inputs, and the place of its totals.
#define QFUSE_EACH_ROW(DO, at)                            \
  DO(at, 0, 0, 1, "", "%[sums]")                          \
  DO(at, 1, 2, 3, ",%[stride]", "%[sums],%[line]")        \
  DO(at, 2, 4, 5, ",%[stride],2", "%[sums],%[line],2")    \
  DO(at, 3, 6, 7, ",%[stride3]", "%[sums3]")              \
  DO(at, 4, 8, 9, ",%[stride],4", "%[sums],%[line],4")    \
  DO(at, 5, 10, 11, ",%[stride5]", "%[sums3],%[line],2")

#define QFUSE_IF_ROW(row, code) ".if %c[rows] > " #row "\n" code ".endif\n"

#define QFUSE_START(at, row, left, right, place, totals) QFUSE_IF_ROW(row, \
  "vpbroadcastd (%[starts]" place "), %%ymm" #left "\n"                    \
  "vmovdqa %%ymm" #left ", %%ymm" #right "\n")

#define QFUSE_MULTIPLY(at, row, left, right, place, totals) QFUSE_IF_ROW(row, \
  "vpbroadcastd " #at "(%[values]" place "), %%ymm14\n"                       \
  "vpmaddubsw %%ymm14, %%ymm12, %%ymm15\n"                                    \
  "vpmaddubsw %%ymm14, %%ymm13, %%ymm14\n"                                    \
  "vpaddw %%ymm15, %%ymm" #left ", %%ymm" #left "\n"                          \
  "vpaddw %%ymm14, %%ymm" #right ", %%ymm" #right "\n")

#define QFUSE_WIDEN_ONE(sum, place)                  \
  "vpmaddwd %%ymm15, %%ymm" #sum ", %%ymm" #sum "\n" \
  "vpaddd " place ", %%ymm" #sum ", %%ymm" #sum "\n" \
  "vmovdqa %%ymm" #sum ", " place "\n"

#define QFUSE_WIDEN(at, row, left, right, place, totals) QFUSE_IF_ROW(row, \
  QFUSE_WIDEN_ONE(left, "(" totals ")") QFUSE_WIDEN_ONE(right, "32(" totals ")"))

#define QFUSE_QUAD(at)                                     \
  "vmovdqa 16*" #at "(%[weights]), %%ymm12\n"              \
  "vmovdqa 16*" #at "+32(%[weights]), %%ymm13\n"           \
  ".if %c[keeps]\n"                                        \
  "vpbroadcastd %[signs], %%ymm15\n"                       \
  "vpxor %%ymm15, %%ymm12, %%ymm12\n"                      \
  "vpxor %%ymm15, %%ymm13, %%ymm13\n"                      \
  "vmovdqa %%ymm12, 16*" #at "(%[other])\n"                \
  "vmovdqa %%ymm13, 16*" #at "+32(%[other])\n"             \
  "prefetcht0 3072+16*" #at "(%[weights])\n"               \
  ".endif\n"                                               \
  QFUSE_EACH_ROW(QFUSE_MULTIPLY, at)
// clang-format on

namespace qfuse::detail {

struct ChainLoop {
  const std::byte* values;
  const std::byte* end;
  const std::byte* starts;
  std::int64_t stride;
  std::int64_t chain_depth;
  const std::int8_t* weights;
  /// Where to keep the unsigned weights, or else where to fetch ahead. It moves on by `step` with
  /// each two quads.
  const std::int8_t* other;
  std::int64_t step;
  std::int32_t* sums;
  std::int64_t sum_stride;
};

/// Adds to the sums of `kRows` rows of one panel. Returns where `other` has got to.
template <bool kKeeps, int kRows>
[[gnu::always_inline, gnu::target("avx2")]] inline const std::int8_t* add_chains_avx2(ChainLoop l) {
  static constexpr std::uint32_t kSigns = 0x80808080;
  static constexpr std::uint32_t kOnes = 0x00010001;
  const std::byte* chain_end = l.values;
  // clang-format off
  asm volatile(
      "1:\n"
      QFUSE_EACH_ROW(QFUSE_START, 0)
      "add $4, %[starts]\n"
      "add %[chain_depth], %[chain_end]\n"
      "cmp %[end], %[chain_end]\n"
      "cmova %[end], %[chain_end]\n"
      "2:\n"
      QFUSE_QUAD(0)
      QFUSE_QUAD(4)
      ".if !%c[keeps]\n prefetcht1 (%[other])\n .endif\n"
      "add %[step], %[other]\n"
      "sub $-128, %[weights]\n"
      "add $8, %[values]\n"
      "cmp %[chain_end], %[values]\n"
      "jne 2b\n"
      "vpbroadcastd %[ones], %%ymm15\n"
      QFUSE_EACH_ROW(QFUSE_WIDEN, 0)
      "cmp %[end], %[values]\n"
      "jne 1b\n"
      : [values] "+&r"(l.values), [starts] "+&r"(l.starts), [weights] "+&r"(l.weights),
        [other] "+&r"(l.other), [chain_end] "+&r"(chain_end)
      : [stride] "r"(l.stride), [stride3] "r"(3 * l.stride), [stride5] "r"(5 * l.stride),
        [sums] "r"(l.sums), [sums3] "r"(l.sums + 3 * l.sum_stride), [line] "r"(4 * l.sum_stride),
        [end] "m"(l.end), [chain_depth] "m"(l.chain_depth), [step] "m"(l.step), [signs] "m"(kSigns),
        [ones] "m"(kOnes), [rows] "i"(kRows), [keeps] "i"(kKeeps ? 1 : 0)
      : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
  // clang-format on
  return l.other;
}

}  // namespace qfuse::detail
