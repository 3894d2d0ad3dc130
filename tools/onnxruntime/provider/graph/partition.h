#pragma once

#include <vector>

#include "tools/onnxruntime/provider/graph/graph.h"
#include "tools/onnxruntime/provider/run/unit.h"

namespace qfuse::ort {

/// Joins the units that feed each other into groups, each of which can become one fused node: no
/// path leaves a group and comes back to it. Within a group the units are in the order to run in.
std::vector<std::vector<Unit>> partition(const Graph& graph, std::vector<Unit> units);

}  // namespace qfuse::ort
