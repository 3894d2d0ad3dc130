#pragma once

#include "tools/hosts/tensorflow/op_definitions.h"

namespace qfuse::tensorflow {

/// TensorFlow's oneDNN pass drops `transpose_a`, `transpose_b` and `input_quant_mode` when it
/// renames four of the five matmuls, so no kernel could give their right results. This makes it
/// copy their attributes as it does those of the fifth. If the pass runs and is not
/// recognized, this changes nothing and throws std::runtime_error.
void keep_matmul_attributes(const OpDefinitions& definitions);

}  // namespace qfuse::tensorflow
