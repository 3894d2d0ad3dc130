// The micro-kernel for one row. It reads the weights front to back, a panel at a time, which some
// cores fetch faster than several panels side by side.

#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/driver.h"
#include "primitives/product/kernel_table.h"
#include "qfuse/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/micro/stream.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/byte_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <bool kDots>
HWY_INLINE void multiply_in_one_stream(const RowBlock& block, const Pass& p) {
  // So many quads go to sums of their own, which hides the instruction's latency.
  constexpr int kQuads = 8 / kVectors;
  for (std::int64_t row = 0; row < p.rows; ++row) {
    set_column_terms(p, -block.zero_point_of(p.first_row + row));
    const std::uint8_t* codes = block.codes + (p.first_row + row) * block.stride;
    const std::int8_t* weights = p.panels;
    for (std::int64_t column = 0; column < p.columns; column += kChunk) {
      Tile<kQuads> tile;
      const auto add_quad = [&](std::int64_t k, int quad) QFUSE_INLINE {
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          add_byte_products<kDots>(broadcast_pair(codes + k), load_quads(weights),
                                   tile.sums[quad * kVectors + v]);
          weights += 4 * kLanes;
        });
      };
      std::int64_t k = 0;
      for (; k + 4 * kQuads <= p.depth; k += 4 * kQuads)
        unrolled<kQuads>([&](int quad) QFUSE_INLINE { add_quad(k + 4 * quad, quad); });
      for (; k < p.depth; k += 4) add_quad(k, 0);
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        Sums total = hn::Load(kSums, p.column_terms + column + v * kLanes);
        unrolled<kQuads>([&](int quad) QFUSE_INLINE { total = hn::Add(total, tile.at(quad, v)); });
        hn::Store(total, kSums, p.sums + row * p.sum_stride + column + v * kLanes);
      });
    }
  }
}

void stream_dots(const RowBlock& block, const Pass& p) {
  multiply_in_one_stream<kMayHaveDots>(block, p);
}
void stream_pairs(const RowBlock& block, const Pass& p) { multiply_in_one_stream<false>(block, p); }

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(stream_dots);
HWY_EXPORT(stream_pairs);

std::optional<MicroKernel> stream_kernel(const Problem& p, const Cpu& cpu) {
  // Only weights that come with the call need row terms, which this does not add.
  if (p.kind == ProductKind::kOneCallMatMul) return std::nullopt;
  if (!cpu.runs_dots && !(cpu.runs_avx2() && p.safe_pairs)) return std::nullopt;
  // Each product has two loads, and each panel adds up its sums at the end.
  const double per_vector = (cpu.runs_dots ? 1 : cycles_of(cpu, 2, 1)) + 40 / real(p.depth());
  return MicroKernel{
      .tile_rows = 1,
      .cached_weights = limits::kMaxElements,
      .has_dot_products = cpu.runs_dots,
      .cycles_per_product = per_vector / cpu.vector_bytes,
      .cycles_per_weight = cpu.reads_one_stream_fastest ? -kCyclesPerFetchedByte / 4 : 0,
      .multiply =
          cpu.runs_dots ? HWY_DYNAMIC_POINTER(stream_dots) : HWY_DYNAMIC_POINTER(stream_pairs)};
}

}  // namespace

constinit const KernelRow kGemmStream = gemm_row<stream_kernel>("gemm-stream");

}  // namespace qfuse::detail
#endif
