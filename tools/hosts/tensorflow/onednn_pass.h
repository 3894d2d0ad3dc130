#pragma once

namespace qfuse::tensorflow {

/// TensorFlow's oneDNN pass drops `transpose_a`, `transpose_b` and `input_quant_mode` when it
/// renames four of the five matmuls, so no kernel could give their right results. This makes it
/// copy their attributes as it does those of the fifth. A TensorFlow that is built otherwise is
/// left alone.
void keep_matmul_attributes();

}  // namespace qfuse::tensorflow
