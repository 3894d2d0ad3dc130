#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "primitives/elementwise/call.h"

// The ops that compute in float32 take tensors of five types. Each converts a block at a time, in
// the first-level cache, so that it needs only one kernel.

namespace qfuse::detail {

inline constexpr DataTypes kFloatTypes = {DataType::kFloat32, DataType::kBFloat16,
                                          DataType::kFloat16};
inline constexpr DataTypes kFloatAndByteTypes = {
    DataType::kFloat32, DataType::kBFloat16, DataType::kFloat16, DataType::kUInt8, DataType::kInt8};

/// A few buffers of this many floats stay in the first-level cache.
inline constexpr std::int64_t kFloatsInBlock = 2048;

/// How elements stand for floats.
struct ElementFormat {
  DataType type = DataType::kFloat32;
  float scale = 1;
  std::int32_t zero_point = 0;

  friend bool operator==(const ElementFormat&, const ElementFormat&) = default;
};

void widen_to_floats(const ElementFormat& format, const void* from, float* to, std::int64_t count);
/// In 8 bits, NaN gives the zero point.
void narrow_floats(const ElementFormat& format, const float* from, void* to, std::int64_t count);

/// A rectangle of a tensor's rows.
struct RowBlock {
  std::int64_t row = 0;
  std::int64_t rows = 1;
  std::int64_t column = 0;
  std::int64_t length = 0;
};

/// Where the floats of a block lie. Null stands for an argument that is left out.
template <typename Float>
struct BlockFloats {
  Float* operator[](std::int64_t row) const { return data ? data + row * stride : nullptr; }
  operator BlockFloats<const float>() const { return {data, stride}; }

  Float* data = nullptr;
  std::int64_t stride = 0;
};
using FloatsIn = BlockFloats<const float>;
using FloatsOut = BlockFloats<float>;

/// A checked tensor, read or written as float32. A `buffer` has room for the block.
struct FloatRows {
  FloatRows() = default;
  template <typename Void>
  explicit FloatRows(const BasicTensorView<Void>& tensor) : FloatRows(TensorArgument({}, tensor)) {}
  template <typename Void>
  explicit FloatRows(const std::optional<BasicTensorView<Void>>& tensor)
      : FloatRows(tensor ? FloatRows(*tensor) : FloatRows()) {}
  explicit FloatRows(const TensorArgument& tensor);

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] bool is_float32() const { return format.type == DataType::kFloat32; }
  [[nodiscard]] std::byte* at(std::int64_t row, std::int64_t column = 0) const {
    return data + (row * stride + column) * static_cast<std::int64_t>(size_of(format.type));
  }

  [[nodiscard]] FloatsIn read(const RowBlock& block, float* buffer) const;
  /// Where to compute a block that write() then gets: in the tensor itself, if that is float32.
  [[nodiscard]] FloatsOut room(const RowBlock& block, float* buffer) const;
  void write(const RowBlock& block, FloatsIn values) const;

  std::byte* data = nullptr;
  ElementFormat format{};
  std::int64_t stride = 0;
};

inline std::int64_t length_of_rows(const Shape& shape) {
  return shape.rank() == 0 ? 1 : shape[shape.rank() - 1];
}

/// These check a tensor whose rows may have gaps. An 8-bit one must be quantized per tensor.
void check_strided(const TensorArgument& tensor, DataTypes allowed);
void check_float_input(const TensorArgument& tensor, DataTypes allowed = kFloatAndByteTypes);
void check_float_output(const TensorArgument& tensor, DataTypes allowed = kFloatAndByteTypes);
/// An output with the shape of a checked input, which it may replace.
void check_float_output(const TensorArgument& output, const TensorArgument& input,
                        DataTypes allowed = kFloatAndByteTypes);

/// Cuts rows into blocks, and those among tasks that each have buffers of their own.
class BlockWalk {
 public:
  struct Needs {
    std::int64_t rows;
    std::int64_t length;
    /// How many floats take about 15 microseconds.
    std::int64_t floats_per_task;
    int buffers;
    bool whole_rows = false;
    /// Room that all tasks share.
    std::int64_t shared_floats = 0;
  };

  /// The buffers of one task.
  struct Buffers {
    float* operator[](int index) const { return first + index * size; }

    float* first;
    std::int64_t size;
  };

  /// There is at least one element.
  BlockWalk(ContextState& state, const Needs& needs);

  [[nodiscard]] float* shared() const { return shared_.in(loan_.data()); }
  void run(FunctionRef<void(const RowBlock&, Buffers)> work) const;

 private:
  std::size_t lay_out();

  const Executor& executor_;
  Needs needs_;
  std::int64_t block_length_;
  std::int64_t block_rows_;
  std::int64_t blocks_across_;
  std::int64_t buffer_size_;
  int tasks_;
  ScratchPart<float> buffers_;
  ScratchPart<float> shared_;
  ScratchPool::Loan loan_;
};

}  // namespace qfuse::detail
