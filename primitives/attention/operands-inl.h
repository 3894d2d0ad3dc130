// Rounds queries, keys and values to 16 bits for the tiles, for each Highway target.

#if defined(QFUSE_ATTENTION_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_ATTENTION_OPERANDS_INL_H
#undef QFUSE_ATTENTION_OPERANDS_INL_H
#else
#define QFUSE_ATTENTION_OPERANDS_INL_H
#endif

#include <hwy/highway.h>

#include "primitives/attention/heads-inl.h"
#include "primitives/attention/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// A tile is two vectors of queries by this many keys, or channels of the values.
constexpr int kTileQueries = 2 * kLanes;
constexpr int kTileKeys = kIsWide ? 8 : 4;
/// A product's loop takes this many keys, or channels of the depth, at a time.
constexpr int kProductStep = 8;

/// Queries and keys are scaled to at most this Euclidean norm. Its square is below 2^31, so by the
/// inequality of Cauchy and Schwarz their products fit int32.
constexpr float kRoundedNorm = 46000;
constexpr float kLargestWord = 32767;
/// The largest rounded value, times the sum of a block's rounded weights, is below 2^31 too.
constexpr float kLargestValue = 12000;
constexpr float kSumOfWeights = 178000;
/// Norms above this, and values outside these bounds, could leave float32's range on the way.
constexpr float kLargestNorm = 1e15F;
constexpr float kLeastMagnitude = 1e-9F;
constexpr float kLargestMagnitude = 1e9F;
/// The step of a key that only float64 can handle. It sends the queries that see it there.
constexpr float kStepOfUnfitKey = 1e38F;

HWY_INLINE void prefetch_bytes(const void* from, std::int64_t bytes) {
  for (std::int64_t i = 0; i < bytes; i += kCacheLine)
    __builtin_prefetch(static_cast<const std::byte*>(from) + i, 0, 2);
}

HWY_INLINE Floats step_for(Floats norm, Floats largest) {
  // Below this least step, squares would have underflowed.
  return hn::Max(hn::Max(hn::Mul(norm, splat(1 / kRoundedNorm)), splat(1e-20F)),
                 hn::Mul(largest, splat(1 / kLargestWord)));
}

/// For magnitudes below 2^22, for which Highway's own conversion does needless checks.
HWY_INLINE Sums round_within_range(Floats x) {
  const Floats rounder = splat(kRounder);
  return hn::Sub(hn::BitCast(kSums, hn::Add(x, rounder)), hn::BitCast(kSums, rounder));
}

/// Rounds two products, and puts them in the halves of each lane.
template <bool kReproducible = true>
HWY_INLINE Sums round_to_pairs(Floats low, Floats low_factor, Floats high, Floats high_factor) {
  const Floats rounder = splat(kRounder);
  const Sums first = hn::BitCast(kSums, multiply_add<kReproducible>(low, low_factor, rounder));
  const Sums second = hn::BitCast(kSums, multiply_add<kReproducible>(high, high_factor, rounder));
  return hn::BitCast(kSums, hn::OddEven(hn::BitCast(kPairs, hn::ShiftLeft<16>(second)),
                                        hn::BitCast(kPairs, first)));
}

/// Four floats from each of the rows 0, 4, 8 and so on, where `row(i)` is the address.
template <int kFirst = 0, typename D, typename Row>
HWY_INLINE hn::Vec<D> load_fours(D d, const Row& row) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, row(kFirst));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_fours<kFirst + hn::MaxLanes(half)>(half, row),
                       load_fours<kFirst>(half, row));
  }
}

/// Four columns of kLanes rows.
template <typename Row>
HWY_INLINE void load_columns(const Row& row, Floats (&columns)[4]) {
  unrolled<4>([&](int i) QFUSE_INLINE {
    columns[i] = load_fours(kFloats, [&](int first) QFUSE_INLINE { return row(first + i); });
  });
  transpose<float>(columns);
}

