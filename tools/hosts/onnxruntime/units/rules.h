#pragma once

#include <string>
#include <vector>

#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

/// Declines a node that another rule may be meant for.
class OtherPattern : public Declined {
 public:
  using Declined::Declined;
};

struct Choice {
  std::vector<Unit> units;
  /// By a node's position: why it stays with ONNX Runtime. Empty for one that a unit has.
  std::vector<std::string> reasons;
};

/// Makes a unit, with its weights packed, of all that qfuse can run.
Choice choose_units(Claims& claims);

// Each makes a unit around the match's anchor, or throws.
Unit match_convolution(Match& match);
Unit match_matmul(Match& match);
Unit match_nbits_matmul(Match& match);
/// A MatMul or Gemm of floats by a DequantizeLinear with blocks.
Unit match_block_matmul(Match& match);
Unit match_dynamic_quantization(Match& match);
/// Around a Softmax.
Unit match_spelled_attention(Match& match);
Unit match_standard_attention(Match& match);
Unit match_group_query_attention(Match& match);
Unit match_multi_head_attention(Match& match);
Unit match_projecting_attention(Match& match);
Unit match_shape_step(Match& match);
Unit match_pair(Match& match);
Unit match_table(Match& match);
Unit match_concat(Match& match);
Unit match_pool(Match& match);
Unit match_global_pool(Match& match);
Unit match_float_pair(Match& match);
Unit match_float_activation(Match& match);
Unit match_norm(Match& match);
Unit match_skip_norm(Match& match);
Unit match_spelled_norm(Match& match);
Unit match_softmax(Match& match);
Unit match_rotary_embedding(Match& match);
Unit match_resize(Match& match);
Unit match_reshape(Match& match);
Unit match_transpose(Match& match);
Unit match_quantize(Match& match);
Unit match_dequantize(Match& match);
Unit match_cast(Match& match);

/// Whether the node computes or applies the shape of one of qfuse's tensors.
bool is_shape_step(const Claims& claims, const Node& node);
/// Whether match_table() knows the op's function.
bool has_table(const Node& node);

}  // namespace qfuse::ort
