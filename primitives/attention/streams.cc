#include "primitives/attention/streams.h"

#include <cmath>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/streams.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/stream_products-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Narrow targets have kernels for float32 alone, which keeps the build short.
constexpr bool kStreamsEachType = kLanes > 4;

std::int64_t stream_step(DataType type) {
  return size_of(type) == 1 ? kStreamStep<std::int8_t> : kStreamStep<float>;
}

void read_scales(const Heads& heads, const Token& first, std::int32_t count, float* scales) {
  const std::int64_t stride = heads.scale_strides[2];
  for (std::int64_t block = 0; block < heads.scales_per_token; ++block, scales += kKeySegment) {
    const std::byte* from = heads.scale_at(first, block);
    if (stride == static_cast<std::int64_t>(size_of(heads.scale_type))) {
      widen_floats(from, heads.scale_type, count, scales);
    } else if (heads.scale_type == DataType::kFloat32) {
      for (std::int32_t i = 0; i < count; ++i) std::memcpy(scales + i, from + i * stride, 4);
    } else {
      Float16 halves[kKeySegment];
      for (std::int32_t i = 0; i < count; ++i) std::memcpy(halves + i, from + i * stride, 2);
      widen_floats(halves, DataType::kFloat16, count, scales);
    }
    std::fill(scales + count, scales + round_up(count, kLanes), 0.F);
  }
}

/// The tokens where they are, or else as floats in `room`.
TokenStream open_stream(const Heads& heads, const QueryRows& rows, KeyRange keys, float* room) {
  const Token first{rows.item, rows.key_head, keys.first};
  const std::int32_t count = keys.end - keys.first;
  const bool has_kernel =
      heads.type == DataType::kFloat32 ||
      (kStreamsEachType && heads.type != DataType::kUInt8 && heads.zero_point == 0);
  if (!has_kernel || heads.depth() % stream_step(heads.type) != 0) {
    const std::int64_t depth = round_up(heads.depth(), kRowPadding);
    for (std::int32_t i = 0; i < count; ++i) {
      copy_token(heads, {first.item, first.head, first.index + i}, room + i * depth);
    }
    return {reinterpret_cast<const std::byte*>(room),
            depth * std::int64_t{sizeof(float)},
            depth,
            count,
            DataType::kFloat32,
            0,
            room};
  }
  read_scales(heads, first, count, room);
  return {heads.at(first), heads.strides[2],   heads.depth(), count,
          heads.type,      heads.block_stride, room,          heads.scales_per_token > 1};
}

struct StreamKernels {
  void (*score)(const TokenStream&, const float*, float*);
  void (*sum)(const TokenStream&, const float*, float*, std::int64_t);
};

template <typename T, int kRows = kMostStreamRows>
StreamKernels stream_kernels(std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return stream_kernels<T, kRows - 1>(rows);
  }
  return {score_stream<T, kRows>, sum_stream<T, kRows>};
}

