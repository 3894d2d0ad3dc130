#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/problem.h"
#include "primitives/product/weights/facts.h"
#include "qfuse/tensor.h"

// From scales, zero points and bias to the numbers that an epilogue uses.

namespace qfuse::detail {

/// What the weights and the bias contribute per output channel, borrowed. Any vector may be empty.
struct ChannelTerms {
  /// Also sets what follows from them.
  void set_facts(const WeightFacts& of_weights);

  float scale = 1;
  std::span<const float> scales{};
  std::span<const float> real_bias{};
  std::span<const std::int32_t> code_bias{};
  std::span<const std::int32_t> column_sums{};
  /// Those of the weights as int8, where they could not be taken off. Then kChunk zeros.
  std::span<const std::int32_t> zero_points{};
  float largest_scale = 0;
  float largest_real_bias = 0;
  /// The largest magnitude in `code_bias` of which a sum could cancel half or more.
  std::int64_t largest_cancelling_bias = 0;
  WeightFacts facts{};
};

/// The tensors of one call.
struct Operands {
  const ConstTensorView& input;
  const TensorView& output;
  const std::optional<ConstTensorView>& residual;
  /// Subtracted from each input code, beside the zero point, and need not be whole. It needs
  /// column sums and no padding.
  double input_shift = 0;
  /// See RunOptions.
  std::optional<Activation> activation{};
};

/// What errors call the arguments that hold the scales.
struct ScaleNames {
  std::string_view input = "input";
  std::string_view output = "output";
  std::string_view residual = "residual";
};

/// Whether the scales are so far apart that a factor of some route's epilogue would overflow
/// float32. That is refused unless the call has plain integer sums for finish_in_double().
bool needs_double(const ChannelTerms& terms, const Operands& operands, const ScaleNames& names,
                  const Problem& problem);

/// Whether an int32 bias is so large that rounding it to float32 would show in an output.
bool bias_cancels(const ChannelTerms& terms, DataType output);
/// The same for the share of a sum that a zero point or an input shift takes off. It may be larger
/// if it is taken off before the sum is `scaled`, since float32 then only has to hold it.
bool zero_point_cancels(const ChannelTerms& terms, bool scaled = true);

/// Who turns the sums into outputs.
enum class EpilogueKind : std::uint8_t {
  kOwn,                       ///< finish()
  kPostOps,                   ///< oneDNN, which is told the zero points.
  kPostOpsWithoutZeroPoints,  ///< oneDNN, with the zero points in its bias and post-ops.
};

/// A tensor's type, scale and zero point. A type without codes has a scale of 1.
struct Coding {
  DataType type = DataType::kFloat32;
  float scale = 1;
  std::int32_t zero_point = 0;

  friend bool operator==(const Coding&, const Coding&) = default;
};

/// All that the parameters of an epilogue take from a call. They are computed from this alone and
/// the op's terms, so this is also what they are remembered by.
struct EpilogueRequest {
  EpilogueRequest() = default;
  EpilogueRequest(EpilogueKind of_kind, const Problem& problem, const Operands& operands);

  [[nodiscard]] std::int64_t outputs() const { return gated ? channels / 2 : channels; }

  friend bool operator==(const EpilogueRequest&, const EpilogueRequest&) = default;

  EpilogueKind kind = EpilogueKind::kOwn;
  bool reproducible = false;
  /// The input's scales are applied apart, and `input_scale` is 1.
  bool has_row_scales = false;
  bool gated = false;
  Activation activation{};
  /// Of sums, which with a gate are twice as many as the outputs.
  std::int64_t channels = 0;
  float input_scale = 1;
  /// What is still to be taken off each input code.
  double input_shift = 0;
  std::optional<Coding> residual{};
  Coding output{};
};

/// How much memory the arrays of an epilogue need.
inline std::int64_t epilogue_bytes(std::int64_t channels) {
  return 6 * (channels + kChunk) * sizeof(float);
}

/// `per_channel` is the output's quantization if that may have vectors, and else null.
EpilogueParameters make_epilogue(const EpilogueRequest& request, const ChannelTerms& terms,
                                 const Quantization* per_channel, std::byte* memory);

/// The same parameters for `times` pixels side by side, as if they were the channels of one.
EpilogueParameters repeat_channels(EpilogueParameters parameters, std::int64_t channels,
                                   std::int64_t times, std::byte* memory);

}  // namespace qfuse::detail
