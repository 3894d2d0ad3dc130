#pragma once

#include <cstdint>
#include <string_view>

#include "lib/threads/executor.h"
#include "qfuse/quantize.h"
#include "qfuse/tensor.h"

// Quantizes real rows by their own ranges, for quantize_dynamic and for a matmul's input.

namespace qfuse::detail {

/// Rows of any real type. The stride is in elements.
struct RealRows {
  /// The tensor must have passed its checks.
  static RealRows of(const ConstTensorView& tensor);
  [[nodiscard]] RealRows slice(std::int64_t first, std::int64_t rows) const;

  const void* data = nullptr;
  DataType type = DataType::kFloat32;
  std::int64_t count = 0;
  std::int64_t length = 0;
  std::int64_t stride = 0;
};

/// Where the codes go, and the scale and zero point of each row or block. Either may be null.
struct CodedRows {
  std::uint8_t* codes = nullptr;
  DataType type = DataType::kUInt8;
  std::int64_t stride = 0;
  float* scales = nullptr;
  std::int32_t* zero_points = nullptr;
};

struct FiniteRange {
  void add(const FiniteRange& other);

  /// Of the rows without a NaN or an infinity, and of 0.
  Range range{};
  bool has_other_rows = false;
};

FiniteRange range_of_finite_rows(const Executor& executor, const RealRows& rows);

/// With Granularity::kPerTensor, each row gets the quantization that covers `range`. A row or block
/// with a NaN or an infinity gets the scale NaN, and codes that stand for 0.
void quantize_rows(const Executor& executor, const RealRows& from, const CodedRows& to,
                   const DynamicOptions& options, Range range = {});

/// How many scales a row of `length` has, if it has any of its own.
inline std::int64_t scales_per_row(std::int64_t length, Granularity granularity) {
  return granularity == Granularity::kPerBlock ? divide_up(length, kInputBlockSize) : 1;
}

/// Refuses a value that the enum does not have.
void check_granularity(std::string_view name, Granularity granularity);

}  // namespace qfuse::detail
