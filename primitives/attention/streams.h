#pragma once

#include <cstddef>
#include <cstdint>

#include "primitives/attention/job.h"

// Attention for a few queries, in float32 and straight from the host's keys and values.
//
// The keys are cut into segments, whatever the number of threads. A task reads a segment once for
// all the rows of its key head. A second stage joins each row's segments in their order.

namespace qfuse::detail {

inline constexpr std::int32_t kKeySegment = 128;

/// What one segment gives one row. The weighted sums of the values follow it, padded.
struct alignas(kCacheLine) SegmentResult {
  /// The largest score, to which the weights are relative. NaN asks for float64.
  float top;
  float total;

  [[nodiscard]] float* sums() { return reinterpret_cast<float*>(this + 1); }
};

/// `[batch, key heads, segments, rows]`, shared by all tasks.
struct SegmentResults {
  [[nodiscard]] static std::int64_t lines_each(const AttentionJob& job) {
    return 1 + job.padded_value_depth() / kRowPadding;
  }
  [[nodiscard]] SegmentResult& at(const AttentionJob& job, const QueryRows& rows,
                                  std::int64_t segment, std::int64_t row) const {
    const std::int64_t head = rows.item * job.keys.heads() + rows.key_head;
    return data[((head * segments + segment) * job.rows() + row) * lines_each(job)];
  }

  SegmentResult* data;
  std::int64_t segments;
};

/// One task's memory.
struct StreamScratch {
  StreamScratch(const AttentionJob& job, ScratchLayout& layout);

  DoubleScratch in_double;
  /// `[rows, depth]` and `[rows, keys]`.
  ScratchPart<float> queries, weights;
  /// A segment of keys or values that cannot be read in place, or else its scales.
  ScratchPart<float> widened;
};

struct KeySegment {
  QueryRows rows;
  std::int64_t index;
};

/// `next` is the segment that the task will probably get after this one, if any.
void attend_to_segment(const AttentionJob& job, const KeySegment& segment, const KeySegment* next,
                       const SegmentResults& results, const StreamScratch& parts,
                       std::byte* scratch);
void join_segments(const AttentionJob& job, const QueryRows& rows, const SegmentResults& results,
                   const StreamScratch& parts, std::byte* scratch);

/// How many segments a batch item has.
inline std::int64_t count_segments(const ItemSight& item) {
  return divide_up(item.keys.end - item.block_of(item.keys.first, kKeySegment), kKeySegment);
}

}  // namespace qfuse::detail
