// The micro-kernels that multiply the input's bytes where they lie.

#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/driver.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/micro/chains.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/micro/bytes.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/byte_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

void multiply_pairs(const RowBlock& block, const Pass& pass) {
  multiply_byte_panels<false>(block, pass, false);
}

namespace {

void multiply_split_pairs(const RowBlock& block, const Pass& pass) {
  multiply_byte_panels<false>(block, pass, true);
}

void multiply_with_dots(const RowBlock& block, const Pass& pass) {
  multiply_byte_panels<kMayHaveDots>(block, pass, false);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(multiply_pairs);
HWY_EXPORT(multiply_split_pairs);
HWY_EXPORT(multiply_with_dots);

MicroKernel in_place_kernel(const Problem& p, const Cpu& cpu, bool dots) {
  const std::int64_t rows = p.rows() / p.matrices();
  const std::int64_t vectors = divide_up(4 * p.group_out_channels(), cpu.vector_bytes);
  const double instructions = !cpu.is_x86 || cpu.vector_bytes < 32 ? cycles_of(cpu, 3, 7)
                              : dots                               ? cycles_of(cpu, 1, 0)
                                                                   : cycles_of(cpu, 2, 1);
  // A core loads two vectors in a cycle. Narrow tiles have few products for each.
  const double loads = (1 / real(std::clamp<std::int64_t>(vectors, 1, 4)) +
                        1 / real(std::clamp<std::int64_t>(rows, 1, 6))) /
                       2;
  return {.tile_rows = cpu.is_wide() || dots ? 6 : 4,
          // The widest tiles take four panels, which then come from the second-level cache.
          .tile_columns = rows == 1 || cpu.is_wide() ? 4 * kChunk : kChunk,
          .finished_columns = cpu.is_wide() ? 1 : kChunk,
          .has_dot_products = dots,
          .cycles_per_product = std::max(instructions, 1.2 * loads) / cpu.vector_bytes,
          .multiply =
              dots ? HWY_DYNAMIC_POINTER(multiply_with_dots) : HWY_DYNAMIC_POINTER(multiply_pairs)};
}

std::optional<MicroKernel> byte_kernel(const Problem& p, const Cpu& cpu) {
  return cpu.runs_dots ? in_place_kernel(p, cpu, true) : chain_kernel(p, cpu);
}

std::optional<MicroKernel> pair_kernel(const Problem& p, const Cpu& cpu) {
  MicroKernel micro = in_place_kernel(p, cpu, false);
  if (p.safe_pairs) return micro;
  const double spares = p.few_unsafe_pairs ? cpu.vector_bytes / 200. : 1.3;
  micro.cycles_per_product *= 1 + spares;
  micro.cycles_per_weight = 4. / cpu.vector_bytes;
  micro.cached_weights = 12288;
  micro.prepared_bytes = 3;
  micro.multiply = HWY_DYNAMIC_POINTER(multiply_split_pairs);
  return micro;
}

}  // namespace

constinit const KernelRow kGemmBytes = gemm_row<byte_kernel>("gemm-bytes");
constinit const KernelRow kGemmPairs = gemm_row<pair_kernel>("gemm-pairs");

}  // namespace qfuse::detail
#endif
