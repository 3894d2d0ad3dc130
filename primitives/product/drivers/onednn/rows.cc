// oneDNN's two primitives as rows of the table of kernels.

#include <algorithm>

#include "lib/support/integers.h"
#include "primitives/product/drivers/onednn/kernel.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

// oneDNN unrolls the window, and its generated code holds offsets in 32 bits.
bool fits(const Problem& p, const Cpu& /*cpu*/) {
  constexpr std::int64_t kLargestExtent = 4096;
  constexpr std::int64_t kLargestTensor = std::int64_t{1} << 29;
  const std::int64_t padded_input =
      capped_product({p.batch, p.y.before + p.y.input + p.y.after,
                      p.x.before + p.x.input + p.x.after, std::max(p.channels, p.out_channels)});
  return largest_extent(p) <= kLargestExtent && padded_input < kLargestTensor &&
         capped_product({p.depth(), p.out_channels}) < kLargestTensor;
}

bool matmul_is_able(const Problem& p, const Cpu& cpu) {
  if (p.kind == ProductKind::kConvolution)
    return p.is_flat() && cpu.has_dot_products() && fits(p, cpu);
  return fits(p, cpu);
}

Estimate estimate_matmul(const Problem& p, const Cpu& cpu) {
  // That route asks for it, whatever it takes.
  if (p.route == Route::kOneDnnMatMul) return {};
  // Without dot products it is a reference kernel, or slow for few rows. With them it ties with a
  // convolution, which comes later in the table.
  Cpu judged = cpu;
  judged.is_x86 = cpu.has_dot_products();
  return estimate_onednn(p, judged);
}

template <DnnlOp kOp>
std::shared_ptr<Kernel> make(const ContextState& context, const Problem& p) {
  const std::optional<DnnlPlan> plan = plan_for_onednn(context, p, kOp);
  if (!plan) return nullptr;
  const DnnlChoice& choice = plan->solution.choice;
  // A slow kernel is for a route that leaves no other row.
  const bool last_resort =
      kOp == DnnlOp::kMatMul ? p.route == Route::kOneDnnMatMul : p.route != Route::kAuto;
  if (choice.kind().is_slow() && !last_resort) return nullptr;
  if (context.strict && choice.kind().is_reference()) refuse_reference(choice);
  return make_onednn_kernel(context, p, *plan);
}

}  // namespace

// Both are made exact for whichever kernel oneDNN picks.
constinit const KernelRow kOneDnnMatMul{.name = "onednn-matmul",
                                        .backend = KernelRow::Backend::kOneDnn,
                                        .layout = "onednn-matmul",
                                        .able = matmul_is_able,
                                        .estimate = estimate_matmul,
                                        .make = make<DnnlOp::kMatMul>,
                                        .takes_weight_zero_points = true,
                                        .piece_rows = kDnnlPieceRows};

constinit const KernelRow kOneDnnConvolution{.name = "onednn-convolution",
                                             .backend = KernelRow::Backend::kOneDnn,
                                             .layout = "onednn-convolution",
                                             .able = fits,
                                             .estimate = estimate_onednn,
                                             .make = make<DnnlOp::kConvolution>,
                                             .takes_weight_zero_points = true,
                                             .piece_rows = kDnnlPieceRows};

}  // namespace qfuse::detail