StreamKernels stream_kernels([[maybe_unused]] const TokenStream& stream, std::int64_t rows) {
  if constexpr (kStreamsEachType) {
    if (stream.type == DataType::kFloat16) return stream_kernels<Float16>(rows);
    if (stream.type == DataType::kBFloat16) return stream_kernels<BFloat16>(rows);
    if (stream.has_blocks) return stream_kernels<BlockByte>(rows);
    if (stream.type == DataType::kInt8) return stream_kernels<std::int8_t>(rows);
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

/// Writes a scaled query in steps of `step` channels, which start `rows` steps apart. `room` holds
/// a query.
void scale_query(const AttentionJob& job, const Token& query, float* room, float* to,
                 std::int64_t step = kRowPadding, std::int64_t rows = 1) {
  const float* from = read_token(job.queries, query, room);
  const Floats factor = splat(job.factor_for(job.sight_of(query)));
  for (std::int64_t c = 0, depth = job.padded_depth(); c < depth; c += step) {
    for (std::int64_t i = 0; i < step; i += kLanes)
      put(hn::Mul(floats_at(from + c + i), factor), to + c * rows + i);
  }
}

KeyRange keys_of(const AttentionJob& job, const KeySegment& segment) {
  const ItemSight& item = job.items[segment.rows.item];
  const auto start = static_cast<std::int32_t>(item.block_of(item.keys.first, kKeySegment) +
                                               segment.index * kKeySegment);
  return item.keys.within({start, start + kKeySegment});
}

/// Makes a stream of `read` prefetch the tokens that are needed after it, if they are laid out
/// alike.
void look_ahead(TokenStream& stream, const Heads& read, const Heads& next, const QueryRows& rows,
                KeyRange keys) {
  if (keys.is_empty()) return;
  const Token first{rows.item, rows.key_head, keys.first};
  if (next.scales != nullptr && next.block_stride == kInputBlockSize) {
    const std::int64_t step =
        std::max<std::int64_t>(kCacheLine / std::max<std::int64_t>(next.scale_strides[2], 1), 1);
    for (Token token = first; token.index < keys.end; token.index += step) {
      __builtin_prefetch(next.scale_at(token, 0));
    }
  }
  if (stream.stride != read.strides[2]) return;
  stream.is_dense = stream.stride - read.token_bytes() <= read.block_stride - kInputBlockSize;
  stream.ahead = next.strides[2] == stream.stride ? reinterpret_cast<std::uintptr_t>(next.at(first))
                                                  : stream.ahead + 32 * stream.stride;
}

void run_segment(const AttentionJob& job, const KeySegment& segment, const KeySegment* next,
                 const SegmentResults& results, const StreamScratch& parts, std::byte* scratch) {
  const QueryRows& rows = segment.rows;
  const KeyRange keys = keys_of(job, segment);
  const std::int64_t together = balanced(rows.end, kMostStreamRows, 1);

  float* queries = parts.queries.in(scratch);
  float* weights = parts.weights.in(scratch);
  const auto query_of = [&](std::int64_t row) {
    return job.query_of(rows.item, rows.key_head, row);
  };

  TokenStream stream = open_stream(job.keys, rows, keys, parts.widened.in(scratch));
  look_ahead(stream, job.keys, job.values, rows, keys);
  for (std::int64_t row = 0; row < rows.end; row += together) {
    const std::int64_t count = std::min(together, rows.end - row);
    const std::int64_t step = stream_step(stream.type);
    for (std::int64_t i = 0; i < count; ++i) {
      scale_query(job, query_of(row + i), parts.in_double.row.in(scratch), queries + i * step, step,
                  count);
    }
    stream_kernels(stream, count).score(stream, queries, weights + row * kKeySegment);
  }

  stream = open_stream(job.values, rows, keys, parts.widened.in(scratch));
  if (next != nullptr) look_ahead(stream, job.values, job.keys, next->rows, keys_of(job, *next));
  for (std::int64_t row = 0; row < rows.end; ++row) {
    SegmentResult& result = results.at(job, rows, segment.index, row);
    float* its_weights = weights + row * kKeySegment;
    weigh_segment(job, query_of(row), keys, its_weights, result);
    if (stream.type == DataType::kInt8 && !stream.has_blocks) {
      for (std::int32_t i = 0; i < stream.count; i += kLanes) {
        put(hn::Mul(floats_at(its_weights + i), floats_at(stream.scales + i)), its_weights + i);
      }
    }
    std::fill_n(result.sums(), stream.depth, 0.F);
  }
  for (std::int64_t row = 0; row < rows.end; row += together) {
    stream_kernels(stream, std::min(together, rows.end - row))
        .sum(stream, weights + row * kKeySegment, results.at(job, rows, segment.index, row).sums(),
             SegmentResults::lines_each(job) * kRowPadding);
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
    scale_query(job, query, room, room);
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

void attend_to_segment(const AttentionJob& job, const KeySegment& segment, const KeySegment* next,
                       const SegmentResults& results, const StreamScratch& parts,
                       std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_segment)(job, segment, next, results, parts, scratch);
}

void join_segments(const AttentionJob& job, const QueryRows& rows, const SegmentResults& results,
                   const StreamScratch& parts, std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_join)(job, rows, results, parts, scratch);
}

}  // namespace qfuse::detail
#endif
