#pragma once

#include <cstdint>

#include "primitives/product/estimate.h"

// How a product is divided among threads.

namespace qfuse::detail {

/// A product's time on one core, and the threads that it can keep busy.
struct Effort {
  /// `cycles` are those of Estimate::shared.
  Effort(const Problem& problem, double cycles);

  std::int64_t nanoseconds;
  /// For threads that are held. A call on others uses fewer; see Executor::for_work().
  int tasks;
};

/// The rows or the columns of a product, in any unit.
struct Extent {
  std::int64_t size;
  /// An item has whole register tiles of this many, and no more than `most` fit the caches.
  std::int64_t step;
  std::int64_t most;
  /// What an item pays whatever its share, as so many more. For rows that is reading the weights.
  /// For columns it is preparing the input, which a task does once for neighbouring items.
  double overhead;
};

/// The size of an item, which is a block of rows by a range of columns.
struct Division {
  std::int64_t rows;
  std::int64_t columns;
  /// The time of all tasks together, over that of a single one.
  double waste = 1;
};

/// The division of so many equal products with which the effort's tasks finish soonest.
Division divide(const Effort& effort, std::int64_t products, const Extent& rows,
                const Extent& columns);

}  // namespace qfuse::detail
