#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/tensor/checks.h"
#include "lib/threads/scratch.h"
#include "primitives/product/kernel.h"
#include "primitives/product/row_coding.h"
#include "primitives/quantize/rows.h"

// A matmul's input that is not 8-bit codes with one scale. Real input is quantized a band of rows
// at a time, just before a kernel reads it. So every kernel sees codes, and a RowCoding.

namespace qfuse::detail {

/// The most rows of real input that are quantized at once.
std::int64_t band_rows(const Problem& problem);

/// The memory for a band of real input.
struct StagedBand {
  StagedBand() = default;
  StagedBand(const Problem& problem, ScratchLayout& scratch);

  ScratchPart<std::uint8_t> codes;
  ScratchPart<float> scales;
  ScratchPart<std::int32_t> zero_points;
};

/// Whether its quantization has vectors, or it is one row that quantize_dynamic marked with NaN.
bool is_quantized_by_rows(const TensorArgument& input);

/// Checks the quantization of an input whose problem has row scales.
void check_row_quantization(const Problem& problem, const TensorArgument& input);

/// One call's input, for a problem that has row scales.
class InputStage {
 public:
  InputStage(const Executor& executor, const Problem& problem, const ConstTensorView& input,
             std::byte* workspace, const StagedBand& band);

  /// Readies `call`, whose rows start at `first_row` of the input. It borrows from this object.
  void prepare(std::int64_t first_row, KernelCall& call);

 private:
  const Executor& executor_;
  const Problem& problem_;
  RowCoding coding_;

  // For real input.
  RealRows reals_;
  CodedRows staged_;
  DynamicOptions options_;
  Range range_;
};

}  // namespace qfuse::detail