/// Combines the columns of a square, by halves as add_halves() does.
template <typename Combine>
HWY_INLINE Floats combine_columns(const float (&square)[kLanes][kLanes], const Combine& combine) {
  Floats columns[kLanes / 4][4];
  unrolled<kLanes / 4>([&](int part) QFUSE_INLINE {
    load_columns([&](int row) QFUSE_INLINE { return square[row] + 4 * part; }, columns[part]);
  });
  QFUSE_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    QFUSE_UNROLL
    for (int i = 0; i < half; ++i) {
      columns[i / 4][i % 4] =
          combine(columns[i / 4][i % 4], columns[(i + half) / 4][(i + half) % 4]);
    }
  }
  return columns[0][0];
}

/// One task's view of its memory, and of the block of keys that it is at.
struct TileTask {
  const AttentionJob& job;
  const QueryRows& rows;
  const TileScratch& parts;
  std::byte* scratch;
  std::int64_t depth = job.padded_depth();
  std::int64_t value_depth = job.padded_value_depth();

  /// The block's first key, and those of its keys that some query of the task sees.
  std::int32_t start = 0;
  KeyRange keys{};
  HWY_ALIGN float key_steps[kKeyBlock]{};
  HWY_ALIGN float value_steps[kKeyBlock]{};
  float largest_key_step = 0;
  bool has_float_keys = false;

  [[nodiscard]] Token query(std::int64_t row) const {
    return job.query_of(rows.item, rows.key_head, row);
  }
  [[nodiscard]] Token key(std::int32_t in_block) const {
    return {rows.item, rows.key_head, start + in_block};
  }
  [[nodiscard]] KeyRange in_block(KeyRange range) const {
    return KeyRange{range.first - start, range.end - start}.within({0, kKeyBlock});
  }
  [[nodiscard]] float* staged(int lane) const {
    return parts.staged.in(scratch) + lane * parts.staged_stride;
  }
  [[nodiscard]] std::int64_t offset_of(const QueryTile& tile) const {
    return tile.first_row - rows.first;
  }
  [[nodiscard]] float* queries(const QueryTile& tile) const {
    return parts.queries.in(scratch) + offset_of(tile) * depth;
  }
  [[nodiscard]] std::int32_t* query_pairs(const QueryTile& tile) const {
    return parts.query_pairs.in(scratch) + offset_of(tile) * depth / 2;
  }
  [[nodiscard]] float* sums(const QueryTile& tile) const {
    return parts.sums.in(scratch) + offset_of(tile) * value_depth;
  }
};

/// Transposes, scales and rounds the queries of one vector of a tile.
HWY_INLINE void round_queries(const TileTask& task, QueryTile& tile, int lane,
                              const float* const (&rows)[kLanes], Floats factors) {
  const std::int64_t depth = task.depth;
  float* queries = task.queries(tile) + lane;
  Floats squares[4] = {splat(0), splat(0), splat(0), splat(0)};
  Floats largest = splat(0);
  for (std::int64_t c = 0; c < depth; c += 4) {
    Floats x[4];
    load_columns([&](int row) QFUSE_INLINE { return rows[row] + c; }, x);
    unrolled<4>([&](int i) QFUSE_INLINE {
      x[i] = hn::Mul(x[i], factors);
      put(x[i], queries + (c + i) * kTileQueries);
      squares[i] = multiply_add<true>(x[i], x[i], squares[i]);
      x[i] = hn::Abs(x[i]);
    });
    largest = hn::Max(largest, hn::Max(hn::Max(x[0], x[1]), hn::Max(x[2], x[3])));
  }
  const Floats norms =
      hn::Sqrt(hn::Add(hn::Add(squares[0], squares[1]), hn::Add(squares[2], squares[3])));
  const auto fit = hn::Lt(norms, splat(kLargestNorm));
  const Floats steps = hn::IfThenElse(fit, step_for(norms, largest), splat(1e-20F));
  put(norms, tile.norms + lane);
  put(steps, tile.steps + lane);
  put(splat(kLeastTop), tile.tops + lane);
  put(splat(0), tile.totals + lane);
  put(splat(0), tile.masses + lane);
  put(hn::IfThenElse(fit, splat(kHidden), splat(-kHidden)), tile.doubts + lane);
  tile.largest_step = std::max(tile.largest_step, largest_lane(steps));
  tile.least_step = std::min(tile.least_step, -largest_lane(hn::Neg(steps)));

  const Floats inverse = hn::Div(splat(1), steps);
  std::int32_t* pairs = task.query_pairs(tile) + lane;
  _Pragma("GCC unroll 4") for (std::int64_t c = 0; c < depth; c += 2) {
    hn::Store(round_to_pairs(floats_at(queries + c * kTileQueries), inverse,
                             floats_at(queries + (c + 1) * kTileQueries), inverse),
              kSums, pairs + c / 2 * kTileQueries);
  }
}

