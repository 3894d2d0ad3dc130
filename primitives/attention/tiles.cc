#include "primitives/attention/tiles.h"

#include <span>
#include <utility>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/tiles.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/scores-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// What scales a tile's earlier sums, and the products of a block's rounded weights.
struct BlockFactors {
  HWY_ALIGN float decays[kTileQueries];
  HWY_ALIGN float steps[kTileQueries];
};

/// Turns one vector of queries' scores into rounded weights, which include the values' steps.
template <bool kReproducible>
HWY_NOINLINE void weigh_block(const TileTask& task, QueryTile& tile, int lane, KeyRange keys,
                              BlockFactors& factors) {
  float* const first = task.parts.scores.in(task.scratch) + keys.first * kTileQueries + lane;
  float* const end = first + (keys.end - keys.first) * kTileQueries;
  const Floats old_top = floats_at(tile.tops + lane);
  // Rounded to a whole number, it merges with the rounding of the exponent. Scores too large for
  // that are doubted anyway.
  const Floats shift = hn::Sub(
      splat(kRounder), largest_scores(tile, lane, keys, task.parts.scores.in(task.scratch)));
  const Floats top = hn::Sub(splat(kRounder), shift);

  Floats total = splat(0), sum = splat(0), largest = splat(0);
  const float* value_steps = task.value_steps + keys.first;
  _Pragma("GCC unroll 2") for (float* at = first; at != end;
                               at += 2 * kTileQueries, value_steps += 2) {
    const Floats even = shifted_weight<kReproducible>(floats_at(at), shift);
    const Floats odd = shifted_weight<kReproducible>(floats_at(at + kTileQueries), shift);
    const Floats even_term = hn::Mul(even, splat(value_steps[0]));
    const Floats odd_term = hn::Mul(odd, splat(value_steps[1]));
    put(even_term, at);
    put(odd_term, at + kTileQueries);
    total = hn::Add(total, hn::Add(even, odd));
    sum = hn::Add(sum, hn::Add(even_term, odd_term));
    largest = hn::Max(largest, hn::Max(even_term, odd_term));
  }
  const Floats decay = weight_of<kReproducible>(hn::Sub(old_top, top));
  const Floats step = hn::Max(hn::Max(hn::Mul(sum, splat(1 / kSumOfWeights)), splat(1e-37F)),
                              hn::Mul(largest, splat(1 / kLargestWord)));
  put(top, tile.tops + lane);
  put(multiply_add<true>(floats_at(tile.totals + lane), decay, total), tile.totals + lane);
  put(multiply_add<true>(floats_at(tile.masses + lane), decay, sum), tile.masses + lane);
  put(decay, factors.decays + lane);
  put(step, factors.steps + lane);

  const Floats inverse = hn::Div(splat(1), step);
  std::int32_t* pairs = task.parts.weight_pairs.in(task.scratch) + lane;
  for (const float* at = first; at != end; at += kProductStep * kTileQueries) {
    unrolled<kProductStep / 2>([&](int i) QFUSE_INLINE {
      const float* even = at + 2 * i * kTileQueries;
      hn::Store(round_to_pairs<kReproducible>(floats_at(even), inverse,
                                              floats_at(even + kTileQueries), inverse),
                kSums, pairs);
      pairs += kTileQueries;
    });
  }
}

template <bool kDots, int kWidth>
HWY_NOINLINE void add_block_values(const TileTask& task, const QueryTile& tile, KeyRange keys,
                                   const BlockFactors& factors) {
  const std::int32_t* values =
      task.parts.value_pairs.in(task.scratch) + keys.first / 2 * kRowPadding;
  const std::int32_t* weights = task.parts.weight_pairs.in(task.scratch);
  float* sums = task.sums(tile);
  for (std::uint64_t c = 0, depth = task.job.values.depth(); c < depth;
       c += kTileKeys, sums += kTileKeys * kTileQueries) {
    Tile<kTileKeys, kWidth> products;
    multiply_pairs<kDots, false>(values + c / kRowPadding * kSlabPairs + c % kRowPadding, weights,
                                 (keys.end - keys.first) / 2, products);
    unrolled<kWidth>([&](int v) QFUSE_INLINE {
      const Floats decay = floats_at(factors.decays + v * kLanes);
      const Floats step = floats_at(factors.steps + v * kLanes);
      unrolled<kTileKeys>([&](int row) QFUSE_INLINE {
        float* at = sums + row * kTileQueries + v * kLanes;
        // A decay is a power of two, so it does not matter whether this is fused.
        put(hn::MulAdd(floats_at(at), decay,
                       hn::Mul(hn::ConvertTo(kFloats, products.at(row, v)), step)),
            at);
      });
    });
  }
}

