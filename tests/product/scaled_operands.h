#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/product/gguf_reference.h"
#include "tests/product/reference.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/random.h"

// The operands of a matmul in each of their forms, and what each element stands for.

namespace qfuse::test {

/// Which elements share a scale. "In batch" gives each matrix values of its own.
enum class Sharing : std::uint8_t { kTensor, kMatrix, kLastBatchAxis, kLine, kLineInBatch, kBlock };

struct InputForm {
  DataType type = DataType::kFloat32;
  /// A line is a row. Real input has kTensor, kLineInBatch or kBlock.
  Sharing sharing = Sharing::kLineInBatch;
  bool has_zero_points = true;
  bool transposed = false;
  /// One row has a NaN or an infinity, and one only zeros.
  bool has_odd_rows = false;
  /// For real input, in place of `sharing`.
  bool is_unquantized = false;
};

struct WeightForm {
  /// Without one they are a tensor, whose lines are columns.
  std::optional<BlockWeights::Format> format{};
  DataType type = DataType::kInt8;
  Sharing sharing = Sharing::kLine;
  bool transposed = false;
  int bits = 4;
  int block_size = 32;
  DataType scale_type = DataType::kFloat32;
  /// For a tensor, any value means that it has some.
  std::optional<DataType> zero_point_type{};
};

/// `[batch..., lines, depth]` codes, or the transposed, with the quantization that they borrow.
class CodedLines {
 public:
  CodedLines(Random& random, std::vector<std::int64_t> batch, std::int64_t lines,
             std::int64_t depth, bool transposed, std::int64_t gap, DataType type);

  /// Without zero points, each is `usual_zero_point`.
  void choose_quantization(Random& random, Sharing sharing, double scale, bool has_zero_points,
                           int usual_zero_point);
  /// Of all matrices, one line after the other.
  [[nodiscard]] std::vector<Scaled> values() const;

  GuardedTensor tensor;
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;

 private:
  [[nodiscard]] std::int64_t owner_of(std::int64_t line, std::int64_t k) const;

  std::vector<std::int64_t> batch_;
  std::int64_t lines_;
  std::int64_t depth_;
  bool transposed_;
  Sharing sharing_ = Sharing::kTensor;
};

/// What the documented formula makes of real rows. A matrix has `matrix_rows` of them.
std::vector<Scaled> quantize_in_plain_loops(const GuardedTensor& reals, Granularity granularity,
                                            bool symmetric, std::int64_t matrix_rows);

struct ScaledInput {
  /// With `ranges_per_matrix`, real input that is quantized per tensor is so in each matrix.
  ScaledInput(Random& random, const InputForm& form, const std::vector<std::int64_t>& batch,
              std::int64_t rows, std::int64_t depth, std::int64_t gap, bool symmetric,
              bool ranges_per_matrix);

  [[nodiscard]] ConstTensorView view() const { return lines.tensor.view; }

  CodedLines lines;
  Granularity granularity = Granularity::kPerRow;
  /// `[all rows, depth]`
  std::vector<Scaled> values;
};

struct ScaledWeights {
  ScaledWeights(Random& random, const WeightForm& form, const std::vector<std::int64_t>& batch,
                std::int64_t depth, std::int64_t columns);

  std::optional<CodedLines> lines;
  BlockWeights blocks;
  /// `[all columns, depth]`
  std::vector<Scaled> values;

 private:
  void make_blocks(Random& random, const WeightForm& form, double scale);
  void make_gguf_blocks(Random& random, double scale);
  const GuardedTensor& make_data(Random& random, std::int64_t bytes);

  std::deque<GuardedTensor> memory_;
};

}  // namespace qfuse::test
