// Our own depthwise kernel. It interleaves each input row once with itself, one tap to the right,
// so that a 16-bit multiply-add takes two taps of a channel at a time. VNNI takes four.

#include <algorithm>
#include <cstring>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/depthwise/blocking.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/depthwise/depthwise.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/depthwise/lines-inl.h"
#include "primitives/product/drivers/depthwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <bool kDots>
class DepthwiseTask {
 public:
  DepthwiseTask(const Problem& problem, const DepthwiseBlocking& blocking, const KernelCall& call,
                std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch), epilogue_(call.epilogue) {
    if (!b_.turned) return;
    epilogue_.output.stride *= problem.x.output;
    epilogue_.residual.stride *= problem.x.output;
  }

  void run_item(std::int64_t index) {
    b_.for_each_slab(index, [&](const DepthwiseBlocking::Slab& slab) { run_slab(slab); });
  }

 private:
  void run_slab(const DepthwiseBlocking::Slab& slab) {
    const DepthwiseBlocking& b = b_;
    const AxisGeometry& y = b.y;
    const std::int64_t chunks = divide_up(slab.channels, kChunk);
    const std::int64_t slot_size = chunks * b.line_entries * kEntry;
    std::int16_t* weights = b.weights.in(scratch_);
    spread_weights<kDots>(b, call_, slab.channel, slab.channels, weights);

    const LineMaker<kDots> maker(problem_, b, call_, slab.channel, chunks, slab.first_x);
    std::int64_t* line_rows = b.line_rows.in(scratch_);
    const std::int16_t** window_lines = b.window_lines.in(scratch_);
    std::fill_n(line_rows, y.window, -1);
    RowProduct product{
        .lines = window_lines,
        .line_count = 0,
        .weights = weights,
        .chunks = chunks,
        .pixels = slab.pixels,
        .finished_chunks = epilogue_.is_plain_requantization() && !problem_.has_residual
                               ? slab.channels / kChunk
                               : 0,
        .sums = b.sums.in(scratch_)};

    // Output rows one dilation apart have input rows in common, and the lines are a ring of them.
    const std::int64_t ring_step = y.stride % y.window;
    const auto wrap = [&](std::int64_t slot) { return slot >= y.window ? slot - y.window : slot; };
    const std::int64_t starts_end = std::min(slab.end_y, slab.first_y + y.dilation);
    for (std::int64_t start = slab.first_y; start < starts_end; ++start) {
      std::int64_t ring = 0;
      for (std::int64_t out_y = start; out_y < slab.end_y; out_y += y.dilation) {
        std::int64_t count = 0;
        std::int64_t in_y = out_y * y.stride - y.before;
        for (std::int64_t i = 0; i < y.window && in_y < y.input; ++i, in_y += y.dilation) {
          if (in_y < 0) continue;
          if (count == 0) product.weights = weights + i * b.line_weights;
          const std::int64_t slot = wrap(ring + i);
          std::int16_t* lines = b.lines.in(scratch_) + slot * slot_size;
          if (line_rows[slot] != in_y) maker.make(slab.image, in_y, lines);
          line_rows[slot] = in_y;
          window_lines[count++] = lines;
        }
        if (count == 0) {
          window_lines[count++] = b.lines.in(scratch_);
          std::memset(b.lines.in(scratch_), kDots ? call_.input_zero_point : 0, 2 * slot_size);
          line_rows[0] = -1;
        }
        ring = wrap(ring + ring_step);
        product.line_count = count;
        run_row(product, slab, out_y);
      }
    }
  }

  void run_row(const RowProduct& product, const DepthwiseBlocking::Slab& slab, std::int64_t out_y) {
    const std::int64_t row = b_.turned ? slab.first_x : out_y;
    const std::int64_t pixel = (slab.image * problem_.y.output + row) * problem_.x.output +
                               (b_.turned ? out_y : slab.first_x);
    epilogue_.output.data = call_.epilogue.output.from(pixel).data;
    epilogue_.residual.data = call_.epilogue.residual.from(pixel).data;
    multiply_(b_, product, ByteFinisher(epilogue_, 0, slab.channel));
    const std::int64_t done = product.finished_chunks * kChunk;
    if (done == slab.channels) return;
    finish(epilogue_, {product.sums + done, product.chunks * kChunk, 0, product.pixels,
                       slab.channel + done, slab.channels - done});
  }

  const Problem& problem_;
  const DepthwiseBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  const decltype(&multiply_row<kDots, false, 0>) multiply_ = row_multiplier<kDots>(b_);
  /// Its rows are the pixels of the stretch that is being worked on.
  Epilogue epilogue_;
};

TaskRunner<DepthwiseBlocking> depthwise_runner(bool dots) {
  if (dots) return run_task<DepthwiseTask<kMayHaveDots>>;
  return run_task<DepthwiseTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(depthwise_runner);

bool depthwise_is_able(const Problem& p, const Cpu& /*cpu*/) { return p.is_depthwise(); }

// Weights less a zero point need 16 bits.
DepthwiseBlocking::Method method_of_lines(const Problem& p, const Cpu& cpu) {
  using enum DepthwiseBlocking::Method;
  return cpu.runs_dots && !p.weight_zero_points ? kByteLines : kWordLines;
}

Estimate estimate_depthwise(const Problem& p, const Cpu& cpu) {
  return {DepthwiseBlocking::cycles(p, cpu, method_of_lines(p, cpu))};
}

std::shared_ptr<Kernel> make_depthwise(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  const bool dots = method_of_lines(p, cpu) == DepthwiseBlocking::Method::kByteLines;
  const DepthwiseBlocking blocking(p, cpu, method_of_lines(p, cpu));
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(depthwise_runner)(dots),
                          highway_implementation("depthwise", dots), blocking.layout());
}

}  // namespace

constinit const KernelRow kDepthwise{.name = "depthwise",
                                     .backend = KernelRow::Backend::kHighway,
                                     .layout = "depthwise-panels",
                                     .able = depthwise_is_able,
                                     .estimate = estimate_depthwise,
                                     .make = make_depthwise,
                                     .takes_weight_zero_points = true};

}  // namespace qfuse::detail
#endif
