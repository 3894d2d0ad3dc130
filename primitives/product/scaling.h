#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "primitives/product/epilogue.h"
#include "primitives/product/problem.h"
#include "qfuse/tensor.h"

// From scales, zero points and bias to the numbers that an epilogue uses.

namespace qfuse::detail {

/// What the weights and the bias contribute per output channel, borrowed. Any vector may be empty.
struct ChannelTerms {
  float scale = 1;
  std::span<const float> scales{};
  std::span<const float> real_bias{};
  std::span<const std::int32_t> code_bias{};
  std::span<const float> column_sums{};
  float largest_scale = 0;
  float largest_real_bias = 0;
};

/// The tensors of one call.
struct Operands {
  const ConstTensorView& input;
  const TensorView& output;
  const std::optional<ConstTensorView>& residual;
  /// Subtracted from each input code, beside the zero point, and need not be whole. It needs
  /// column sums and no padding.
  double input_shift = 0;
};

/// What errors call the arguments that hold the scales.
struct ScaleNames {
  std::string_view input = "input";
  std::string_view output = "output";
  std::string_view residual = "residual";
};

/// Refuses scales so far apart that a factor of any route's epilogue would overflow float32.
void check_scale_ratios(const ChannelTerms& terms, const Operands& operands,
                        const ScaleNames& names);

/// How much scratch memory the two functions below need.
inline std::int64_t epilogue_bytes(std::int64_t channels) {
  return 4 * (channels + kChunk) * sizeof(float);
}

/// The epilogue for finish().
Epilogue own_epilogue(const Problem& problem, const ChannelTerms& terms, const Operands& operands,
                      std::byte* scratch);

/// The run-time arguments for oneDNN's post-ops. These compile a residual's scale into their code,
/// so with a residual the arithmetic is done in its units, where that scale is 1.
Epilogue fused_epilogue(const Problem& problem, const ChannelTerms& terms, const Operands& operands,
                        std::byte* scratch);

/// Points either kind of epilogue at the output and the residual of a call.
void attach_tensors(const Problem& problem, const Operands& operands, Epilogue& epilogue);

}  // namespace qfuse::detail
