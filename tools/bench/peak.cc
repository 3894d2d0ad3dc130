#include "tools/bench/peak.h"

#include <stdexcept>

#include "qfuse/info.h"
#include "tools/bench/team.h"

namespace qfuse::bench {
namespace {

constexpr int kRepeats = 50000;
constexpr int kAccumulators = 12;

struct Loop {
  void (*run)();
  int multiply_adds_per_step;
  const char* instructions;
};

#if defined(__x86_64__)

// Assembly, since a compiler would move the multiplications out of the loop. STEP adds to the
// accumulator \i, with registers 14 and 15 as operands and 13 as a temporary.
#define QFUSE_LOOP(STEP)                                                                         \
  [] {                                                                                           \
    int repeats = kRepeats;                                                                      \
    asm volatile("1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" STEP                                   \
                 "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                           \
                 : "+r"(repeats)                                                                 \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm13");                                           \
  }
#define QFUSE_ADD(R) "\nvpaddd %%" R "13, %%" R "\\i, %%" R "\\i"
#define QFUSE_WORDS(R) "vpmaddwd %%" R "14, %%" R "15, %%" R "13" QFUSE_ADD(R)
#define QFUSE_BYTES(R)                                                   \
  "vpmaddubsw %%" R "14, %%" R "15, %%" R "13\nvpmaddwd %%" R "14, %%" R \
  "13, "                                                                 \
  "%%" R "13" QFUSE_ADD(R)

Loop best_loop(bool exact) {
  const bool dot_products = system_info().dot_products;
  if (dot_products && __builtin_cpu_supports("avx512vnni")) {
    return {QFUSE_LOOP("vpdpbusd %%zmm14, %%zmm15, %%zmm\\i"), 64, "vpdpbusd, 512 bits"};
  }
  if (dot_products) {
    return {QFUSE_LOOP("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\i"), 32, "vpdpbusd, 256 bits"};
  }
  if (__builtin_cpu_supports("avx512bw")) {
    if (exact) return {QFUSE_LOOP(QFUSE_WORDS("zmm")), 32, "vpmaddwd vpaddd, 512 bits"};
    return {QFUSE_LOOP(QFUSE_BYTES("zmm")), 64, "vpmaddubsw vpmaddwd vpaddd, 512 bits"};
  }
  if (__builtin_cpu_supports("avx2")) {
    if (exact) return {QFUSE_LOOP(QFUSE_WORDS("ymm")), 16, "vpmaddwd vpaddd, 256 bits"};
    return {QFUSE_LOOP(QFUSE_BYTES("ymm")), 32, "vpmaddubsw vpmaddwd vpaddd, 256 bits"};
  }
  throw std::runtime_error("the peak rate is measured only with AVX2 or later");
}

#else

Loop best_loop(bool /*exact*/) {
  throw std::runtime_error("the peak rate is measured only on x86-64");
}

#endif

}  // namespace

Contender peak_contender(bool exact, int threads) {
  const Loop loop = best_loop(exact);
  return {
      .run = [loop, team = Team(threads)] { team.for_each(team.size(), [&](int) { loop.run(); }); },
      .implementation = loop.instructions,
      .multiply_adds = 1.0 * kRepeats * kAccumulators * loop.multiply_adds_per_step * threads};
}

}  // namespace qfuse::bench
