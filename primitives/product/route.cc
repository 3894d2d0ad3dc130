#include <algorithm>
#include <string_view>

#include "lib/cpu.h"
#include "lib/fail.h"
#include "lib/integers.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

class EmptyKernel final : public Kernel {
 public:
  explicit EmptyKernel(const Problem& p) : Kernel(p) { implementation = "empty"; }
  void run(const Executor& /*executor*/, const KernelCall& /*call*/) const override {}
};

// oneDNN unrolls the window and the border, so its code and the time to make it grow with them.
constexpr std::int64_t kLargestOneDnnExtent = 4096;
constexpr std::int64_t kLargestQuickExtent = 128;

std::int64_t largest_extent(const Problem& p) {
  const auto of = [](const AxisGeometry& a) {
    return std::max({a.span(), a.stride, a.dilation, a.before, a.after});
  };
  return std::max(of(p.y), of(p.x));
}

// oneDNN's generated code holds offsets in 32 bits.
bool fits_onednn(const Problem& p) {
  if (largest_extent(p) > kLargestOneDnnExtent) return false;
  constexpr std::int64_t kLargestTensor = std::int64_t{1} << 29;
  const std::int64_t padded_input =
      capped_product({p.batch, p.y.before + p.y.input + p.y.after,
                      p.x.before + p.x.input + p.x.after, std::max(p.channels, p.out_channels)});
  return padded_input < kLargestTensor &&
         capped_product({p.depth(), p.out_channels}) < kLargestTensor;
}

// For constant weights this looks only at the op and never at the input's size, so that one packed
// copy serves every shape.
bool onednn_is_faster(const ContextState& context, const Problem& p) {
  if (!kIsX86 || p.exact_input_bits < 8 || largest_extent(p) > kLargestQuickExtent) return false;
  if (p.kind == ProductKind::kOneCallMatMul) {
    // oneDNN would pack each matrix of weights in a pass of its own, which many rows must repay.
    constexpr std::int64_t kRowsToRepayPacking = 256;
    return dnnl_has_dot_products() && p.x.input >= kRowsToRepayPacking;
  }
  if (dnnl_has_dot_products()) return true;
  if (!p.safe_pairs || p.is_depthwise()) return false;
  if (context.allow_saturation || std::string_view(highway_target_name()) != "AVX2") return true;
  // Both multiply in 8 bits here. oneDNN has the tighter loop and the slower epilogue, which
  // decides when sums are short and many. It also pads each tap to four channels.
  const bool short_sums =
      p.depth() <= 192 && p.group_out_channels() >= p.depth() && !p.has_residual;
  return !short_sums && p.group_channels() >= 4;
}

}  // namespace

int useful_threads(const Problem& p) {
  // About 15 microseconds of multiply-adds. An output costs as much again as 16 of them, one of a
  // depthwise kernel 3, and with a single row the time goes into reading the weights.
  constexpr std::int64_t kLeastWork = 1'000'000;
  const std::int64_t per_output = p.depth() * (p.is_depthwise() ? 3 : 1) + 16;
  const std::int64_t work = capped_product({p.rows() + 1, p.out_channels, per_output});
  return static_cast<int>(std::clamp<std::int64_t>(work / kLeastWork, 1, p.threads));
}

std::shared_ptr<const Kernel> build_kernel(const ContextState& context, const Problem& problem) {
  if (problem.rows() == 0 || problem.out_channels == 0) {
    return std::make_shared<EmptyKernel>(problem);
  }
  const bool only_onednn = problem.route == Route::kOneDnn || problem.route == Route::kOneDnnMatMul;
  if (only_onednn && !fits_onednn(problem)) {
    unsupported("route",
                "allows only oneDNN, whose limits are 2^29 elements per tensor, and {} pixels per "
                "window, stride and padding",
                kLargestOneDnnExtent);
  }
  if (only_onednn || (problem.route == Route::kAuto && onednn_is_faster(context, problem) &&
                      fits_onednn(problem))) {
    if (auto kernel = make_onednn_kernel(context, problem)) return kernel;
    if (only_onednn) unsupported("route", "allows only oneDNN, which has no kernel for this call");
  }
  return problem.is_depthwise() ? make_depthwise_kernel(problem) : make_gemm_kernel(problem);
}

}  // namespace qfuse::detail
