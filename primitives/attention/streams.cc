#include "primitives/attention/streams.h"

#include <cmath>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/streams.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/heads-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// The most rows that share each load of a key or value.
constexpr int kMostStreamRows = kIsWide ? 4 : 3;

/// Consecutive tokens of one head, with a whole number of vectors each.
struct TokenStream {
  const std::byte* data;
  std::int64_t stride;
  std::int64_t depth;
  std::int32_t count;
  DataType type;
  /// For int8, with `[tokens, blocks]` scales.
  std::int64_t block_stride = 0;
  const float* scales = nullptr;
  std::int64_t blocks = 0;

  template <typename T>
  [[nodiscard]] HWY_INLINE Floats load(std::int64_t token, std::uint64_t channel) const {
    const T* row = reinterpret_cast<const T*>(data + token * stride);
    if constexpr (sizeof(T) == 1) {
      const std::uint64_t block = channel / kInputBlockSize;
      return hn::Mul(load_elements(row + block * block_stride + channel % kInputBlockSize),
                     splat(scales[token * blocks + block]));
    } else {
      return load_elements(row + channel);
    }
  }
};

/// Narrow targets have kernels for float32 alone, which keeps the build short.
constexpr bool kStreamsEachType = kLanes > 4;

TokenStream open_stream(const Heads& heads, const QueryRows& rows, KeyRange keys, float* room) {
  const Token first{rows.item, rows.key_head, keys.first};
  TokenStream stream{heads.at(first), heads.strides[2], heads.depth(), keys.end - keys.first,
                     heads.type};
  const bool has_kernel =
      heads.type == DataType::kFloat32 ||
      (kStreamsEachType && heads.type != DataType::kUInt8 && heads.zero_point == 0);
  if (!has_kernel || heads.depth() % kLanes != 0) {
    const std::int64_t depth = round_up(heads.depth(), kRowPadding);
    for (std::int32_t i = 0; i < stream.count; ++i) {
      copy_token(heads, {first.item, first.head, first.index + i}, room + i * depth);
    }
    return {reinterpret_cast<const std::byte*>(room), depth * std::int64_t{sizeof(float)}, depth,
            stream.count, DataType::kFloat32};
  }
  if (heads.type == DataType::kInt8) {
    stream.block_stride = heads.block_stride;
    stream.blocks = divide_up(heads.depth(), kInputBlockSize);
    stream.scales = room;
    for (std::int64_t block = 0; block < stream.blocks; ++block) {
      const std::byte* scale = heads.scale_at(first, block);
      for (std::int32_t i = 0; i < stream.count; ++i, scale += heads.scale_strides[2]) {
        room[i * stream.blocks + block] = read_scale(scale, heads.scale_type);
      }
    }
  }
  return stream;
}

/// Adds the lanes of each of kCount vectors, in the order that the last step leaves them in.
template <int kCount>
HWY_INLINE Floats add_across(const float* vectors) {
  if constexpr (kCount == 1) {
    return floats_at(vectors);
  } else {
    const Floats low = add_across<kCount / 2>(vectors);
    const Floats high = add_across<kCount / 2>(vectors + kCount / 2 * kLanes);
    return hn::Add(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
  }
}

/// Writes `[rows, kKeySegment]` scores. One that float32 is too coarse for becomes NaN.
template <typename T, int kRows>
HWY_NOINLINE void score_stream(const TokenStream& given, const float* queries,
                               std::int64_t query_stride, float* scores) {
  constexpr int kKeys = 4;
  constexpr float kLargestPart = 512;
  const TokenStream keys = given;
  HWY_ALIGN float parts[kRows][kLanes * kLanes];
  for (std::int32_t first = 0; first < keys.count; first += kLanes) {
    Floats largest = splat(0);
    for (int key = 0; key < kLanes; key += kKeys) {
      std::int64_t tokens[kKeys];
      unrolled<kKeys>([&](int k)
                          QFUSE_INLINE { tokens[k] = std::min(first + key + k, keys.count - 1); });
      Floats sums[kRows * kKeys];
      unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE { sums[i] = splat(0); });
      std::int64_t c = 0;
      do {
        unrolled<kKeys>([&](int k) QFUSE_INLINE {
          const Floats x = keys.load<T>(tokens[k], c);
          unrolled<kRows>([&](int r) QFUSE_INLINE {
            sums[r * kKeys + k] =
                hn::MulAdd(x, floats_at(queries + r * query_stride + c), sums[r * kKeys + k]);
          });
        });
        c += kLanes;
      } while (c < keys.depth);
      unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE {
        put(sums[i], parts[i / kKeys] + (key + i % kKeys) * kLanes);
        sums[i] = hn::Abs(sums[i]);
      });
      unrolled<kRows>([&](int r) QFUSE_INLINE {
        const Floats* row = sums + r * kKeys;
        largest = hn::Max(hn::Max(hn::Max(row[0], row[1]), hn::Max(row[2], row[3])), largest);
      });
    }
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, hn::Le(largest, splat(kLargestPart))))) {
      for (float (&row)[kLanes* kLanes] : parts) {
        for (int i = 0; i < kLanes * kLanes; i += kLanes) {
          const Floats part = floats_at(row + i);
          put(hn::IfThenElse(hn::Gt(hn::Abs(part), splat(kLargestPart)), hn::NaN(kFloats), part),
              row + i);
        }
      }
    }
    for (int r = 0; r < kRows; ++r) {
      put(add_across<kLanes>(parts[r]), scores + r * kKeySegment + first);
    }
  }
}