/// The kernels for one width of tile.
struct TileKernels {
  void (*score_in_words)(const TileTask&, const QueryTile&, KeyRange);
  ScoreInFloats score_in_floats;
  void (*weigh)(const TileTask&, QueryTile&, int, KeyRange, BlockFactors&);
  void (*add_values)(const TileTask&, const QueryTile&, KeyRange, const BlockFactors&);
};

template <int kWidth>
TileKernels tile_kernels(const AttentionJob& job) {
  // Targets without a fused multiply-add need no second copy.
  constexpr bool kIsPlain = !HWY_NATIVE_FMA;
  return {job.runs_dots ? score_in_words<kMayHaveDots, kWidth> : score_in_words<false, kWidth>,
          job.reproducible ? score_in_floats<true, kWidth> : score_in_floats<kIsPlain, kWidth>,
          job.reproducible ? weigh_block<true> : weigh_block<kIsPlain>,
          job.runs_dots ? add_block_values<kMayHaveDots, kWidth> : add_block_values<false, kWidth>};
}

void attend_to_block(TileTask& task, QueryTile& tile, const TileKernels& kernels) {
  const KeyRange seen = task.in_block(tile.seen_by_any);
  float* scores = task.parts.scores.in(task.scratch);
  if (seen.is_empty()) return;
  const KeyRange keys{seen.first / kProductStep * kProductStep,
                      static_cast<std::int32_t>(round_up(seen.end, kProductStep))};
  const float coarsest = task.largest_key_step * tile.largest_step;
  bool needs_words = coarsest <= kCoarsestSteps;
  if (needs_words) {
    kernels.score_in_words(task, tile, keys);
  } else {
    for (std::int32_t key = keys.first; key < keys.end; key += kTileKeys) {
      const auto [least, largest] = std::ranges::minmax(std::span(task.key_steps + key, kTileKeys));
      if (least * tile.least_step <= kCoarsestSteps) {
        kernels.score_in_words(task, tile, {key, key + kTileKeys});
        needs_words = true;
      }
      if (largest * tile.largest_step > kCoarsestSteps) {
        kernels.score_in_floats(task, tile, key, kCoarsestSteps, scores);
      }
    }
  }
  adjust_scores(task, tile, keys, scores);
  if (coarsest > kFineSteps && needs_words)
    refine_heavy_scores(task, tile, keys, kernels.score_in_floats, scores);
  BlockFactors factors;
  for (int lane = 0; lane < tile.rows; lane += kLanes) {
    if (coarsest > kCoarsestSteps && coarsest > coarsest_steps_in_float(task.depth)) {
      note_doubts(task, tile, lane, keys, scores + lane);
    }
    kernels.weigh(task, tile, lane, keys, factors);
  }
  kernels.add_values(task, tile, keys, factors);
}

void finish_tile(const TileTask& task, const QueryTile& tile) {
  const AttentionJob& job = task.job;
  for (int lane = 0; lane < tile.rows; lane += kLanes) {
    const int count = std::min(kLanes, tile.rows - lane);
    const Floats totals = floats_at(tile.totals + lane);
    HWY_ALIGN float inverses[kLanes];
    put(hn::IfThenElseZero(hn::Gt(totals, splat(0)), hn::Div(splat(1), totals)), inverses);
    const bool writes_in_place = is_padded_float(job.output);
    float* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = writes_in_place && i < count
                    ? reinterpret_cast<float*>(job.output.at(task.query(tile.first_row + lane + i)))
                    : task.staged(i);
    }
    const float* sums = task.sums(tile) + lane;
    for (int i = 0; i < count; i += 4) {
      const Floats factors[4] = {splat(inverses[i]), splat(inverses[i + 1]), splat(inverses[i + 2]),
                                 splat(inverses[i + 3])};
      float* const to[4] = {rows[i], rows[i + 1], rows[i + 2], rows[i + 3]};
      for (std::int64_t c = 0, depth = task.value_depth; c < depth; c += kLanes) {
        Floats parts[4];
        load_columns([&](int row) QFUSE_INLINE { return sums + (c + row) * kTileQueries + i; },
                     parts);
        unrolled<4>([&](int j) QFUSE_INLINE { put(hn::Mul(parts[j], factors[j]), to[j] + c); });
      }
    }
    for (int i = 0; i < count; ++i) {
      constexpr float kNegligible = 90;
      const Token query = task.query(tile.first_row + lane + i);
      const float top = tile.tops[lane + i];
      const float doubt = tile.doubts[lane + i];
      const bool is_sure = doubt == kHidden || (top > kLeastTop && doubt < top - kNegligible);
      if (!is_sure || job.sight_of(query).needs_double ||
          job.may_miss_faint_key(query, tile.norms[lane + i], top)) {
        attend_in_double(job, query, task.parts.in_double, task.scratch);
      } else if (!writes_in_place) {
        write_token(task.staged(i), job.output, query);
      }
    }
  }
}

