// The masked scores of a tile of queries for a block of keys, for each Highway target.

#if defined(QFUSE_ATTENTION_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_ATTENTION_SCORES_INL_H
#undef QFUSE_ATTENTION_SCORES_INL_H
#else
#define QFUSE_ATTENTION_SCORES_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

#include "primitives/attention/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// A score's error is about 19,000 times the product of its query's and its key's step. Up to the
/// first product, that changes a weight by 0.03%. Up to the second it is 0.08%, which averages out
/// unless a few keys have most of the weight. Other scores are computed in float32.
constexpr float kFineSteps = 2.5e-8F;
constexpr float kCoarsestSteps = 6e-8F;

/// The coarsest steps for float32, whose roundings add up along the depth.
HWY_INLINE float coarsest_steps_in_float(std::int64_t depth) {
  return 5e-6F / std::sqrt(static_cast<float>(std::max<std::int64_t>(depth, 64)));
}

/// Multiplies kTileKeys rounded keys, or channels of the values, by `count` rows of a tile's pairs.
template <bool kDots, bool kOfKeys, int kWidth>
HWY_INLINE void multiply_pairs(const std::int32_t* rows, const std::int32_t* columns,
                               std::int64_t count, Tile<kTileKeys, kWidth>& tile) {
  constexpr std::int64_t kRowStride = kOfKeys ? kRowPadding / 2 : 1;
  constexpr std::int64_t kPairStride = kOfKeys ? 1 : kRowPadding;
  const std::int32_t* const end = columns + count * kTileQueries;
  std::int64_t step = kProductStep / 2 * kPairStride;
  const auto take_step = [&](bool is_first) QFUSE_INLINE {
    unrolled<kProductStep / 2>([&](int i) QFUSE_INLINE {
      Pairs lanes[kWidth];
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        lanes[v] =
            held(hn::BitCast(kPairs, hn::Load(kSums, columns + i * kTileQueries + v * kLanes)));
      });
      tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
        const Pairs pair = broadcast_pair(rows + row * kRowStride + i * kPairStride);
        is_first&& i == 0 ? sum.start_with_products(pair, lanes[v])
                          : sum.template add_products<kDots>(pair, lanes[v]);
      });
    });
    rows += step;
    // Every second step of the keys leads to the next slab.
    if (kOfKeys) step = kSlabPairs - step;
    columns += kProductStep / 2 * kTileQueries;
  };
  if (!kDots) take_step(true);
  while (columns != end) take_step(false);
}

template <bool kDots, int kWidth>
HWY_NOINLINE void score_in_words(const TileTask& task, const QueryTile& tile, KeyRange keys) {
  constexpr std::int64_t kStride = kRowPadding / 2;
  const std::int64_t pairs = round_up(task.job.keys.depth(), kProductStep) / 2;
  const std::int32_t* queries = task.query_pairs(tile);
  const std::int32_t* rows = task.parts.key_pairs.in(task.scratch) + keys.first * kStride;
  float* scores = task.parts.scores.in(task.scratch) + keys.first * kTileQueries;
  for (std::int32_t key = keys.first; key < keys.end; key += kTileKeys) {
    Tile<kTileKeys, kWidth> sums;
    multiply_pairs<kDots, true>(rows, queries, pairs, sums);
    unrolled<kTileKeys>([&](int row) QFUSE_INLINE {
      const Floats step = splat(task.key_steps[key + row]);
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        put(hn::Mul(hn::Mul(hn::ConvertTo(kFloats, sums.at(row, v)), step),
                    floats_at(tile.steps + v * kLanes)),
            scores + row * kTileQueries + v * kLanes);
      });
    });
    rows += kTileKeys * kStride;
    scores += kTileKeys * kTileQueries;
  }
}

/// Replaces those `scores` of kTileKeys keys whose steps are above `bound`.
template <bool kReproducible, int kWidth>
HWY_NOINLINE void score_in_floats(TileTask& task, const QueryTile& tile, std::int32_t key,
                                  float bound, float* scores) {
  const std::int64_t stride = task.depth;
  const float* rows = float_keys(task) + key * stride;
  const float* queries = task.queries(tile);
  Floats sums[kTileKeys * kWidth];
  unrolled<kTileKeys * kWidth>([&](int i) QFUSE_INLINE { sums[i] = splat(0); });
  const float* const end = rows + task.job.keys.depth();
  do {
    unrolled<kTileKeys * kWidth>([&](int i) QFUSE_INLINE {
      sums[i] = multiply_add<kReproducible>(splat(rows[i / kWidth * stride]),
                                            floats_at(queries + i % kWidth * kLanes), sums[i]);
    });
    queries += kTileQueries;
  } while (++rows != end);
  scores += key * kTileQueries;
  unrolled<kTileKeys * kWidth>([&](int i) QFUSE_INLINE {
    const int lane = i % kWidth * kLanes;
    float* at = scores + i / kWidth * kTileQueries + lane;
    const Floats steps =
        hn::Mul(splat(task.key_steps[key + i / kWidth]), floats_at(tile.steps + lane));
    put(hn::IfThenElse(hn::Gt(steps, splat(bound)), sums[i], floats_at(at)), at);
  });
}

