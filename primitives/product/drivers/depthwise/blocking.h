#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// How our depthwise kernels cut a problem into items: a band of output rows, by a stretch of
/// them, by some slabs. A slab is a few chunks of channels that are worked on together.
struct DepthwiseBlocking : TaskBlocking {
  enum class Method : std::uint8_t {
    kWordLines,  ///< Gathers lines of entries in 16 bits.
    kByteLines,  ///< Gathers lines of entries in 8 bits, for VNNI.
    kDirect,     ///< Makes such entries in registers, and needs no lines.
    kNibbles,    ///< Makes entries of two bytes in registers, for weights in halves.
  };

  /// One slab of an item.
  struct Slab {
    std::int64_t image;
    std::int64_t first_y;
    std::int64_t end_y;
    std::int64_t first_x;
    std::int64_t pixels;
    std::int64_t channel;
    std::int64_t channels;
  };

  DepthwiseBlocking(const Problem& problem, const Cpu& cpu, Method method);
  /// Of the whole problem, on one core.
  static double cycles(const Problem& problem, const Cpu& cpu, Method method);

  /// The same for all methods.
  [[nodiscard]] std::shared_ptr<const WeightLayout> layout() const;

  template <typename Work>
  void for_each_slab(std::int64_t item, const Work& work) const {
    const std::int64_t first_slab = item % slab_ranges * item_slabs;
    item /= slab_ranges;
    const std::int64_t first_x = item % stretches * stretch_width;
    item /= stretches;
    const std::int64_t first_y = item % bands * band_rows;
    for (std::int64_t slab = first_slab; slab < std::min(first_slab + item_slabs, slabs); ++slab) {
      const std::int64_t channel = slab * slab_chunks * kChunk;
      work(Slab{item / bands, first_y, std::min(first_y + band_rows, y.output), first_x,
                std::min(stretch_width, x.output - first_x), channel,
                std::min(slab_chunks * kChunk, out_channels - channel)});
    }
  }

  /// The size of an entry, in 16-bit values. For each channel of a chunk, it has a set of taps of
  /// the window's row: two in 16 bits each, or with VNNI four bytes.
  static constexpr std::int64_t kEntry = 2 * kChunk;
  /// In chunks, for the methods with lines.
  static constexpr std::int64_t kWidestSlab = 8;
  /// The most chunks and the pixels of kDirect's tile.
  static constexpr int kDirectChunks = 4;
  static constexpr int kDirectPixels = 4;
  static constexpr int kMostNibbleTaps = 128;

  /// A window of one column is walked with the axes swapped, so that its taps make sets.
  bool turned;
  AxisGeometry x;
  AxisGeometry y;
  /// The bytes from one input pixel to the next along these axes.
  std::int64_t x_step;
  std::int64_t y_step;

  std::int64_t out_channels;
  std::int64_t entry_taps;
  std::int64_t tap_sets;
  /// Whether two neighbouring outputs read the same entries, the second with its weights moved by
  /// one tap. A window that does not fill its last set has room for that, and it halves the
  /// entries.
  bool twins;
  /// The size of a chunk's weights as spread_weights() writes them: for a row of the window, and
  /// for all.
  std::int64_t line_weights;
  std::int64_t chunk_weights;
  std::int64_t stretch_width = 0;
  std::int64_t stretches = 0;
  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t slab_chunks = 0;
  std::int64_t slabs = 0;
  std::int64_t item_slabs = 0;
  std::int64_t slab_ranges = 0;

  /// A line holds one chunk of an input row as runs of entries, `entry_step` input pixels apart.
  /// From one output pixel or twins to the next, and from one set of taps to the next, are so many
  /// entries.
  std::int64_t runs = 1;
  std::int64_t run_entries = 0;
  std::int64_t line_entries = 0;
  std::int64_t entry_step = 0;
  std::int64_t pixel_entries = 0;
  std::int64_t tap_entries = 0;

  // In the scratch memory of one task.
  ScratchPart<std::int16_t> weights;
  ScratchPart<std::int16_t> lines;
  ScratchPart<std::int64_t> line_rows;
  ScratchPart<const std::int16_t*> window_lines;
  ScratchPart<std::int32_t> sums;
  /// Of a slab, for kNibbles: a pixel of the padding, and a copy of the input's last.
  ScratchPart<std::uint8_t> pixels;

 private:
  void size_slabs_for_lines();
  void lay_out_lines();
  void cut_into_items(const Problem& problem);
};

}  // namespace qfuse::detail