template <typename T, int kRows, int kWidth>
HWY_INLINE void sum_channels(const TokenStream& values, const float* weights, std::int64_t channel,
                             float* sums, std::int64_t sum_stride) {
  for (; channel + kWidth * kLanes <= values.depth; channel += kWidth * kLanes) {
    Floats tile[kRows * kWidth];
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { tile[i] = splat(0); });
    std::int32_t key = 0;
    do {
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        const Floats x = values.load<T>(key, channel + v * kLanes);
        unrolled<kRows>([&](int r) QFUSE_INLINE {
          tile[r * kWidth + v] =
              hn::MulAdd(x, splat(weights[r * kKeySegment + key]), tile[r * kWidth + v]);
        });
      });
    } while (++key < values.count);
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE {
      put(tile[i], sums + i / kWidth * sum_stride + channel + i % kWidth * kLanes);
    });
  }
  if constexpr (kWidth > 1) {
    sum_channels<T, kRows, kWidth / 2>(values, weights, channel, sums, sum_stride);
  }
}

template <typename T, int kRows>
HWY_NOINLINE void sum_stream(const TokenStream& given, const float* weights,
                             std::int64_t sum_stride, float* sums) {
  const TokenStream values = given;
  sum_channels<T, kRows, kRows == 1 ? 8 : 4>(values, weights, 0, sums, sum_stride);
}

using StreamKernel = void (*)(const TokenStream&, const float*, std::int64_t, float*);
struct StreamKernels {
  StreamKernel score;
  StreamKernel sum;
};

template <typename T, int kRows = kMostStreamRows>
StreamKernels stream_kernels(std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return stream_kernels<T, kRows - 1>(rows);
  }
  return {score_stream<T, kRows>, sum_stream<T, kRows>};
}

StreamKernels stream_kernels([[maybe_unused]] DataType type, std::int64_t rows) {
  if constexpr (kStreamsEachType) {
    if (type == DataType::kFloat16) return stream_kernels<Float16>(rows);
    if (type == DataType::kBFloat16) return stream_kernels<BFloat16>(rows);
    if (type == DataType::kInt8) return stream_kernels<std::int8_t>(rows);
  }
  return stream_kernels<float>(rows);
}

/// Turns one query's scores for `keys` into weights.
void weigh_segment(const AttentionJob& job, const Token& query, KeyRange keys, float* scores,
                   SegmentResult& result) {
  const Sight& sight = job.sight_of(query);
  const std::int32_t count = keys.end - keys.first;
  if (job.soft_cap > 0) cap_scores(scores, count, job.soft_cap);
  if (!sight.is_plain) {
    HWY_ALIGN float bias[kKeySegment + kLanes];
    read_bias(job, query, keys, bias);
    for (std::int32_t i = 0; i < count; i += kLanes) {
      put(with_bias(floats_at(scores + i), floats_at(bias + i), splat(sight.largest_bias)),
          scores + i);
    }
  }
  const KeyRange seen = sight.keys.within(keys);
  std::fill_n(scores, std::min(seen.first - keys.first, count), kHidden);
  std::fill(scores + std::max(seen.end - keys.first, 0), scores + round_up(count, kLanes), kHidden);

  Floats tops = splat(kHidden);
  auto are_numbers = hn::Eq(tops, tops);
  for (std::int32_t i = 0; i < count; i += kLanes) {
    const Floats x = floats_at(scores + i);
    tops = hn::Max(tops, x);
    are_numbers = hn::And(are_numbers, hn::Eq(x, x));
  }
  result.top = hn::AllTrue(kFloats, are_numbers) ? largest_lane(tops)
                                                 : std::numeric_limits<float>::quiet_NaN();
  const Floats top = splat(result.top);
  Floats total = splat(0);
  for (std::int32_t i = 0; i < count; i += kLanes) {
    const Floats weights = weight_of<false>(hn::Sub(floats_at(scores + i), top));
    put(weights, scores + i);
    total = hn::Add(total, weights);
  }
  result.total = add_halves(kFloats, total);
}

void scale_query(const AttentionJob& job, const Token& query, float* to) {
  const float* from = read_token(job.queries, query, to);
  const Floats factor = splat(job.factor_for(job.sight_of(query)));
  for (std::int64_t c = 0; c < job.padded_depth(); c += kLanes) {
    put(hn::Mul(floats_at(from + c), factor), to + c);
  }
}

