#pragma once

#include <cstddef>
#include <vector>

#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

/// The units of one fused node, in the order in which they run.
using Region = std::vector<Unit>;

/// Joins connected units, as long as no path between two of them passes through another node.
/// ONNX Runtime can cancel a run only between nodes, so a region has only a few layers.
std::vector<Region> partition(const Graph& graph, std::vector<Unit> units);

/// ONNX Runtime walks the whole graph for each fused node that it makes. This sorts the regions,
/// and says how many of them repay that, so that opening takes time in proportion to the model.
std::size_t put_worthwhile_first(const Graph& graph, std::vector<Region>& regions);

/// By a value's id. A tensor that only qfuse reads may pass from region to region with its channels
/// last, since ONNX Runtime never looks at its bytes.
std::vector<Layout> layouts_between_regions(const Claims& claims);

}  // namespace qfuse::ort
