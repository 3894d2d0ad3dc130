// Chooses each batch item's kernel, and cuts the work for the threads.

#include "primitives/attention/stages.h"

#include <bit>
#include <memory>

#include "primitives/attention/streams.h"
#include "primitives/attention/tiles.h"

namespace qfuse::detail {
namespace {

/// With so few rows or queries, rounding the keys costs more than it saves.
constexpr std::int64_t kMostStreamedRows = 16;
constexpr std::int64_t kMostStreamedQueries = 2;

void find_sights(const Executor& executor, const AttentionJob& job) {
  const std::int64_t per_item = job.sight_heads * job.sight_queries;
  const std::int64_t work = job.mask || job.bias ? 128 + job.keys.tokens() : 16;
  executor.for_ranges(
      job.queries.items() * per_item, divide_up(64'000, work),
      [&](std::int64_t first, std::int64_t end) {
        for (std::int64_t i = first; i < end; ++i) {
          job.sights[i] = find_sight(
              job, {i / per_item, i % per_item / job.sight_queries, i % job.sight_queries});
        }
      });
}

ItemSight survey_item(const AttentionJob& job, std::int64_t index) {
  const std::int64_t count = job.sight_heads * job.sight_queries;
  ItemSight item;
  KeyRange unpadded;
  for (const Sight& sight : std::span(job.sights + index * count, count)) {
    item.keys.include(sight.keys);
    // A query that sees only masked keys is itself padding.
    if (sight.largest_bias > kFaintBias) unpadded.include(sight.keys);
    if (sight.faint_bias >= kAbsorbingBias) {
      item.never_faint = item.never_faint.value_or(sight.keys).within(sight.keys);
    }
  }
  item.origin = unpadded.first;
  // A short sequence takes the tiles as it would when padded, and so gets the same bits.
  item.streams = !job.reproducible && item.keys.end - item.keys.first > kMostStreamedRows &&
                 (job.rows() <= kMostStreamedRows || job.queries.tokens() <= kMostStreamedQueries);
  return item;
}

void measure_faint_keys(ContextState& state, const AttentionJob& job) {
  const std::int64_t heads = job.keys.items() * job.keys.heads();
  const Executor executor =
      state.executor.for_work(heads * job.keys.tokens() * job.keys.depth() / 32);
  const int tasks = executor.width_for(executor.concurrency());
  const ScratchPool::Loan loan(state.scratch, tasks * job.padded_depth() * sizeof(float));
  executor.for_each(tasks, heads, [&](int task, std::int64_t i) {
    float* room = reinterpret_cast<float*>(loan.data()) + task * job.padded_depth();
    const std::int64_t item = i / job.keys.heads();
    const std::optional<KeyRange>& spared = job.items[item].never_faint;
    if (!spared) return;
    const KeyRange all{job.window_of({item, 0, 0}).first,
                       job.window_of({item, 0, job.queries.tokens() - 1}).end};
    const auto norm = [&](KeyRange keys) {
      return largest_key_norm(job, item, i % job.keys.heads(), keys, room);
    };
    job.faint_norms[i] = spared->is_empty() ? norm(all)
                                            : std::max(norm({all.first, spared->first}),
                                                       norm({spared->end, all.end}));
  });
}

/// The rows that a task takes at a time. Each such part rounds the keys anew, which costs as much
/// as about 24 more rows, so parts are as large as the cache and the balance of the threads allow.
std::int64_t rows_per_part(const AttentionJob& job, std::int64_t heads, int threads) {
  constexpr std::int64_t kCachedFloats = 100'000;
  constexpr std::int64_t kRowsPerRounding = 24;
  const std::int64_t most =
      std::max(kCachedFloats / (job.padded_depth() + job.padded_value_depth()), kMostTileQueries);
  std::int64_t best = balanced(job.rows(), most, kMostTileQueries);
  if (threads == 1) return best;
  // Under a causal mask parts differ in their work, so the last round is counted as uneven.
  const auto time = [&](std::int64_t rows) {
    const std::int64_t parts = heads * divide_up(job.rows(), rows);
    const std::int64_t half_rounds = 2 * divide_up(parts, threads) + (parts > heads ? 1 : 0);
    return half_rounds * (std::min(rows, job.rows()) + kRowsPerRounding);
  };
  for (std::int64_t rows = best - kMostTileQueries; rows > 0; rows -= kMostTileQueries) {
    if (time(rows) < time(best)) best = rows;
  }
  return best;
}

/// How the batch divides between the two kernels.
struct AttentionLoad {
  std::int64_t tiled_items = 0;
  /// The keys that the items see, added up.
  std::int64_t tiled_keys = 0;
  std::int64_t streamed_keys = 0;
  /// Of the item that has the most.
  std::int64_t segments = 0;
};

/// The memory of one task among several.
struct TaskMemory {
  std::byte* all;
  std::size_t bytes_each;

  [[nodiscard]] std::byte* of(int task) const { return all + task * bytes_each; }
};

void run_tile_stage(const Executor& executor, const AttentionJob& job, std::int64_t rows,
                    const TileScratch& parts, TaskMemory memory) {
  const std::int64_t heads = job.keys.heads();
  const std::int64_t per_head = divide_up(job.rows(), rows);
  executor.for_each(
      executor.concurrency(), job.keys.items() * heads * per_head, [&](int task, std::int64_t i) {
        const std::int64_t item = i / per_head / heads;
        // Later queries see more keys, and long parts should not be left to the end.
        const std::int64_t first = (per_head - 1 - i % per_head) * rows;
        if (job.items[item].streams) return;
        attend_in_tiles(job,
                        {item, i / per_head % heads, first, std::min(first + rows, job.rows())},
                        parts, memory.of(task));
      });
}

void run_stream_stages(const Executor& executor, const AttentionJob& job,
                       const SegmentResults& results, const StreamScratch& parts,
                       TaskMemory memory) {
  const int tasks = executor.concurrency();
  const std::int64_t heads = job.keys.heads();
  const std::int64_t segments = results.segments;
  // Neighbouring items are neighbours in memory.
  const bool heads_are_inner = job.keys.strides[1] < job.keys.strides[2];
  const auto segment_at = [&](std::int64_t i) -> std::optional<KeySegment> {
    const std::int64_t item = i / (heads * segments);
    const std::int64_t head = heads_are_inner ? i % heads : i / segments % heads;
    const std::int64_t index = heads_are_inner ? i / heads % segments : i % segments;
    if (item == job.keys.items() || !job.items[item].streams ||
        index >= count_segments(job.items[item]))
      return std::nullopt;
    return KeySegment{{item, head, 0, job.rows()}, index};
  };
  executor.for_each(tasks, job.keys.items() * heads * segments, [&](int task, std::int64_t i) {
    const std::optional<KeySegment> segment = segment_at(i);
    const std::optional<KeySegment> next = segment_at(i + 1);
    if (segment)
      attend_to_segment(job, *segment, next ? &*next : nullptr, results, parts, memory.of(task));
  });
  const std::int64_t rows = job.keys.items() * heads * job.rows();
  executor.for_work(rows * segments * job.padded_value_depth() / 8)
      .for_each(tasks, rows, [&](int task, std::int64_t i) {
        const std::int64_t item = i / job.rows() / heads;
        const std::int64_t row = i % job.rows();
        if (!job.items[item].streams) return;
        join_segments(job, {item, i / job.rows() % heads, row, row + 1}, results, parts,
                      memory.of(task));
      });
}

/// Borrows the memory of all stages first, so that a call which lacks it writes nothing.
void run_attention_kernels(ContextState& state, const AttentionJob& job,
                           const AttentionLoad& load) {
  const std::int64_t heads = job.keys.heads();
  const std::int64_t depths = heads * (job.padded_depth() + job.padded_value_depth());
  const Executor executor = state.executor.for_work(
      capped_product({depths, job.rows() + 24, load.tiled_keys + 16 * load.tiled_items}) / 192 +
      capped_product({depths, job.rows() + 2, load.streamed_keys}) / 64);
  const int tasks = executor.width_for(executor.concurrency());
  const std::int64_t rows = rows_per_part(job, load.tiled_items * heads, tasks);
  ScratchLayout each;
  std::optional<TileScratch> tiles;
  std::optional<StreamScratch> streams;
  if (load.tiled_items > 0) tiles.emplace(job, rows, each);
  if (load.segments > 0) streams.emplace(job, each);

  ScratchLayout all;
  const auto own = all.add<std::byte>(tasks * static_cast<std::int64_t>(each.bytes()));
  // Rounded up, so that a cache that grows seldom needs more memory.
  const auto segments = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(load.segments));
  const auto results =
      all.add<SegmentResult>(streams ? capped_product({job.keys.items() * heads * job.rows(),
                                                       segments, SegmentResults::lines_each(job)})
                                     : 0);
  const ScratchPool::Loan loan(state.scratch, all.bytes());
  const TaskMemory memory{own.in(loan.data()), each.bytes()};
  if (streams) {
    run_stream_stages(executor, job, {results.in(loan.data()), load.segments}, *streams, memory);
  }
  if (tiles) run_tile_stage(executor, job, rows, *tiles, memory);
}

}  // namespace

std::string_view run_attention(ContextState& state, AttentionJob& job) {
  const std::int64_t batch = job.queries.items();
  ScratchLayout layout;
  const auto sights = layout.add<Sight>(batch * job.sight_heads * job.sight_queries);
  const auto items = layout.add<ItemSight>(batch);
  const auto faint_norms = layout.add<float>(batch * job.keys.heads());
  const ScratchPool::Loan loan(state.scratch, layout.bytes());
  job.sights = sights.in(loan.data());
  job.items = items.in(loan.data());
  job.faint_norms = faint_norms.in(loan.data());

  find_sights(state.executor, job);
  AttentionLoad load;
  bool has_faint_keys = false;
  for (std::int64_t i = 0; i < batch; ++i) {
    const ItemSight& item = *std::construct_at(job.items + i, survey_item(job, i));
    (item.streams ? load.streamed_keys : load.tiled_keys) += item.keys.end - item.keys.first;
    load.tiled_items += item.streams ? 0 : 1;
    if (item.streams) load.segments = std::max(load.segments, count_segments(item));
    has_faint_keys = has_faint_keys || item.never_faint;
  }
  if (has_faint_keys) measure_faint_keys(state, job);
  run_attention_kernels(state, job, load);
  return load.segments > 0 ? "streams" : "tiles";
}

}  // namespace qfuse::detail
