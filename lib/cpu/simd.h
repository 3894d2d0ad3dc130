#pragma once

// Chooses the Highway targets. Include this before any Highway header.
//
// Kernels keep vectors in arrays, so targets with scalable vectors (SVE, RVV) are off and those
// CPUs use their fixed-size ones. Each target takes a minute to build, so those that no server
// needs are off. The bits are written as numbers because older releases lack some of the names.
#define HWY_DISABLED_TARGETS                                     \
  (0xFFLL /* beyond AVX-512 */ | (3LL << 11) /* SSSE3, SSE4 */ | \
   (0x1FFFLL << 15) /* SVE, NEON_BF16 */ | (0x1FFLL << 30) /* RVV */)

// The portable fallback must have 128-bit vectors too.
#define HWY_BROKEN_EMU128 0

#include <hwy/targets.h>