void run_segment(const AttentionJob& job, const QueryRows& rows, std::int64_t segment,
                 const SegmentResults& results, const StreamScratch& parts, std::byte* scratch) {
  const ItemSight& item = job.items[rows.item];
  const auto start = static_cast<std::int32_t>(item.block_of(item.keys.first, kKeySegment) +
                                               segment * kKeySegment);
  const KeyRange keys = item.keys.within({start, start + kKeySegment});
  const std::int64_t depth = job.padded_depth();
  const std::int64_t together = balanced(rows.end, kMostStreamRows, 1);
  float* queries = parts.queries.in(scratch);
  float* weights = parts.weights.in(scratch);
  for (std::int64_t row = 0; row < rows.end; ++row) {
    scale_query(job, job.query_of(rows.item, rows.key_head, row), queries + row * depth);
  }
  TokenStream stream = open_stream(job.keys, rows, keys, parts.widened.in(scratch));
  for (std::int64_t row = 0; row < rows.end; row += together) {
    stream_kernels(stream.type, std::min(together, rows.end - row))
        .score(stream, queries + row * depth, depth, weights + row * kKeySegment);
  }
  for (std::int64_t row = 0; row < rows.end; ++row) {
    SegmentResult& result = results.at(job, rows, segment, row);
    weigh_segment(job, job.query_of(rows.item, rows.key_head, row), keys,
                  weights + row * kKeySegment, result);
  }
  stream = open_stream(job.values, rows, keys, parts.widened.in(scratch));
  for (std::int64_t row = 0; row < rows.end; row += together) {
    stream_kernels(stream.type, std::min(together, rows.end - row))
        .sum(stream, weights + row * kKeySegment, SegmentResults::lines_each(job) * kRowPadding,
             results.at(job, rows, segment, row).sums());
  }
}

/// Returns false if the row needs float64.
bool join_row(const AttentionJob& job, const QueryRows& rows, std::int64_t row,
              const SegmentResults& results, float* room) {
  const Token query = job.query_of(rows.item, rows.key_head, row);
  const Sight& sight = job.sight_of(query);
  const std::int64_t segments = count_segments(job.items[rows.item]);
  const std::int64_t depth = round_up(job.values.depth(), kLanes);
  if (sight.needs_double) return false;
  float top = kHidden;
  for (std::int64_t segment = 0; segment < segments; ++segment) {
    const float its_top = results.at(job, rows, segment, row).top;
    if (std::isnan(its_top)) return false;
    top = std::max(top, its_top);
  }
  if (sight.faint_bias >= kAbsorbingBias) {
    scale_query(job, query, room);
    const float norm = std::sqrt(sum_of_squares(room, job.padded_depth()));
    if (job.may_miss_faint_key(query, norm, top)) return false;
  }
  std::fill_n(room, depth, 0.F);
  float total = 0;
  for (std::int64_t segment = 0; segment < segments; ++segment) {
    SegmentResult& result = results.at(job, rows, segment, row);
    const Floats decay = weight_of<false>(splat(result.top - top));
    total += hn::GetLane(decay) * result.total;
    for (std::int64_t c = 0; c < depth; c += kLanes) {
      put(hn::MulAdd(floats_at(result.sums() + c), decay, floats_at(room + c)), room + c);
    }
  }
  const Floats inverse = splat(total > 0 ? 1 / total : 0);
  for (std::int64_t c = 0; c < depth; c += kLanes) {
    put(hn::Mul(floats_at(room + c), inverse), room + c);
  }
  // A sum may have overflowed, or a hidden value may have been no number.
  if (!std::isfinite(largest_magnitude(room, depth))) return false;
  write_token(room, job.output, query);
  return true;
}

void run_join(const AttentionJob& job, const QueryRows& rows, const SegmentResults& results,
              const StreamScratch& parts, std::byte* scratch) {
  for (std::int64_t row = rows.first; row < rows.end; ++row) {
    if (!join_row(job, rows, row, results, parts.widened.in(scratch))) {
      attend_in_double(job, job.query_of(rows.item, rows.key_head, row), parts.in_double, scratch);
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(run_segment);
HWY_EXPORT(run_join);

StreamScratch::StreamScratch(const AttentionJob& job, ScratchLayout& layout)
    : in_double(job, layout),
      queries(layout.add<float>(job.rows() * job.padded_depth())),
      weights(layout.add<float>(job.rows() * kKeySegment)),
      widened(
          layout.add<float>(kKeySegment * std::max(job.padded_depth(), job.padded_value_depth()))) {
}

void attend_to_segment(const AttentionJob& job, const QueryRows& rows, std::int64_t segment,
                       const SegmentResults& results, const StreamScratch& parts,
                       std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_segment)(job, rows, segment, results, parts, scratch);
}

void join_segments(const AttentionJob& job, const QueryRows& rows, const SegmentResults& results,
                   const StreamScratch& parts, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_join)(job, rows, results, parts, scratch);
}

}  // namespace qfuse::detail
#endif
