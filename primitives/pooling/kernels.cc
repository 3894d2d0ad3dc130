#include "primitives/pooling/kernels.h"

#include <cmath>
#include <limits>
#include <utility>

#include "qfuse/limits.h"

// Chooses a kernel by a rough count of its cycles for one line of the output, with AVX2.

namespace qfuse::detail {
namespace {

constexpr double kUnable = std::numeric_limits<double>::infinity();
constexpr double kVectorBytes = 32;

struct Sizes {
  explicit Sizes(const PoolProblem& problem)
      : averages(problem.kind != PoolKind::kMax),
        channels(static_cast<double>(problem.channels)),
        rows(static_cast<double>(std::min(problem.geometry.y.window, problem.geometry.y.input))),
        columns(static_cast<double>(std::min(problem.geometry.x.window, problem.geometry.x.input))),
        outputs(static_cast<double>(problem.geometry.x.output)) {}

  bool averages;
  double channels;
  /// Of a window, on the image.
  double rows;
  double columns;
  double outputs;
};

double cost_by_pixels(const Sizes& sizes) {
  const double vectors =
      std::ceil(sizes.channels / (sizes.channels < kVectorBytes ? 16 : kVectorBytes));
  const double tap = sizes.averages ? 1.5 : 1;
  return sizes.outputs * (7 + vectors * (sizes.rows * sizes.columns * tap + sizes.averages * 10));
}

double cost_by_lines(const PoolProblem& problem, const Sizes& sizes) {
  const AxisGeometry& x = problem.geometry.x;
  const auto window = static_cast<double>(x.window);
  const auto stride = static_cast<double>(x.stride);
  if (2 * x.window * problem.channels > kLineElements) return kUnable;
  const std::int64_t pixels = pixels_by_lines(problem.geometry);
  // With whole vectors of channels, only windows that overlap a lot have anything to gain.
  if (problem.channels > kMostStridedChannels && (x.stride > 1 || pixels < 16)) return kUnable;
  if (sizes.averages && pixels > limits::kMaxChannels) return kUnable;
  const double lanes = kVectorBytes / (!sizes.averages                   ? 1
                                       : pixels <= kMostPixelsOfShortSum ? 2
                                                                         : 4);
  const double parts =
      std::ceil(sizes.outputs / static_cast<double>(most_outputs_by_lines(problem)));
  const double vectors =
      ((sizes.outputs - parts) * stride + parts * window) * sizes.channels / lanes + 1;
  const double across = std::min(window, 2 + 2 * std::log2(window));
  const double picks = x.stride > 1 ? 1.5 * std::min(sizes.outputs, 2 * vectors) : 0;
  const double borders = std::min(sizes.outputs, static_cast<double>(x.before + x.after) / stride);
  const double means = 4 * sizes.outputs * sizes.channels / lanes + 20 * (1 + borders);
  return 30 * parts + vectors * (sizes.rows + across) * 0.9 + picks + (sizes.averages ? means : 0);
}

double cost_by_windows(const PoolProblem& problem, const Sizes& sizes) {
  if (problem.channels > kMostChannelsByWindows) return kUnable;
  const double row = 4 + 1.5 * sizes.columns * sizes.channels / kVectorBytes;
  return sizes.outputs * ((sizes.averages ? 100 : 70) + sizes.rows * row);
}

}  // namespace

void pool_tile(PoolProblem problem, const PoolTile& tile, const void* input, void* output) {
  auto* kernel = pool_by_pixels;
  if (tile.end_channel - tile.first_channel == problem.channels) {
    // An image of one column lies in memory as one of one row does.
    auto& [y, x] = problem.geometry;
    if (x.input == 1 && x.output == 1) std::swap(y, x);
    const Sizes sizes(problem);
    const double by_lines = cost_by_lines(problem, sizes);
    const double by_windows = cost_by_windows(problem, sizes);
    if (std::min(by_lines, by_windows) < cost_by_pixels(sizes)) {
      kernel = by_lines < by_windows ? pool_by_lines : pool_by_windows;
    }
  }
  kernel(problem, tile, static_cast<const std::uint8_t*>(input),
         static_cast<std::uint8_t*>(output));
}

}  // namespace qfuse::detail
