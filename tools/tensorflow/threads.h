#pragma once

namespace qfuse::tensorflow {

/// The size of TensorFlow's intra-op pool, however that was set. 0 if there is none.
int intra_op_threads();

}  // namespace qfuse::tensorflow
