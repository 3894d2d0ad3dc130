#include "primitives/product/drivers/onednn/bands.h"

#include <algorithm>
#include <utility>

#include "lib/support/integers.h"
#include "primitives/product/drivers/onednn/weights.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

// A band that takes this much stays in a core's second-level cache from one step to the next.
constexpr std::int64_t kBytesPerThread = 1 << 20;
// Each band reads all the weights, which fewer pixels do not repay.
constexpr std::int64_t kLeastPixels = 64;
// Weights that come with the call are packed for each band.
constexpr std::int64_t kLeastRowsForPacking = 256;

// The part of a workspace that grows with the band.
std::int64_t band_bytes(const Solution& solution, bool can_overhang) {
  const Statement& s = solution.statement;
  const auto input = static_cast<std::int64_t>(s.input.get_size());
  const auto output = static_cast<std::int64_t>(s.output.get_size());
  std::int64_t bytes = solution.choice.scratchpad_bytes();
  if (s.rewrites_input() || can_overhang) bytes += input;
  if (s.problem.transposed_input) bytes += s.problem.rows() * s.problem.channels;
  if (!s.fusion || can_overhang) bytes += output * (s.form.digit_bits < 8 ? 2 : 1);
  return bytes;
}

std::optional<DnnlPlan> plan_shared_bands(const Executor& executor, int threads, const Bands& bands,
                                          DnnlOp op) {
  std::optional<Solution> solution = solve(executor, threads, bands.part(), op);
  if (!solution) return std::nullopt;
  return DnnlPlan{bands, std::move(*solution), false, threads};
}

// Shrinks the bands until one fits a thread's share, and there are enough for all threads.
std::optional<DnnlPlan> plan_band_per_task(const Problem& p, int threads, DnnlOp op) {
  const std::int64_t least =
      p.kind == ProductKind::kOneCallMatMul ? kLeastRowsForPacking : kLeastPixels;
  Bands bands(p, std::max(least, divide_up(p.rows(), threads)));
  while (true) {
    std::optional<Solution> solution = solve(Executor::serial(), 1, bands.part(), op);
    if (!solution) return std::nullopt;
    const std::int64_t pixels = bands.part().rows();
    const std::int64_t parts = divide_up(band_bytes(*solution, true), kBytesPerThread);
    const Bands smaller(p, std::max(least, pixels / parts));
    if (parts == 1 || smaller.part().rows() >= pixels) {
      const auto tasks = static_cast<int>(std::min<std::int64_t>(threads, bands.count(p.rows())));
      return DnnlPlan{bands, std::move(*solution), true, tasks};
    }
    bands = smaller;
  }
}

std::optional<DnnlPlan> plan_within_memory(const Executor& executor, const Problem& p, int threads,
                                           DnnlOp op) {
  const Bands whole(p, p.rows());
  // A batch of matrices is done in one loop over threads, rather than in several for each.
  if (threads > 1 && whole.count(p.rows()) >= threads) return plan_band_per_task(p, threads, op);
  std::optional<DnnlPlan> plan = plan_shared_bands(executor, threads, whole, op);
  if (!plan) return plan;
  const std::int64_t bytes = band_bytes(plan->solution, false);
  if (bytes <= threads * kBytesPerThread) return plan;
  std::optional<DnnlPlan> cut = plan_band_per_task(p, threads, op);
  if (!cut || (cut->solution.choice.kind().is_slow() && !plan->solution.choice.kind().is_slow())) {
    return plan;
  }
  // Leaving threads idle must save much memory.
  const std::int64_t least_gain = cut->tasks == threads ? 1 : 2;
  const bool saves = bytes > least_gain * cut->tasks * band_bytes(cut->solution, true);
  return saves ? std::move(cut) : std::move(plan);
}

// oneDNN's convolution takes no layout but the one that it picks from the image's size and its
// threads. So this looks for bands for which it picks the op's. They may be made for more threads
// than run them.
std::optional<DnnlPlan> plan_for_layout(const Problem& p, const DnnlPlan& unconstrained) {
  const int threads = unconstrained.tasks;
  const std::int64_t most_bytes =
      2 * std::max(kBytesPerThread, band_bytes(unconstrained.solution, true));
  const auto made_for_amx = [](const Solution& s) { return s.choice.kind().amx; };
  std::int64_t pixels = divide_up(p.rows(), threads);
  if (unconstrained.band_per_task) pixels = unconstrained.bands.part().rows();
  for (Bands bands(p, pixels); true;) {
    pixels = bands.part().rows();
    const auto tasks = static_cast<int>(std::min<std::int64_t>(threads, bands.count(p.rows())));
    // Counts that share the work out unevenly lead oneDNN to narrower blocks of channels.
    for (const int made_for : {1, 4, 7, 32, 48, 96}) {
      for (const bool border : {false, true}) {
        if (2 * tasks < threads || (border && !has_padding(bands.part()))) continue;
        std::optional<Solution> solution =
            solve(Executor::serial(), made_for, bands.part(), DnnlOp::kConvolution, border);
        if (solution && layout_id(*solution) == p.weights_layout &&
            made_for_amx(*solution) == made_for_amx(unconstrained.solution) &&
            band_bytes(*solution, true) <= most_bytes) {
          return DnnlPlan{bands, std::move(*solution), true, tasks};
        }
      }
    }
    bands = Bands(p, std::max(pixels / 2, kLeastPixels));
    if (bands.part().rows() >= pixels) return {};
  }
}

}  // namespace

