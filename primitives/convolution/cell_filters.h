#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/store/weight_archive.h"
#include "primitives/convolution/convolution_state.h"
#include "qfuse/transposed_convolution.h"

// A transposed convolution's output falls into cells of `strides` pixels. Each pixel of a cell has
// its own share of the filter's taps, and reads the same few input pixels as the others. So an
// ordinary convolution without stride computes a whole cell, as its output channels.

namespace qfuse::detail {

/// One axis of a transposed convolution's filter, and of the convolution that stands for it.
struct CellAxis {
  [[nodiscard]] std::int64_t span() const { return (window - 1) * dilation + 1; }
  /// Without a stride the convolution keeps the dilation. Otherwise the gaps become zero weights.
  [[nodiscard]] std::int64_t tap_step() const { return stride == 1 ? dilation : 1; }
  [[nodiscard]] std::int64_t taps() const { return (span() - 1) / stride / tap_step() + 1; }
  /// How many input pixels before its own a cell reads.
  [[nodiscard]] std::int64_t reach() const { return (taps() - 1) * tap_step(); }
  /// Which index of the filter a pixel of the cell has at `tap`, or -1 for none.
  [[nodiscard]] std::int64_t filter_index(std::int64_t tap, std::int64_t pixel) const {
    const std::int64_t offset = (reach() - tap * tap_step()) * stride + pixel;
    return offset % dilation == 0 && offset < span() ? offset / dilation : -1;
  }

  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
};

/// A convolution that gives `pixels` of each cell, from the one at `top` and `left` on.
struct CellPart {
  std::int64_t top = 0;
  std::int64_t left = 0;
  Size2D pixels{};
  std::shared_ptr<const ConvolutionState> convolution;
};

struct CellFilters {
  /// Checks all but the options' padding.
  CellFilters(const Context& context, const Names& names, const ConstTensorView& weights,
              const TransposedConvolutionOptions& options);
  /// `op` is one of the archive's, and its parts follow it there.
  CellFilters(const Context& context, const Names& names, const WeightArchive& archive,
              const SavedOp& op);

  /// Adds the filter's sizes to the last of `ops`, and appends the parts.
  void save(const Padding& padding, std::vector<OpToSave>& ops) const;

  CellAxis y;
  CellAxis x;
  std::int64_t channels;
  std::int64_t out_channels;
  /// One for the whole cell. With groups there is one for each pixel, so that a pixel's channels
  /// stay together.
  std::vector<CellPart> parts;

 private:
  /// Lists the parts, without their convolutions.
  void divide_cell(bool has_groups);
};

}  // namespace qfuse::detail
