#include "primitives/product/weights/chains.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

namespace qfuse::detail {
namespace {

constexpr int kLongestChain = 8;
// 255 times a lane's weights must fit 16 bits, and an excess must fit int8.
constexpr int kLargestTotal = 128;
constexpr int kLargestExcess = 127;

/// The rows that share a lane of 16 bits.
class Lane {
 public:
  Lane(std::int64_t first, std::int64_t depth, int chain) {
    for (int i = 0; i < 2 * chain; ++i) {
      if (const std::int64_t row = first + i / 2 * 4 + i % 2; row < depth) rows_[count_++] = row;
    }
  }

  /// Sets each column's larger total of one sign, and returns how many are too large.
  std::int64_t add_up(const std::int8_t* plain, std::vector<std::int16_t>& totals,
                      std::vector<std::int16_t>& sums) const {
    const std::int64_t columns = std::ssize(totals);
    std::int16_t* __restrict magnitude = totals.data();
    std::int16_t* __restrict sum = sums.data();
    std::ranges::fill(totals, 0);
    std::ranges::fill(sums, 0);
    for (int i = 0; i < count_; ++i) {
      const std::int8_t* weights = plain + rows_[i] * columns;
      for (std::int64_t column = 0; column < columns; ++column) {
        magnitude[column] = static_cast<std::int16_t>(magnitude[column] + size_of(weights[column]));
        sum[column] = static_cast<std::int16_t>(sum[column] + weights[column]);
      }
    }
    std::int32_t overflows = 0;
    for (std::int64_t column = 0; column < columns; ++column) {
      magnitude[column] =
          static_cast<std::int16_t>((magnitude[column] + size_of(sum[column])) >> 1);
      overflows += magnitude[column] > kLargestTotal ? 1 : 0;
    }
    return overflows;
  }

  /// The largest weights give way first, so that few must.
  void trim(const std::int8_t* plain, std::int64_t columns, std::int64_t column,
            const ExcessVisitor& visit) const {
    for (const int sign : {1, -1}) {
      std::array<int, std::size_t{2} * kLongestChain> sizes{};
      int total = 0;
      for (int i = 0; i < count_; ++i)
        total += sizes[i] = std::max(sign * plain[rows_[i] * columns + column], 0);
      while (total > kLargestTotal) {
        int& largest = *std::max_element(sizes.begin(), sizes.begin() + count_);
        const int excess = std::min({total - kLargestTotal, largest, kLargestExcess});
        visit(rows_[&largest - sizes.data()], column, sign * excess);
        largest -= excess;
        total -= excess;
      }
    }
  }

 private:
  // In 16 bits, which SSE2 has a maximum for.
  static std::int16_t size_of(std::int16_t value) {
    return std::max(value, static_cast<std::int16_t>(-value));
  }

  std::array<std::int64_t, std::size_t{2} * kLongestChain> rows_{};
  int count_ = 0;
};

// Calls `visit(lane, totals, overflows)` on each lane that overflows, while that returns true.
template <typename Visit>
void for_each_overflow(const std::int8_t* plain, std::int64_t depth, std::int64_t columns,
                       int chain, const Visit& visit) {
  std::vector<std::int16_t> totals(columns);
  std::vector<std::int16_t> sums(columns);
  for (std::int64_t first = 0; first < depth; first += 4 * chain) {
    for (const std::int64_t half : {0, 2}) {
      const Lane lane(first + half, depth, chain);
      const std::int64_t overflows = lane.add_up(plain, totals, sums);
      if (overflows > 0 && !visit(lane, totals, overflows)) return;
    }
  }
}

}  // namespace

void for_each_excess(const std::int8_t* plain, std::int64_t depth, std::int64_t columns, int chain,
                     const ExcessVisitor& visit) {
  for_each_overflow(plain, depth, columns, chain,
                    [&](const Lane& lane, const std::vector<std::int16_t>& totals, std::int64_t) {
                      for (std::int64_t column = 0; column < columns; ++column) {
                        if (totals[column] > kLargestTotal)
                          lane.trim(plain, columns, column, visit);
                      }
                      return true;
                    });
}

std::uint8_t best_chain(const std::int8_t* plain, std::int64_t depth, std::int64_t columns) {
  // A vector of 64 weights takes 2 + 1 / chain instructions, and an excess about 4. So doubling a
  // chain saves as much as one excess in 256 * (the new length) weights costs.
  int best = 1;
  for (int chain = 2; chain <= kLongestChain && depth >= 32 * chain; chain *= 2) {
    std::int64_t allowed = depth * columns / (256 * chain);
    for_each_overflow(plain, depth, columns, chain,
                      [&](const Lane&, const std::vector<std::int16_t>&, std::int64_t overflows) {
                        return (allowed -= overflows) >= 0;
                      });
    if (allowed < 0) break;
    best = chain;
  }
  return static_cast<std::uint8_t>(best);
}

}  // namespace qfuse::detail
