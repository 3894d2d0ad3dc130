#pragma once

#include <cstdint>

#include "primitives/product/row_coding.h"

namespace qfuse::detail {

/// The zero points that a kernel leaves in its sums, since they differ from row to row or from
/// column to column.
struct Corrections {
  [[nodiscard]] bool are_due() const { return rows != nullptr || weight_zero_points != nullptr; }

  /// If not null, the kernel's own zero point is 0.
  const RowCoding* rows = nullptr;
  const std::int32_t* weight_zero_points = nullptr;
  /// Of the weights as the kernel multiplies them. Needed with `rows`.
  const std::int32_t* column_sums = nullptr;
  std::int64_t depth = 0;
};

/// Sums that belong at (`row`, `column`) of the output, and may be changed.
struct RawSums {
  std::int32_t* sums = nullptr;
  std::int64_t stride = 0;
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
  /// Needed with zero points of the weights: the total of the inputs that each row multiplied.
  const std::int32_t* input_totals = nullptr;
};

/// Touches no sum outside the block.
void correct(const Corrections& corrections, const RawSums& block);

/// The total of `count` bytes as uint8, each after an exclusive or with `flip`.
std::int64_t add_up_codes(const std::uint8_t* codes, std::int64_t count, std::uint8_t flip);

/// Takes the zero points' share off sums of raw codes: `zero_point * column_sums[column]`, and
/// `row_terms[row]` unless that is null. Rows may lie back to back.
void subtract_zero_points(std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                          std::int32_t zero_point, const std::int32_t* column_sums,
                          const std::int32_t* row_terms);

}  // namespace qfuse::detail
