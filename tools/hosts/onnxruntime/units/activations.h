#pragma once

#include <optional>

#include "qfuse/activation.h"
#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

double activate(const Activation& activation, double x);

/// Of a node that is a GELU or a hard swish by itself.
std::optional<Activation> smooth_activation_of(const Node& node);

/// The bounds of a Relu, or of a Clip whose bounds are constants in order.
std::optional<Activation> clip_of(const Graph& graph, const Node& node);

/// Each covers the activation that alone reads `real`, and moves `real` on to its output. Without
/// one it returns Activation::none().
Activation cover_clip(Match& match, ValueId& real);
/// Also knows the ways in which exporters spell GELU, SiLU and hard swish.
Activation cover_activation(Match& match, ValueId& real);

}  // namespace qfuse::ort
