#pragma once

#include <cstddef>
#include <cstdint>

#include "primitives/attention/job.h"

// Attention for many queries, with both products in 16-bit integers.
//
// Each lane of a vector is a query, so softmax needs no sum across lanes, and no query's result
// depends on its neighbours or on the width of a vector. A task rounds a block of keys and values
// once, and passes all its tiles of queries over it. Every step belongs to one token, so a key that
// a query does not see cannot change its result.

namespace qfuse::detail {

inline constexpr std::int32_t kKeyBlock = 64;
/// Rounded keys and values are stored in slabs of kRowPadding channels, of this many pairs. So the
/// products' strides are constants.
inline constexpr std::int64_t kSlabPairs = kKeyBlock * kRowPadding / 2;
/// No score that float32 is fine enough for lies below this.
inline constexpr float kLeastTop = -1e6F;
/// The most queries that a tile has on any target.
inline constexpr std::int64_t kMostTileQueries = 32;

/// What a tile of queries carries from block to block.
struct alignas(kCacheLine) QueryTile {
  template <typename T>
  using Lanes = T[kMostTileQueries];

  Lanes<float> steps, norms, largest_biases;
  /// The largest score so far, and the sum of the weights, which are relative to it.
  Lanes<float> tops, totals;
  /// The same sum, with each weight times the step of its value.
  Lanes<float> masses;
  /// The most that a score could be which float32 is too coarse for.
  Lanes<float> doubts;
  Lanes<std::int32_t> firsts, ends;
  KeyRange seen_by_any, seen_by_all;
  float least_step, largest_step;
  std::int64_t first_row;
  int rows;
  bool is_plain;
};

/// One task's memory, for up to `rows` rows at a time.
struct TileScratch {
  TileScratch(const AttentionJob& job, std::int64_t rows, ScratchLayout& layout);

  DoubleScratch in_double;
  ScratchPart<QueryTile> tiles;
  /// For each tile, `[depth, queries]`, `[depth / 2, queries]` and `[value depth, queries]`.
  ScratchPart<float> queries;
  ScratchPart<std::int32_t> query_pairs;
  ScratchPart<float> sums;
  /// `[keys, depth]`, `[depth / 16, keys, 8]` and `[value depth / 16, keys / 2, 16]`.
  ScratchPart<float> keys;
  ScratchPart<std::int32_t> key_pairs, value_pairs;
  /// `[keys, queries]` and `[keys / 2, queries]`.
  ScratchPart<float> scores, refined;
  ScratchPart<std::int32_t> weight_pairs;
  /// A row for each lane of a vector, on its way to or from being transposed.
  std::int64_t staged_stride;
  ScratchPart<float> staged;
};

void attend_in_tiles(const AttentionJob& job, const QueryRows& rows, const TileScratch& parts,
                     std::byte* scratch);

}  // namespace qfuse::detail
