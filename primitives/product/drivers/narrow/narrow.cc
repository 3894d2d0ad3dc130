// Our own kernel for convolutions with a few channels, or a few in each group. The matrix kernels
// would leave most lanes idle there, and gather far more than they multiply.

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/narrow/blocking.h"
#include "primitives/product/drivers/narrow/layouts.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/narrow/narrow.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/narrow/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <bool kDots>
class NarrowTask {
 public:
  NarrowTask(const Problem& problem, const NarrowBlocking& blocking, const KernelCall& call,
             std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch), epilogue_(call.epilogue) {
    const std::int64_t channels = problem.out_channels;
    std::int32_t* terms = b_.column_terms.in(scratch);
    for (std::int64_t pixel = 0; pixel < b_.fold_pixels; ++pixel, terms += channels) {
      for (std::int64_t i = 0; i < channels; ++i) {
        terms[i] = -call.input_zero_point * call.weights.column_sums[i];
      }
    }
    epilogue_.output.stride = epilogue_.residual.stride = b_.fold_columns;
    if (b_.fold_pixels == 1) return;
    epilogue_.parameters = repeat_channels(epilogue_.parameters, channels, b_.fold_pixels,
                                           b_.epilogue_arrays.in(scratch));
  }

  void run_item(std::int64_t item) {
    const std::int64_t first_x = item % b_.stretches * b_.stretch_folds * b_.fold_pixels;
    const std::int64_t end_x = std::min(first_x + b_.stretch_folds * b_.fold_pixels, b_.x.output);
    const std::int64_t first_y = item / b_.stretches % b_.bands * b_.band_rows;
    const std::int64_t image = item / b_.stretches / b_.bands;
    const std::int64_t rows = std::min(b_.band_rows, b_.y.output - first_y);
    copy_input(image, first_y * b_.y.stride - b_.y.before, (rows - 1) * b_.y.stride + b_.y.span(),
               first_x * b_.x.stride - b_.x.before);

    const std::int64_t strip_pixels = b_.strip_folds * b_.fold_pixels;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t x = first_x; x < end_x; x += strip_pixels) {
        const std::int64_t corner = row * b_.y.stride * b_.copy_width + (x - first_x) * b_.x.stride;
        run_strip(b_.copy.in(scratch_) + corner * problem_.channels,
                  (image * b_.y.output + first_y + row) * b_.x.output + x,
                  std::min(strip_pixels, end_x - x));
      }
    }
  }

 private:
  // As unsigned codes, with the zero point in the padding.
  void copy_input(std::int64_t image, std::int64_t top, std::int64_t rows,
                  std::int64_t left) const {
    const std::int64_t channels = problem_.channels;
    const std::int64_t length = b_.copy_width * channels;
    const std::int64_t begin = std::clamp<std::int64_t>(-left, 0, b_.copy_width) * channels;
    const std::int64_t end = std::clamp((b_.x.input - left) * channels, begin, length);
    const std::uint8_t flip = call_.input_flip;
    std::uint8_t* __restrict out = b_.copy.in(scratch_);
    if (begin > 0 || end < length || top < 0 || top + rows > b_.y.input) {
      std::memset(out, call_.input_zero_point, rows * length);
    }
    for (std::int64_t y = top; y < top + rows && begin < end; ++y, out += length) {
      if (y < 0 || y >= b_.y.input) continue;
      const std::uint8_t* in =
          call_.input + (((image * b_.y.input + y) * b_.x.input + left) * channels + begin);
      for (std::int64_t i = 0; i < end - begin; ++i) out[begin + i] = in[i] ^ flip;
    }
  }

  void run_strip(const std::uint8_t* corner, std::int64_t first_pixel, std::int64_t pixels) {
    const std::int64_t whole =
        pixels >> std::countr_zero(static_cast<std::uint64_t>(b_.fold_pixels));
    const std::int64_t rest = (pixels - whole * b_.fold_pixels) * problem_.out_channels;
    std::int32_t* sums = b_.sums.in(scratch_);
    const Strip strip{corner,
                      b_.fold_pixels * b_.x.stride * problem_.channels,
                      whole + (rest > 0 ? 1 : 0),
                      reinterpret_cast<const std::int8_t*>(call_.weights.packed),
                      b_.column_terms.in(scratch_),
                      sums};
    if (b_.method == NarrowBlocking::Method::kRuns) {
      multiply_runs<kDots>(b_, strip);
    } else {
      b_.loads == 1 ? multiply_folds<kDots, 1>(b_, strip) : multiply_folds<kDots, 0>(b_, strip);
    }
    epilogue_.output.data = call_.epilogue.output.from(first_pixel).data;
    epilogue_.residual.data = call_.epilogue.residual.from(first_pixel).data;
    const std::int64_t columns = b_.fold_columns;
    if (whole > 0) finish(epilogue_, {sums, columns, 0, whole, 0, columns});
    if (rest > 0) finish(epilogue_, {sums + whole * columns, columns, whole, 1, 0, rest});
  }

  const Problem& problem_;
  const NarrowBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  /// Its rows are the folds of the strip that is being worked on.
  Epilogue epilogue_;
};

TaskRunner<NarrowBlocking> narrow_runner(bool dots) {
  if (dots) return run_task<NarrowTask<kMayHaveDots>>;
  return run_task<NarrowTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(narrow_runner);

using Method = NarrowBlocking::Method;

bool narrow_is_able(const Problem& p, const Cpu& /*cpu*/) {
  return p.kind == ProductKind::kConvolution && NarrowBlocking::fits(p);
}

bool able_in_runs(const Problem& p, const Cpu& cpu) {
  return narrow_is_able(p, cpu) && p.group_channels() > 1;
}

template <Method kMethod>
Estimate estimate_narrow(const Problem& p, const Cpu& cpu) {
  return {NarrowBlocking::cycles(p, cpu, kMethod)};
}

template <Method kMethod>
std::shared_ptr<Kernel> make_narrow(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  const bool dots = cpu.runs_dots;
  NarrowBlocking blocking(p, cpu, kMethod);
  const std::size_t table_bytes =
      blocking.shuffles.size() + 4 * (blocking.tap_offsets.size() + blocking.load_offsets.size());
  std::shared_ptr<Kernel> kernel =
      make_task_kernel(p, std::move(blocking), HWY_DYNAMIC_DISPATCH(narrow_runner)(dots),
                       highway_implementation(p.is_depthwise() ? "depthwise" : "convolution", dots),
                       kMethod == Method::kFolds ? fold_layout(p) : run_layout(p));
  kernel->extra_bytes += table_bytes;
  return kernel;
}

}  // namespace

constinit const KernelRow kNarrowFolds{.name = "narrow-folds",
                                       .backend = KernelRow::Backend::kHighway,
                                       .layout = "folds",
                                       .able = narrow_is_able,
                                       .estimate = estimate_narrow<Method::kFolds>,
                                       .make = make_narrow<Method::kFolds>};

constinit const KernelRow kNarrowRuns{.name = "narrow-runs",
                                      .backend = KernelRow::Backend::kHighway,
                                      .layout = "runs",
                                      .able = able_in_runs,
                                      .estimate = estimate_narrow<Method::kRuns>,
                                      .make = make_narrow<Method::kRuns>};

}  // namespace qfuse::detail
#endif
