#include "primitives/product/division.h"

#include <algorithm>
#include <limits>

#include "lib/support/integers.h"
#include "lib/threads/executor.h"

namespace qfuse::detail {
namespace {

// Taking an item from the queue, and setting up its loops.
constexpr double kNanosecondsPerItem = 80;
// Finer items than this balance no better.
constexpr std::int64_t kMostItemsPerTask = 12;

// Calls `visit` with the sizes of equal parts, from the largest on, until it returns false.
template <typename Visit>
void for_each_cut(const Extent& extent, const Visit& visit) {
  for (std::int64_t most = extent.most; most > 0;) {
    const std::int64_t size = std::min(extent.size, balanced(extent.size, most, extent.step));
    if (!visit(size)) return;
    most = (size - 1) / extent.step * extent.step;
  }
}

}  // namespace

Effort::Effort(const Problem& problem, double cycles)
    : nanoseconds(static_cast<std::int64_t>(std::min(cycles / kCyclesPerNanosecond, 1e18))),
      tasks(static_cast<int>(std::clamp<std::int64_t>(
          nanoseconds / Executor::kLeastNanosecondsInTeam, 1, problem.threads))) {}

Division divide(const Effort& effort, std::int64_t products, const Extent& rows,
                const Extent& columns) {
  // Times count the products of one row by one column.
  const double per_item = kNanosecondsPerItem * real(products) * real(rows.size) *
                          real(columns.size) / real(std::max<std::int64_t>(effort.nanoseconds, 1));
  const auto time_of = [&](const Division& item, std::int64_t tasks) {
    const std::int64_t ranges = divide_up(columns.size, item.columns);
    const std::int64_t rounds =
        divide_up(products * divide_up(rows.size, item.rows) * ranges, tasks);
    const double one = (real(item.rows) + rows.overhead) * real(item.columns) + per_item;
    const double preparing = real(item.rows) * columns.overhead;
    // Cores differ in speed and start, so on average all wait for a part of someone's last item.
    const double waiting = tasks > 1 ? (one + preparing) / 3 : 0;
    return real(rounds) * one + real(divide_up(rounds, ranges)) * preparing + waiting;
  };
  Division best{std::min(rows.size, balanced(rows.size, rows.most, rows.step)),
                std::min(columns.size, balanced(columns.size, columns.most, columns.step))};
  if (effort.tasks == 1) return best;
  const double alone = time_of(best, 1);
  double least = std::numeric_limits<double>::infinity();
  const std::int64_t enough = effort.tasks * kMostItemsPerTask;
  for_each_cut(rows, [&](std::int64_t item_rows) {
    const std::int64_t blocks = products * divide_up(rows.size, item_rows);
    for_each_cut(columns, [&](std::int64_t item_columns) {
      if (const double time = time_of({item_rows, item_columns}, effort.tasks); time < least) {
        least = time;
        best = {item_rows, item_columns, time * effort.tasks / alone};
      }
      return blocks * divide_up(columns.size, item_columns) < enough;
    });
    return blocks < enough;
  });
  return best;
}

}  // namespace qfuse::detail
