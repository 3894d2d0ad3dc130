#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/cache/packed_weights.h"
#include "lib/cpu/cpu.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/problem.h"
#include "primitives/product/weights/pack.h"
#include "primitives/product/weights/quad_layout.h"

// A micro-kernel multiplies some rows by some columns. The driver in drivers/gemm/ does the rest:
// threads, gathering a convolution's windows, cutting for the caches, and the epilogue.

namespace qfuse::detail {

/// The rows that a task multiplies by all its columns.
struct RowBlock {
  /// `(byte ^ flip)` as uint8, less the row's zero point, is a value. Each row can be read up to a
  /// multiple of MicroKernel::load_bytes. `flip` is 0 for a micro-kernel without `stage`.
  const std::uint8_t* codes;
  std::int64_t stride;
  std::int64_t rows;
  std::int64_t depth;
  std::uint8_t flip;
  std::int32_t zero_point;
  /// If not null, these replace `zero_point`.
  const std::int32_t* row_zero_points;
  /// If it has them, each is added to all sums of its row. `stage` may change or set them.
  std::int32_t* row_terms;
  bool has_row_terms;
  /// MicroKernel::staged_bytes for each row, for `stage` to fill.
  std::byte* staged;

  /// What follows the last panel of constant weights.
  const std::byte* weights_end;
  /// WeightSource::flip, of weights that come with the call.
  std::uint8_t weight_flip;
  /// For one that may decline: about how many columns share the work of staging, and the
  /// cycles_per_product of the micro-kernel that would take over, over its own.
  std::int64_t columns;
  double slowdown_of_rival;

  [[nodiscard]] std::int32_t zero_point_of(std::int64_t row) const {
    return row_zero_points != nullptr ? row_zero_points[row] : zero_point;
  }
};

/// Some rows of a block times a few columns, over a stretch of the depth. The same weights come
/// with each strip of rows in turn, from row 0 on.
struct Pass {
  std::int64_t first_row;
  std::int64_t rows;
  /// After the first stretch, `sums` holds those of the earlier ones. The depth is padded.
  std::int64_t first_k;
  std::int64_t depth;
  std::int64_t columns;

  /// The packed weights from `first_k` on, and the whole depth of their panels. Without
  /// MicroKernel::pack, weights that come with the call are in `matrix` instead. In the default
  /// layout, a weight is at `column / 16 * 16 * panel_depth + k / 4 * 64 + column % 16 * 4 + k %
  /// 4`.
  const std::int8_t* panels;
  std::int64_t panel_depth;
  ByteMatrix matrix;
  /// How many columns the matrix has from this pass on.
  std::int64_t columns_left;
  /// Null for weights that come with the call.
  const std::int32_t* column_sums;

  /// Scratch memory that lasts from strip to strip: MicroKernel::prepared_bytes for each weight of
  /// whole panels, and a value for each column.
  std::byte* prepared;
  std::int32_t* column_terms;

  /// Where the exact sums go, with the pass's first row first. There is room for whole panels.
  std::int32_t* sums;
  std::int64_t sum_stride;
  /// If not null, it writes the output in place of `sums`, from this place on.
  const Epilogue* epilogue;
  std::int64_t output_row;
  std::int64_t output_column;
};

struct MicroKernel {
  /// Its register tile. Items and passes are whole tiles where they can be.
  std::int64_t tile_rows = 4;
  std::int64_t tile_columns = kChunk;
  std::int64_t load_bytes = 4;
  /// The weights of one pass, which should stay in the first-level cache.
  std::int64_t cached_weights = 16384;
  /// Whether a pass may take a part of the depth.
  bool splits_depth = false;
  std::int64_t staged_bytes = 0;
  std::int64_t prepared_bytes = 0;
  /// If not 0, it can do an Epilogue::is_plain_requantization() for a multiple of these columns,
  /// and an Epilogue::is_plain_scaling() for whole chunks.
  std::int64_t finished_columns = 0;
  bool has_dot_products = false;

  /// Cycles for each multiply-add, for staging each input, and for each weight in each block.
  double cycles_per_product = 0;
  double cycles_per_input = 0;
  double cycles_per_weight = 0;

  /// How it wants constant weights. Columns and depth are padded to these multiples there.
  std::shared_ptr<const WeightLayout> (*layout)(const Problem&, const Cpu&) = quad_layout;
  std::int64_t column_multiple = kChunk;
  std::int64_t depth_multiple = 4;
  /// Packs weights that come with the call in the same way. It may be null.
  void (*pack)(const PackSource&, std::int8_t*) = pack_quads;

  /// Rewrites a block's rows for `multiply`. It may be null. If `may_decline` is set, it returns
  /// false for rows that do not suit it, and the fastest other micro-kernel takes them.
  bool (*stage)(RowBlock&) = nullptr;
  bool may_decline = false;
  void (*multiply)(const RowBlock&, const Pass&) = nullptr;
};

/// Nothing if it cannot run the problem on that CPU. This must be pure, and cheap.
using MicroKernelOf = std::optional<MicroKernel> (*)(const Problem&, const Cpu&);

}  // namespace qfuse::detail