/// Applies the bias and the mask, of which each query reads only what its sight covers.
HWY_NOINLINE inline void add_tile_bias(const TileTask& task, const QueryTile& tile, int lane,
                                       KeyRange keys, float* scores) {
  const AttentionJob& job = task.job;
  const KeyRange read = keys.within(task.keys);
  if (read.is_empty()) return;
  const KeyRange absolute{task.start + read.first, task.start + read.end};
  const std::int32_t count = read.end - read.first;
  const auto is_shared = [&](const std::optional<Heads>& mask) {
    return !mask || (mask->strides[2] == 0 && (job.group == 1 || mask->strides[1] == 0));
  };
  const Floats largest = floats_at(tile.largest_biases + lane);
  scores += read.first * kTileQueries;
  if (is_shared(job.mask) && is_shared(job.bias)) {
    const float* bias = task.staged(0);
    read_bias(job, task.query(tile.first_row), absolute, task.staged(0));
    for (std::int32_t i = 0; i < count; ++i, scores += kTileQueries) {
      put(with_bias(floats_at(scores), splat(bias[i]), largest), scores);
    }
    return;
  }
  const bool reads_in_place =
      !job.mask && job.bias && job.bias->type == DataType::kFloat32 && count % 4 == 0;
  const float* rows[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    const Token query = task.query(tile.first_row + std::min(lane + i, tile.rows - 1));
    if (reads_in_place) {
      rows[i] = reinterpret_cast<const float*>(job.bias->at(query)) + absolute.first;
      // The rows are too many for a processor to follow.
      prefetch_bytes(rows[i] + count, std::min(count, tile.seen_by_any.end - absolute.end) *
                                          std::int64_t{sizeof(float)});
    } else {
      read_bias(job, query, absolute, task.staged(i));
      rows[i] = task.staged(i);
    }
  }
  for (std::int32_t i = 0; i < count; i += 4) {
    Floats bias[4];
    load_columns([&](int row) QFUSE_INLINE { return rows[row] + i; }, bias);
    unrolled<4>([&](int j) QFUSE_INLINE {
      float* at = scores + (i + j) * kTileQueries;
      if (i + j < count) put(with_bias(floats_at(at), bias[j], largest), at);
    });
  }
}

HWY_INLINE void hide_unseen(const TileTask& task, const QueryTile& tile, int lane, KeyRange keys,
                            float* scores) {
  const Sums firsts = hn::Load(kSums, tile.firsts + lane);
  const Sums ends = hn::Load(kSums, tile.ends + lane);
  for (std::int32_t i = keys.first; i < keys.end; ++i) {
    const Sums key = hn::Set(kSums, task.start + i);
    const auto is_seen =
        hn::RebindMask(kFloats, hn::AndNot(hn::Lt(key, firsts), hn::Lt(key, ends)));
    float* at = scores + i * kTileQueries;
    put(hn::IfThenElse(is_seen, floats_at(at), splat(kHidden)), at);
  }
}

/// Turns products into scores: applies the cap, the bias and the masks.
HWY_NOINLINE inline void adjust_scores(const TileTask& task, const QueryTile& tile, KeyRange keys,
                                       float* scores) {
  if (task.job.soft_cap > 0) {
    cap_scores(scores + keys.first * kTileQueries, (keys.end - keys.first) * kTileQueries,
               task.job.soft_cap);
  }
  const KeyRange shared = task.in_block(tile.seen_by_all);
  for (int lane = 0; lane < tile.rows; lane += kLanes) {
    if (!tile.is_plain) add_tile_bias(task, tile, lane, keys, scores + lane);
    hide_unseen(task, tile, lane, keys.within({0, shared.first}), scores + lane);
    hide_unseen(task, tile, lane, keys.within({shared.end, kKeyBlock}), scores + lane);
  }
}

/// The largest score of one vector of queries, in `keys` and before.
HWY_INLINE Floats largest_scores(const QueryTile& tile, int lane, KeyRange keys,
                                 const float* scores) {
  const Floats before = floats_at(tile.tops + lane);
  Floats tops[4] = {before, before, before, before};
  for (std::int64_t key = keys.first; key < keys.end; key += 4) {
    unrolled<4>([&](int i) QFUSE_INLINE {
      tops[i] = hn::Max(tops[i], floats_at(scores + (key + i) * kTileQueries + lane));
    });
  }
  return hn::Max(hn::Max(tops[0], tops[1]), hn::Max(tops[2], tops[3]));
}