HWY_NOINLINE inline void start_tile(const TileTask& task, std::int64_t first_row, QueryTile& tile) {
  const AttentionJob& job = task.job;
  tile.first_row = first_row;
  tile.rows = static_cast<int>(std::min<std::int64_t>(kTileQueries, task.rows.end - first_row));
  tile.seen_by_any = {};
  tile.seen_by_all = {0, std::numeric_limits<std::int32_t>::max()};
  tile.least_step = -kHidden;
  tile.largest_step = 0;
  tile.is_plain = true;
  for (int lane = 0; lane < tile.rows; lane += kLanes) {
    HWY_ALIGN float factors[kLanes] = {};
    const int count = std::min(kLanes, tile.rows - lane);
    const float* rows[kLanes];
    // Spare lanes repeat a query, and are not written.
    hn::Store(hn::Zero(kSums), kSums, tile.firsts + lane);
    hn::Store(hn::Zero(kSums), kSums, tile.ends + lane);
    put(splat(0), tile.largest_biases + lane);

    for (int i = 0; i < count; ++i) {
      const Token query = task.query(first_row + lane + i);
      const Sight& sight = job.sight_of(query);
      rows[i] = read_token(job.queries, query, task.staged(i));
      factors[i] = job.factor_for(sight);
      tile.firsts[lane + i] = sight.keys.first;
      tile.ends[lane + i] = sight.keys.end;
      tile.largest_biases[lane + i] = sight.largest_bias;
      tile.seen_by_any.include(sight.keys);
      tile.seen_by_all = tile.seen_by_all.within(sight.keys);
      tile.is_plain = tile.is_plain && sight.is_plain;
    }
    std::fill(rows + count, rows + kLanes, rows[0]);
    std::fill(factors + count, factors + kLanes, factors[0]);
    round_queries(task, tile, lane, rows, floats_at(factors));
  }
  std::fill_n(task.sums(tile), task.value_depth * kTileQueries, 0.F);
}

