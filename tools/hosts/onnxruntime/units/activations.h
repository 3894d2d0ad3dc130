#pragma once

#include <optional>

#include "qfuse/activation.h"
#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

/// Of a node that is one of the smooth activations by itself. A second input is a bias.
std::optional<Activation> smooth_activation_of(const Node& node);

/// The bounds of a Relu, or of a Clip whose bounds are constants in order.
std::optional<Activation> clip_of(const Graph& graph, const Node& node);

/// Each covers the activation that alone reads `real`, and moves `real` on to its output. Without
/// one it returns Activation::none().
Activation cover_clip(Match& match, ValueId& real);
/// The ways in which exporters spell GELU, SiLU and hard swish. `with` must be one of the nodes.
Activation cover_spelled_activation(Match& match, ValueId& real, const Node* with = nullptr);
/// One node, or any of those.
Activation cover_activation(Match& match, ValueId& real);

}  // namespace qfuse::ort
