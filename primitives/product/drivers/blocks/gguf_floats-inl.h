// Turns the weights of GGUF's types into float32, for each Highway target.

#if defined(QFUSE_BLOCKS_GGUF_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_GGUF_FLOATS_INL_H
#undef QFUSE_BLOCKS_GGUF_FLOATS_INL_H
#else
#define QFUSE_BLOCKS_GGUF_FLOATS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/drivers/blocks/gguf_weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Writes the weights from `first_k` on of the panel whose first column is `column`, as `depth`
/// lines that are `stride` apart. Only adding a minimum rounds, as it does in GGUF's own formula.
HWY_NOINLINE inline void dequantize_panel(const PanelWidener& widener, std::int64_t column,
                                          std::int64_t first_k, std::int64_t depth, float* to,
                                          std::int64_t stride) {
  const StepForm form(widener.type, false);
  const Sums zero_point = hn::Set(kSums, widener.type.zero_point);
  alignas(kCacheLine) std::byte lines[WidenedStep<kVectors>::kSize];
  const WidenedStep<kVectors> step(lines);
  for (std::int64_t k = 0; k < depth; k += kInputBlockSize) {
    widener.widen<kVectors>(column, (first_k + k) / kInputBlockSize, 1, lines);
    for (int v = 0; v < kVectors; ++v) {
      const Floats minimum = form.has_minima ? step.minimum(v) : splat(0);
      float* line = to + k * stride + std::int64_t{v} * kLanes;
      for (int quad = 0; quad < kQuadsOf32; ++quad) {
        const Floats scale = step.scale(quad * form.parts / kQuadsOf32, v);
        const Sums codes = hn::BitCast(kSums, step.quad(quad, v));
        unrolled<4>([&](int i) QFUSE_INLINE {
          const Sums code = hn::And(hn::ShiftRightSame(codes, 8 * i), hn::Set(kSums, 255));
          hn::Store(hn::MulAdd(hn::ConvertTo(kFloats, hn::Sub(code, zero_point)), scale, minimum),
                    kFloats, line);
          line += stride;
        });
      }
    }
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
