#pragma once

#include "tools/hosts/onnxruntime/attention/steps.h"

// The steps from attention's first MatMul to its second. They only note what is to be done, and the
// last makes one call of qfuse. Where a run's shapes do not permit that, they compute in plain
// loops.

namespace qfuse::ort {

/// `from` is the input of the node that has the scores, which after Softmax are normalized.
Step score_step_for(const Match& match, const Node& node, ValueId from, bool is_normalized);
Step first_product_step();
Step second_product_step();

}  // namespace qfuse::ort