/// Transposition reads and writes a tile's rows side by side, which no processor foresees.
HWY_INLINE void prefetch_rows(const TileTask& task, const Heads& heads, std::int64_t first) {
  const std::int64_t bytes = heads.token_bytes();
  for (std::int64_t row = first; row < std::min(first + kTileQueries, task.rows.end); ++row) {
    prefetch_bytes(heads.at(task.query(row)), bytes);
  }
}

void run_tiles(const AttentionJob& job, const QueryRows& rows, const TileScratch& parts,
               std::byte* scratch) {
  TileTask task{job, rows, parts, scratch};
  const std::span tiles(parts.tiles.in(scratch), divide_up(rows.end - rows.first, kTileQueries));
  KeyRange seen;
  std::int64_t row = rows.first;
  for (QueryTile& tile : tiles) {
    prefetch_rows(task, job.queries, row + kTileQueries);
    start_tile(task, std::exchange(row, row + kTileQueries), tile);
    seen.include(tile.seen_by_any);
  }
  const std::int64_t share = divide_up(kKeyBlock, std::ssize(tiles));
  const std::int64_t key_bytes = job.keys.token_bytes(), value_bytes = job.values.token_bytes();
  const TileKernels narrow = tile_kernels<1>(job);
  const TileKernels wide = tile_kernels<2>(job);
  for (std::int32_t start = job.items[rows.item].block_of(seen.first, kKeyBlock);
       !seen.is_empty() && start < seen.end; start += kKeyBlock) {
    start_block(task, start, seen);
    Token next = task.key(kKeyBlock);
    const std::int64_t end = std::min<std::int64_t>(next.index + kKeyBlock, seen.end);
    for (QueryTile& tile : tiles) {
      // Each tile fetches its share of the next block.
      for (const std::int64_t stop = std::min(next.index + share, end); next.index < stop;
           ++next.index) {
        prefetch_bytes(job.keys.at(next), key_bytes);
        prefetch_bytes(job.values.at(next), value_bytes);
      }
      attend_to_block(task, tile, tile.rows > kLanes ? wide : narrow);
    }
  }
  for (const QueryTile& tile : tiles) {
    prefetch_rows(task, job.output, tile.first_row + kTileQueries);
    finish_tile(task, tile);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(run_tiles);

TileScratch::TileScratch(const AttentionJob& job, std::int64_t rows, ScratchLayout& layout)
    : in_double(job, layout) {
  constexpr std::int64_t kFewestTileQueries = 8;
  const std::int64_t depth = job.padded_depth();
  const std::int64_t value_depth = job.padded_value_depth();
  rows = round_up(rows, kMostTileQueries);
  tiles = layout.add<QueryTile>(rows / kFewestTileQueries);
  queries = layout.add<float>(rows * depth);
  query_pairs = layout.add<std::int32_t>(rows * depth / 2);
  sums = layout.add<float>(rows * value_depth);
  keys = layout.add<float>(kKeyBlock * depth);
  key_pairs = layout.add<std::int32_t>(kKeyBlock * depth / 2);
  value_pairs = layout.add<std::int32_t>(kKeyBlock / 2 * value_depth);
  scores = layout.add<float>(kKeyBlock * kMostTileQueries);
  refined = layout.add<float>(kKeyBlock * kMostTileQueries);
  weight_pairs = layout.add<std::int32_t>(kKeyBlock / 2 * kMostTileQueries);
  staged_stride = std::max(depth + value_depth, kKeyBlock + kRowPadding);
  staged = layout.add<float>(kRowPadding * staged_stride);
}

void attend_in_tiles(const AttentionJob& job, const QueryRows& rows, const TileScratch& parts,
                     std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_tiles)(job, rows, parts, scratch);
}

}  // namespace qfuse::detail
#endif
