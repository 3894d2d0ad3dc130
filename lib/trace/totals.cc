#include "lib/trace/totals.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <mutex>
#include <tuple>
#include <utility>

namespace qfuse::detail {
namespace {

constexpr std::size_t kMostTotals = 1 << 15;

std::size_t number_of_thread() {
  static std::atomic<std::size_t> threads = 0;
  thread_local const std::size_t number = threads++;
  return number;
}

auto subject_of(const EventTotal& total) {
  return std::tie(total.kind, total.key, total.layer, total.repeated);
}

}  // namespace

void Totals::forget_parents_rows(Shard& shard) {
  if (const unsigned now = process_generation(); std::exchange(shard.generation, now) != now) {
    rows_ -= shard.rows.size();
    shard.rows.clear();
  }
}

void Totals::add(EventKind kind, std::uint64_t identity, Elapsed elapsed,
                 FunctionRef<EventTotal()> describe) {
  Shard& shard = shards_[number_of_thread() % shards_.size()];
  const std::lock_guard lock(shard.mutex);
  forget_parents_rows(shard);
  auto row = shard.rows.find(identity);
  if (row == shard.rows.end()) {
    const bool has_room = rows_ < kMostTotals;
    bool is_new = false;
    std::tie(row, is_new) = has_room ? shard.rows.try_emplace(identity, Row{describe()})
                                     : shard.rows.try_emplace(static_cast<std::uint64_t>(kind),
                                                              Row{{.kind = kind, .key = "other"}});
    rows_ += is_new;
  }
  ++row->second.total.count;
  row->second.elapsed.time += elapsed.time;
  row->second.elapsed.ticks += std::max<std::int64_t>(elapsed.ticks, 0);
}

std::vector<EventTotal> Totals::read() {
  using Seconds = std::chrono::duration<double>;
  const Seconds age = std::chrono::steady_clock::now() - start_;
  const Seconds tick = age / std::max<std::int64_t>(ticks() - start_ticks_, 1);
  std::vector<EventTotal> rows;
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    forget_parents_rows(shard);
    for (const auto& [identity, row] : shard.rows) {
      rows.emplace_back(row.total).seconds =
          Seconds(row.elapsed.time + row.elapsed.ticks * tick).count();
    }
  }
  std::ranges::sort(rows, {}, subject_of);
  std::vector<EventTotal> merged;
  for (EventTotal& row : rows) {
    if (merged.empty() || subject_of(merged.back()) != subject_of(row)) {
      merged.push_back(std::move(row));
    } else {
      merged.back().count += row.count;
      merged.back().seconds += row.seconds;
    }
  }
  std::ranges::stable_sort(merged, std::greater(), &EventTotal::seconds);
  return merged;
}

}  // namespace qfuse::detail