Bands::Bands(const Problem& whole, std::int64_t pixels)
    : whole_rows_(whole.rows()), image_{whole.y, whole.x}, part_(whole) {
  const std::int64_t image = whole.y.output * whole.x.output;
  if (whole.is_flat()) {
    stretches_ = whole.matrices();
    const std::int64_t rows = whole.rows() / stretches_;
    if (pixels < rows) {
      part_ = whole.with_rows(std::min(rows, balanced(rows, pixels, 16)));
    } else if (stretches_ > 1) {
      part_ = whole.with_rows(rows);
    }
    if (stretches_ > 1) part_.batch = 1;
  } else if (pixels >= image) {
    cut_ = Cut::kImages;
    part_.batch = balanced(whole.batch, pixels / image, 1);
  } else {
    cut_image(pixels);
  }
}

void Bands::cut_image(std::int64_t pixels) {
  const auto shorten = [](AxisGeometry& axis, std::int64_t outputs) {
    axis.output = outputs;
    axis.input = (outputs - 1) * axis.stride + axis.span();
    axis.before = axis.after = 0;
  };
  AxisGeometry& y = part_.y;
  AxisGeometry& x = part_.x;
  cut_ = pixels < x.output ? Cut::kRowParts : Cut::kImageRows;
  stretches_ = std::exchange(part_.batch, 1) * (cut_ == Cut::kRowParts ? y.output : 1);
  std::int64_t rows = balanced(y.output, std::max<std::int64_t>(pixels / x.output, 1), 1);
  // A single row needs none of the input rows that a dilated window skips.
  constexpr std::int64_t kLeastWidth = 16;
  if (x.output >= kLeastWidth && y.span() > 2 * rows * y.window) rows = 1;
  if (rows == 1 && y.window > 1) row_step_ = std::exchange(y.dilation, 1);
  shorten(y, rows);
  if (cut_ == Cut::kRowParts) shorten(x, balanced(x.output, pixels, 1));
}

bool Bands::can_overhang() const {
  if (cut_ == Cut::kImageRows || cut_ == Cut::kRowParts) return true;
  const std::int64_t length = whole_rows_ / stretches_;
  return length % part_.rows() != 0 || (cut_ == Cut::kMatrixRows && length <= kMostPaddedRows);
}

std::int64_t Bands::count(std::int64_t rows) const {
  return stretches_ * divide_up(rows / stretches_, part_.rows());
}

Band Bands::at(std::int64_t index, const KernelCall& call) const {
  const auto& [y, x] = image_;
  const std::int64_t length = call.rows / stretches_;
  const std::int64_t per_stretch = divide_up(length, part_.rows());
  const std::int64_t stretch = index / per_stretch;
  const std::int64_t start = index % per_stretch * part_.rows();
  const std::int64_t first = stretch * length + start;
  const std::int64_t pixels = std::min(part_.rows(), length - start);
  switch (cut_) {
    case Cut::kMatrixRows:
      return {stretch * call.matrix_rows + start, pixels, stretch, start};
    case Cut::kImages:
      return {first, pixels, index * part_.batch};
    case Cut::kImageRows:
      return {first, pixels, stretch, start / x.output * y.stride - y.before};
    case Cut::kRowParts:
      break;
  }
  return {first, pixels, stretch / y.output, stretch % y.output * y.stride - y.before,
          start * x.stride - x.before};
}

std::optional<DnnlPlan> plan_for_onednn(const ContextState& context, const Problem& problem,
                                        DnnlOp op) {
  const int threads = onednn_effort(problem, context.cpu()).tasks;
  std::optional<DnnlPlan> plan = plan_within_memory(context.executor, problem, threads, op);
  if (plan && problem.weights_layout != 0 && op == DnnlOp::kConvolution &&
      layout_id(plan->solution) != problem.weights_layout) {
    if (std::optional<DnnlPlan> fitted = plan_for_layout(problem, *plan)) return fitted;
  }
  return plan;
}

}  // namespace qfuse::detail
