#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/support/function_ref.h"
#include "primitives/product/weights/byte_matrix.h"

namespace qfuse::detail {

/// One item of a matmul's batch.
struct BatchItem {
  /// Which matrix of the input it takes.
  std::int64_t input_index = 0;
  /// `[K, N]`, as the caller has them. Empty for packed weights.
  ByteMatrix weights{};
};

/// The weights of one call, whether constant or given with it.
struct WeightSource {
  [[nodiscard]] BatchItem item(std::int64_t index) const {
    return items != nullptr ? (*items)(index) : BatchItem{};
  }

  /// In the kernel's layout, with the sum of each column. Both are null for weights that come with
  /// the call, which a kernel packs in its workspace.
  const std::byte* packed = nullptr;
  const std::int32_t* column_sums = nullptr;
  /// WeightFacts::largest_magnitudes, of constant weights.
  std::int64_t largest_magnitudes = 0;
  const FunctionRef<BatchItem(std::int64_t)>* items = nullptr;
  /// An item's `(byte ^ flip)` as int8, less `zero_point`, is the weight's value.
  std::uint8_t flip = 0;
  std::int32_t zero_point = 0;
};

}  // namespace qfuse::detail
