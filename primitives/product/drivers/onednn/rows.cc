// oneDNN's two primitives as rows of the table of kernels.

#include <algorithm>

#include "lib/support/integers.h"
#include "primitives/product/drivers/onednn/kernel.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

std::int64_t largest_extent(const Problem& p) {
  const auto of = [](const AxisGeometry& a) {
    return std::max({a.span(), a.stride, a.dilation, a.before, a.after});
  };
  return std::max(of(p.y), of(p.x));
}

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

// Its kernels are the ones to beat, unless most of their lanes are idle.
float cost_with_dot_products(const Problem& p, bool amx) {
  constexpr float kIdleLanes = 2 * kCostWithVnni;
  const std::int64_t inputs = p.group_channels();
  const std::int64_t outputs = p.group_out_channels();
  // It takes one tap at a time, with AMX too. For a multiplier, the input must be repeated first.
  if (p.is_depthwise() && p.groups > 1) return outputs == 1 ? 0.7F : 1;
  const bool is_padded = p.groups > 1 ? inputs % 4 != 0 || outputs % 4 != 0 : inputs == 1;
  if (is_padded && outputs <= 12) return kIdleLanes;
  if (outputs <= 4 && !(amx && inputs >= 16)) return kIdleLanes;
  if (amx) return kCostWithVnni / 4;
  // It pads each tap to four channels.
  return inputs < 3 && p.depth() >= 128 ? kIdleLanes : kCostWithVnni;
}

// Within a network, oneDNN takes about this long to start a primitive, and all threads wait.
// Kernels round differently, so the choice must not follow the actual number of threads.
float cost_of_starting(const Problem& p, const Cpu& cpu) {
  constexpr float kNanosecondsToStart = 7000;
  constexpr float kWaitingThreads = 2;
  // Layers with few channels have larger images than the usual size, so their share is bounded.
  const auto work = static_cast<float>(onednn_effort(p, cpu).nanoseconds + 1);
  return 1 + std::min(kNanosecondsToStart * kWaitingThreads / work, 0.3F);
}

float convolution_cost(const Problem& p, const Cpu& cpu) {
  const bool amx = cpu.dot_products == DotProducts::kAmx;
  if (!cpu.is_x86 || largest_extent(p) > 128) return 20;
  // Adding up the input of each group for its zero points takes longer than the products.
  if (p.weight_zero_points && p.group_channels() < 16 && !p.is_flat()) return 20;
  if (p.kind == ProductKind::kOneCallMatMul) {
    // Only many rows on AMX repay staging and packing the weights.
    return amx && p.x.input >= 256 ? 0.5F : 5;
  }
  if (amx) return cost_with_dot_products(p, true);
  if (cpu.has_dot_products()) return cost_with_dot_products(p, false) * cost_of_starting(p, cpu);
  if (p.exact_input_bits < 8 || !p.may_add_pairs()) return 2;
  // It unrolls a window's row for each size of image, which takes milliseconds once that is wide.
  if (p.is_depthwise() || p.x.window > 16) return 1.2F;
  if (p.allows_saturation) return 0.7F;
  // On AVX-512 its layout follows the number of rows, and gemm-bytes is as fast with one layout.
  if (p.is_flat() && !cpu.runs_avx2()) return 1.2F;
  // gemm-bytes multiplies in 8 bits too. oneDNN has the tighter loop and the slower epilogue, which
  // decides when sums are short and many. It also pads each tap to four channels.
  const bool short_sums =
      p.depth() <= 192 && p.group_out_channels() >= p.depth() && !p.has_residual;
  return short_sums || p.group_channels() < 4 ? 1.2F : 0.7F;
}

float matmul_cost(const Problem& p, const Cpu& cpu) {
  if (p.route == Route::kOneDnnMatMul) return 0;
  // Without dot products it is a reference kernel or slow for few rows, while the same product as
  // a 1x1 convolution is fast.
  return cpu.has_dot_products() ? 0.99F * convolution_cost(p, cpu) : 100;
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
                                        .exact = always_exact,
                                        .cost = matmul_cost,
                                        .make = make<DnnlOp::kMatMul>,
                                        .takes_weight_zero_points = true};

constinit const KernelRow kOneDnnConvolution{.name = "onednn-convolution",
                                             .backend = KernelRow::Backend::kOneDnn,
                                             .layout = "onednn-convolution",
                                             .able = fits,
                                             .exact = always_exact,
                                             .cost = convolution_cost,
                                             .make = make<DnnlOp::kConvolution>,
                                             .takes_weight_zero_points = true};

}  // namespace qfuse::detail
