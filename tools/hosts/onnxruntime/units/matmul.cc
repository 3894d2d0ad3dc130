// MatMul and Gemm between DequantizeLinear nodes, and the integer ops that stand for them.

#include "qfuse/matmul.h"
#include "tools/hosts/onnxruntime/units/product.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {

Unit match_matmul(Match& match) {
  const Node& node = match.anchor;
  const Node* source = node.op == "MatMul" || node.op == "Gemm"
                           ? match.producer(node.input(1), "DequantizeLinear")
                           : nullptr;
  if (source != nullptr && source->integer("block_size", 0) != 0) return match_block_matmul(match);

  const bool is_gemm = node.op.ends_with("Gemm");
  Product product(match);
  if (product.rank_of_weights() != 2 && !is_gemm) return product.finish_with_two_factors();
  const Weights& weights = product.read_weights();
  if (weights.shape.rank() != 2) throw Declined("its weights are no matrix");
  const Declaration input = match.graph.declaration(product.input.codes.value);
  MatMulOptions options{.transpose_input = node.integer("transA", 0) != 0,
                        .transpose_weights = node.integer("transB", 0) != 0};
  const int axis = options.transpose_weights ? 0 : 1;
  product.input.least_rank = is_gemm ? 2 : 0;
  product.read_ending({.count = weights.shape[axis]}, node.real("alpha", 1), node.real("beta", 1));
  product.absorb_quantization();
  options.bias = product.bias();
  options.activation = product.ending.activation;
  options.symmetric = product.is_symmetric();
  options.varying_rows = !input.is_static();
  if (product.has_float_input()) {
    options.input_granularity =
        match.claims.int8_input_for_blocks ? Granularity::kPerBlock : Granularity::kUnquantized;
  }
  const Layer layer = product.share({options.transpose_input, options.transpose_weights}, [&] {
    return Layer::of(MatMul(match.claims.context,
                            weights.view(weights.shape, weights.axis.value_or(axis)), options));
  });
  const Shape likely = likely_matrix(input, weights.shape[1 - axis], options.transpose_input);
  product.input.by_rows = match.claims.per_token;
  Unit unit =
      finish_layer(match, {layer, product.input, product.ending}, likely, weights.shape.elements());
  offer_rows(match.claims, unit, product.input);
  return unit;
}

}  // namespace qfuse::ort
