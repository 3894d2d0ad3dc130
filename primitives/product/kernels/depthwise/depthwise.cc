// Our own depthwise kernel. It interleaves each input row once with itself, one tap to the right,
// so that a 16-bit multiply-add takes two taps of a channel at a time.

#include <algorithm>
#include <memory>

#include "lib/support/cpu.h"
#include "lib/support/simd.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/kernels/depthwise/blocking.h"
#include "primitives/product/kernels/task_kernel.h"
#include "primitives/product/weights/panel_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/kernels/depthwise/depthwise.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/kernels/depthwise/lines-inl.h"
#include "primitives/product/kernels/depthwise/row-inl.h"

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
    const std::int64_t first_slab = index % b_.slab_ranges * b_.item_slabs;
    index /= b_.slab_ranges;
    first_x_ = index % b_.stretches * b_.stretch_width;
    index /= b_.stretches;
    first_y_ = index % b_.bands * b_.band_rows;
    image_ = index / b_.bands;
    const std::int64_t end_slab = std::min(first_slab + b_.item_slabs, b_.slabs);
    for (std::int64_t slab = first_slab; slab < end_slab; ++slab) {
      run_slab(slab * b_.slab_chunks * kChunk);
    }
  }

 private:
  void run_slab(std::int64_t channel) {
    const DepthwiseBlocking& b = b_;
    const AxisGeometry& y = b.y;
    const std::int64_t channels = std::min(b.slab_chunks * kChunk, problem_.out_channels - channel);
    const std::int64_t chunks = divide_up(channels, kChunk);
    const std::int64_t line_weights = b.tap_pairs * (b.twins ? 2 : 1) * kEntry;
    const std::int64_t slot_size = chunks * b.line_entries * kEntry;
    std::int16_t* weights = b.weights.in(scratch_);
    const auto* packed = reinterpret_cast<const std::int8_t*>(call_.weights.packed);
    widen_weights(b, packed + channel * y.window * b.tap_pairs * 2, channels, weights);

    const LineMaker maker(problem_, b, call_, channel, chunks, first_x_);
    std::int64_t* line_rows = b.line_rows.in(scratch_);
    const std::int16_t** window_lines = b.window_lines.in(scratch_);
    std::fill_n(line_rows, y.window, -1);
    RowProduct product{.lines = window_lines,
                       .line_count = 0,
                       .weights = weights,
                       .chunk_weights = y.window * line_weights,
                       .chunks = chunks,
                       .pixels = std::min(b.stretch_width, b.x.output - first_x_),
                       .finished_chunks = ByteFinisher::takes(epilogue_) && !problem_.has_residual
                                              ? channels / kChunk
                                              : 0,
                       .sums = b.sums.in(scratch_)};

    // Output rows one dilation apart have input rows in common, and the lines are a ring of them.
    const std::int64_t ring_step = y.stride % y.window;
    const auto wrap = [&](std::int64_t slot) { return slot >= y.window ? slot - y.window : slot; };
    const std::int64_t end_y = std::min(first_y_ + b.band_rows, y.output);
    for (std::int64_t start = first_y_; start < std::min(end_y, first_y_ + y.dilation); ++start) {
      std::int64_t ring = 0;
      for (std::int64_t out_y = start; out_y < end_y; out_y += y.dilation) {
        std::int64_t count = 0;
        std::int64_t in_y = out_y * y.stride - y.before;
        for (std::int64_t i = 0; i < y.window && in_y < y.input; ++i, in_y += y.dilation) {
          if (in_y < 0) continue;
          if (count == 0) product.weights = weights + i * line_weights;
          const std::int64_t slot = wrap(ring + i);
          std::int16_t* lines = b.lines.in(scratch_) + slot * slot_size;
          if (line_rows[slot] != in_y) maker.make(image_, in_y, lines);
          line_rows[slot] = in_y;
          window_lines[count++] = lines;
        }
        if (count == 0) {
          window_lines[count++] = b.lines.in(scratch_);
          std::fill_n(b.lines.in(scratch_), slot_size, 0);
          line_rows[0] = -1;
        }
        ring = wrap(ring + ring_step);
        product.line_count = count;
        run_row(product, out_y, channel, channels);
      }
    }
  }

  void run_row(const RowProduct& product, std::int64_t out_y, std::int64_t channel,
               std::int64_t channels) {
    const std::int64_t row = b_.turned ? first_x_ : out_y;
    const std::int64_t pixel =
        (image_ * problem_.y.output + row) * problem_.x.output + (b_.turned ? out_y : first_x_);
    epilogue_.output.data = call_.epilogue.output.from(pixel).data;
    epilogue_.residual.data = call_.epilogue.residual.from(pixel).data;
    multiply_(b_, product, ByteFinisher(epilogue_, 0, channel));
    const std::int64_t done = product.finished_chunks * kChunk;
    if (done == channels) return;
    finish(epilogue_, {product.sums + done, product.chunks * kChunk, 0, product.pixels,
                       channel + done, channels - done});
  }

  const Problem& problem_;
  const DepthwiseBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  const decltype(&multiply_row<kDots, false, 0>) multiply_ = row_multiplier<kDots>(b_);
  /// Its rows are the pixels of the stretch that is being worked on.
  Epilogue epilogue_;

  std::int64_t image_ = 0;
  std::int64_t first_y_ = 0;
  std::int64_t first_x_ = 0;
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

bool able(const Problem& p, const Cpu& /*cpu*/) { return p.is_depthwise(); }

float cost(const Problem& p, const Cpu& /*cpu*/) {
  // It gathers the input anew for each chunk. The matrix kernel does so once for all outputs of a
  // channel, which is better where windows are large or hardly overlap.
  const bool many_outputs = p.group_out_channels() >= (p.channels == 1 ? kChunk : 4 * kChunk);
  return many_outputs && (p.depth() > 64 || std::max(p.x.stride, p.y.stride) > 2) ? 1.9F : 0.5F;
}

std::shared_ptr<Kernel> make(const ContextState& /*context*/, const Problem& p) {
  const bool dots = highway_has_dot_products();
  const DepthwiseBlocking blocking(p);
  const PanelLayout::Sizes sizes{.columns = p.out_channels,
                                 .runs = blocking.y.window,
                                 .run_length = blocking.x.window,
                                 .padded_run_length = 2 * blocking.tap_pairs};
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(depthwise_runner)(dots),
                          highway_implementation("depthwise", dots),
                          std::make_shared<PanelLayout>(sizes));
}

}  // namespace

constinit const KernelRow kDepthwise{.name = "depthwise",
                                     .backend = KernelRow::Backend::kHighway,
                                     .layout = "depthwise-panels",
                                     .able = able,
                                     .exact = always_exact,
                                     .cost = cost,
                                     .make = make};

}  // namespace qfuse::detail
#endif
