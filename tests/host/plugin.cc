// A host's plug-in, which loader.c loads and unloads.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "qfuse/matmul.h"

extern "C" bool multiplies_rightly() {
  constexpr std::int64_t kSize = 160;
  const std::vector<std::uint8_t> input(kSize * kSize, 255);
  const std::vector<std::int8_t> weights(kSize * kSize, -128);
  for (const qfuse::Route route : {qfuse::Route::kOneDnn, qfuse::Route::kHighway}) {
    std::vector<std::int32_t> sums(kSize * kSize);
    qfuse::matmul(qfuse::Context({.route = route}), qfuse::view(input.data(), {kSize, kSize}),
                  qfuse::view(weights.data(), {kSize, kSize}),
                  qfuse::view(sums.data(), {kSize, kSize}));
    if (std::ranges::count(sums, kSize * 255 * -128) != std::ssize(sums)) return false;
  }
  return true;
}
