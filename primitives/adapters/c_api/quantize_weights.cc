// The C functions that quantize weights.

#include "qfuse/quantize_weights.h"

#include "primitives/adapters/c_api/boundary.h"

using namespace qfuse;
using namespace qfuse::c_api;

qfuse_status qfuse_quantize_weights(const qfuse_context* context, const qfuse_tensor* weights,
                                    const qfuse_tensor* codes, float* scales, size_t count,
                                    qfuse_error* error) {
  return run(__func__, error, [&] {
    (void)quantize_weights(context_of(context), to_input("weights", weights),
                           to_output("codes", codes), {scales, count});
  });
}

qfuse_status qfuse_quantize_weight_blocks(const qfuse_context* context, const qfuse_tensor* weights,
                                          const qfuse_tensor* codes, const qfuse_tensor* scales,
                                          const qfuse_weight_block_options* options,
                                          qfuse_error* error) {
  return run(__func__, error, [&] {
    const qfuse_weight_block_options from = read_options("options", options);
    WeightBlockOptions to;
    if (from.block_size != 0) to.block_size = from.block_size;
    if (from.zero_points != nullptr) to.zero_points = to_output("zero_points", from.zero_points);
    (void)quantize_weight_blocks(context_of(context), to_input("weights", weights),
                                 to_output("codes", codes), to_output("scales", scales), to);
  });
}
