#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "qfuse/activation.h"
#include "qfuse/limits.h"
#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

/// Where a product's output has its channels.
struct Channels {
  std::int64_t count = 0;
  /// How many axes follow them: the spatial ones of a convolution.
  int trailing = 0;
  /// The most that a constant may have. A matmul's output gains axes from one that has more.
  int rank = limits::kMaxRank;
};

/// The nodes after a product that its epilogue stands for.
struct Ending {
  /// In real units. Empty, or one for each channel.
  std::vector<float> bias{};
  /// Without quantization if it is float32.
  std::optional<Codes> residual{};
  Activation activation{};
  Codes output{.type = DataType::kFloat32};
};

/// How the nodes after ConvInteger or MatMulInteger make real values of its sums.
struct Rescaling {
  /// The scale that a DynamicQuantizeLinear finds, if there is one.
  ValueId input_scale = kNoValue;
  std::vector<float> weight_scales{};
  std::vector<float> bias{};
  ValueId real = kNoValue;
};

/// A finite float constant that is the same along all axes but the channels', as one value for
/// each.
std::optional<std::vector<float>> per_channel(const Graph& graph, ValueId value,
                                              const Channels& channels);

std::optional<Rescaling> cover_rescaling(Match& match, ValueId sums, const Channels& channels);

/// Adds to `bias` the constants that are added to `real`, and moves `real` on.
void cover_bias(Match& match, ValueId& real, const Channels& channels, std::vector<float>& bias);

/// Covers as much as can be fused of a bias, a residual, an activation and a QuantizeLinear.
/// `own_residual` is one that the anchor itself adds.
Ending cover_ending(Match& match, ValueId real, const Channels& channels, std::vector<float> bias,
                    ValueId own_residual = kNoValue);

/// Covers the QuantizeLinear that alone reads `real`. Without one the output stays float32.
Codes cover_output(Match& match, ValueId real);

}  // namespace qfuse::ort