using ScoreInFloats = void (*)(TileTask&, const QueryTile&, std::int32_t, float, float*);

/// The bits of a float are close to its logarithm, and never above it.
HWY_INLINE Floats rough_log2(Floats x) {
  return multiply_add<true>(hn::ConvertTo(kFloats, hn::BitCast(kSums, x)), splat(0x1p-23F),
                            splat(-127));
}

/// Computes those scores again whose steps are not fine, and whose keys may get a sixth of a
/// query's weight, or whose values may make up a sixth of its result.
HWY_NOINLINE inline void refine_heavy_scores(TileTask& task, const QueryTile& tile, KeyRange keys,
                                             ScoreInFloats score, float* scores) {
  const Floats log2_of_six = splat(2.6F);
  HWY_ALIGN float sizes[kKeyBlock], levels[kTileQueries], mass_levels[kTileQueries];
  for (std::int32_t key = 0; key < kKeyBlock; key += kLanes)
    put(rough_log2(floats_at(task.value_steps + key)), sizes + key);
  const auto mass_of = [&](std::int64_t key, int lane) QFUSE_INLINE {
    return hn::Add(floats_at(scores + key * kTileQueries + lane), splat(sizes[key]));
  };
  for (int lane = 0; lane < tile.rows; lane += kLanes) {
    const Floats top = floats_at(tile.tops + lane);
    const Floats so_far = hn::Add(top, rough_log2(floats_at(tile.totals + lane)));
    put(hn::Sub(hn::Max(so_far, largest_scores(tile, lane, keys, scores)), log2_of_six),
        levels + lane);
    Floats mass = hn::Add(top, rough_log2(floats_at(tile.masses + lane)));
    for (std::int64_t key = keys.first; key < keys.end; key += 2)
      mass = hn::Max(mass, hn::Max(mass_of(key, lane), mass_of(key + 1, lane)));
    put(hn::Sub(mass, log2_of_six), mass_levels + lane);
  }
  float* refined = task.parts.refined.in(task.scratch);
  const auto is_heavy = [&](std::int64_t key, int lane) QFUSE_INLINE {
    const Floats steps = hn::Mul(splat(task.key_steps[key]), floats_at(tile.steps + lane));
    return hn::And(
        hn::Gt(steps, splat(kFineSteps)),
        hn::Or(hn::Gt(floats_at(scores + key * kTileQueries + lane), floats_at(levels + lane)),
               hn::Gt(mass_of(key, lane), floats_at(mass_levels + lane))));
  };
  for (std::int32_t first = keys.first; first < keys.end; first += kTileKeys) {
    auto any = hn::FirstN(kFloats, 0);
    for (int lane = 0; lane < tile.rows; lane += kLanes) {
      unrolled<kTileKeys>([&](int i)
                              QFUSE_INLINE { any = hn::Or(any, is_heavy(first + i, lane)); });
    }
    if (hn::AllFalse(kFloats, any)) continue;
    score(task, tile, first, -1, refined);
    adjust_scores(task, tile, {first, first + kTileKeys}, refined);
    for (std::int64_t key = first; key < first + kTileKeys; ++key) {
      for (int lane = 0; lane < tile.rows; lane += kLanes) {
        const std::int64_t at = key * kTileQueries + lane;
        put(hn::IfThenElse(is_heavy(key, lane), floats_at(refined + at), floats_at(scores + at)),
            scores + at);
      }
    }
  }
}

HWY_INLINE void note_doubts(const TileTask& task, QueryTile& tile, int lane, KeyRange keys,
                            const float* scores) {
  // Far more than the error of a score in float32, for each product of steps.
  constexpr float kMargin = 1e-4F * kRoundedNorm * kRoundedNorm;
  const Floats bound = splat(coarsest_steps_in_float(task.depth));
  Floats doubts = floats_at(tile.doubts + lane);
  for (std::int32_t i = keys.first; i < keys.end; ++i) {
    const Floats steps = hn::Mul(splat(task.key_steps[i]), floats_at(tile.steps + lane));
    const Floats most = hn::Add(floats_at(scores + i * kTileQueries),
                                hn::Min(hn::Mul(steps, splat(kMargin)), splat(1e38F)));
    doubts = hn::IfThenElse(hn::And(hn::Gt(steps, bound), hn::Gt(most, doubts)), most, doubts);
  }
  put(doubts, tile.doubts + lane);
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