/// Rounds the keys and values of one vector's worth of tokens. Those outside `task.keys` are not
/// read.
HWY_INLINE void round_tokens(TileTask& task, std::int32_t first) {
  const AttentionJob& job = task.job;
  const std::int64_t depth = task.depth;
  const std::int64_t value_depth = task.value_depth;
  const KeyRange lanes =
      KeyRange{task.keys.first - first, task.keys.end - first}.within({0, kLanes});
  const float* keys[kLanes];
  const float* values[kLanes];
  // For each token, what its lanes have found. Magnitudes are compared as integers, which keeps
  // NaN.
  HWY_ALIGN float squares[kLanes][kLanes], key_tops[kLanes][kLanes], value_tops[kLanes][kLanes];
  const auto larger = [](Floats a, Floats b) QFUSE_INLINE {
    return hn::BitCast(kFloats, hn::Max(hn::BitCast(kSums, a), hn::BitCast(kSums, b)));
  };
  for (int i = 0; i < kLanes; ++i) {
    Floats sum = splat(0), key_top = splat(0), value_top = splat(0);
    if (i >= lanes.first && i < lanes.end) {
      const float* key = keys[i] = read_token(job.keys, task.key(first + i), task.staged(i));
      const float* value = values[i] =
          read_token(job.values, task.key(first + i), task.staged(i) + depth);
      sum = squares_by_lane(key, depth,
                            [&](Floats x) QFUSE_INLINE { key_top = larger(key_top, hn::Abs(x)); });
      for_each_padded(value_depth, [&](std::int64_t slab, int c) QFUSE_INLINE {
        value_top = larger(value_top, hn::Abs(floats_at(value + slab * kRowPadding + c)));
      });
    }
    put(sum, squares[i]);
    put(key_top, key_tops[i]);
    put(value_top, value_tops[i]);
  }
  const Floats norms = hn::Sqrt(
      combine_columns(squares, [](Floats a, Floats b) QFUSE_INLINE { return hn::Add(a, b); }));
  const Floats tops = combine_columns(value_tops, larger);
  const auto has_values =
      hn::And(hn::Gt(tops, splat(kLeastMagnitude)), hn::Lt(tops, splat(kLargestMagnitude)));
  const auto fit =
      hn::And(hn::Lt(norms, splat(kLargestNorm)), hn::Or(has_values, hn::Eq(tops, splat(0))));
  const Floats key_steps = hn::IfThenElse(fit, step_for(norms, combine_columns(key_tops, larger)),
                                          splat(kStepOfUnfitKey));
  const Floats value_steps =
      hn::IfThenElseZero(has_values, hn::Mul(tops, splat(1 / kLargestValue)));
  put(key_steps, task.key_steps + first);
  put(value_steps, task.value_steps + first);
  task.largest_key_step = std::max(task.largest_key_step, largest_lane(key_steps));
  HWY_ALIGN float key_factors[kLanes], value_factors[kLanes];
  put(hn::IfThenElseZero(fit, hn::Div(splat(1), key_steps)), key_factors);
  put(hn::IfThenElseZero(has_values, hn::Div(splat(1), value_steps)), value_factors);

  const hn::Rebind<std::int16_t, SumTag> words;
  for (int i = lanes.first; i < lanes.end; ++i) {
    auto* to = reinterpret_cast<std::int16_t*>(task.parts.key_pairs.in(task.scratch)) +
               (first + i) * kRowPadding;
    const Floats factor = splat(key_factors[i]);
    const float* key = keys[i];
    for_each_padded(depth, [&](std::int64_t slab, int c) QFUSE_INLINE {
      hn::StoreU(hn::DemoteTo(words, round_within_range(
                                         hn::Mul(floats_at(key + slab * kRowPadding + c), factor))),
                 words, to + 2 * kSlabPairs * slab + c);
    });
  }
  for (int i = lanes.first & ~1; i < lanes.end; i += 2) {
    // A token without a partner stands in for it. The other half meets only weights of 0.
    const int even = std::max(i, lanes.first);
    const int odd = std::min(i + 1, lanes.end - 1);
    const Floats even_factor = splat(value_factors[even]);
    const Floats odd_factor = splat(value_factors[odd]);
    std::int32_t* to = task.parts.value_pairs.in(task.scratch) + (first + i) / 2 * kRowPadding;
    const float* low = values[even];
    const float* high = values[odd];
    for_each_padded(value_depth, [&](std::int64_t slab, int c) QFUSE_INLINE {
      const std::int64_t at = slab * kRowPadding + c;
      hn::Store(round_to_pairs(floats_at(low + at), even_factor, floats_at(high + at), odd_factor),
                kSums, to + kSlabPairs * slab + c);
    });
  }
}

/// Moves on to the block at `start`, of which the task's queries see `seen` at most.
HWY_NOINLINE inline void start_block(TileTask& task, std::int32_t start, KeyRange seen) {
  task.start = start;
  task.keys = task.in_block(seen);
  task.largest_key_step = 0;
  task.has_float_keys = false;
  for (std::int32_t first = task.keys.first / kLanes * kLanes; first < task.keys.end;
       first += kLanes) {
    round_tokens(task, first);
  }
}

/// The block's keys as floats, with zeros for those that are unfit or not read.
HWY_NOINLINE inline const float* float_keys(TileTask& task) {
  float* keys = task.parts.keys.in(task.scratch);
  if (task.has_float_keys) return keys;
  for (std::int32_t i = 0; i < round_up(task.keys.end, kProductStep); ++i) {
    if (i >= task.keys.first && i < task.keys.end && task.key_steps[i] != kStepOfUnfitKey) {
      copy_token(task.job.keys, task.key(i), keys + i * task.depth);
    } else {
      std::fill_n(keys + i * task.depth, task.depth, 0.F);
    }
  }
  task.has_float_keys = true;
  return keys;
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
