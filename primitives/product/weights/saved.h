#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "lib/store/saved_op.h"
#include "lib/tensor/window_geometry.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/weight_file.h"

// The fields that a product has in a weight file. Later releases read them, so none may change its
// meaning. Those that follow from the weights are read only if SavedOp::is_current.

namespace qfuse::detail {

constexpr std::string_view saved_kind(OpKind kind) {
  return std::array{"matmul", "convolution", "transposed_convolution"}[static_cast<int>(kind)];
}
/// The kind of the convolutions that follow a transposed one.
inline constexpr std::string_view kSavedPart = "part";

/// The sizes of a product's plain weights.
struct WeightForm {
  std::int64_t taps = 1;
  std::int64_t channels = 0;
  std::int64_t columns = 0;
  BlockFormat blocks{};
  bool gated = false;
};

void save_terms(const WeightForm& form, const ChannelTerms& terms, OpToSave& op);

/// The weights, scales and bias of an op that is made from a file alone.
PlainWeights saved_weights(const std::shared_ptr<const SavedOp>& op);

BlockFormat saved_blocks(const SavedOp& op);

/// If `op` has these weights packed: sets `weights.saved` and `weights.blocks`, and returns what
/// studying them gave.
std::optional<WeightStudy> take_packed(const std::shared_ptr<const SavedOp>& op,
                                       const Executor& executor, PlainWeights& weights);

void save_activation(const Activation& activation, OpToSave& op);
Activation saved_activation(const SavedOp& op);

void save_window(const Window& window, OpToSave& op);
/// It is checked.
Window saved_window(const SavedOp& op);

}  // namespace qfuse::detail
