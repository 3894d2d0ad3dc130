#include "primitives/product/drivers/onednn/fusion.h"

#include "lib/cpu/cpu.h"
#include "lib/onednn/bridge.h"
#include "lib/tensor/types.h"

namespace qfuse::detail {
namespace {

using Algorithm = dnnl::algorithm;
using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

bool can_fuse_residual(const Problem& p) {
  if (p.residual_stride != p.out_channels || is_half(p.residual_type)) return false;
  // oneDNN's activations and conversions each have a way of their own with NaN and infinity.
  if (is_real(p.residual_type) &&
      (is_code(p.output_type) || p.activation() != Activation::none())) {
    return false;
  }
  // Off x86-64, oneDNN's convolution through gemm gets a binary post-op on a whole tensor wrong.
  return kIsX86 || p.residual_type == p.output_type;
}

// Returns its name, or nothing if there is none.
const char* append_activation(const Problem& p, dnnl::post_ops& post_ops) {
  const Activation activation = p.activation();
  if (activation == Activation::none()) return nullptr;
  const auto append = [&](const char* name, Algorithm algorithm, float alpha = 0, float beta = 0) {
    post_ops.append_eltwise(algorithm, alpha, beta);
    return name;
  };
  switch (activation.kind) {
    using enum Activation::Kind;
    case kGelu:
      return append("gelu", Algorithm::eltwise_gelu_erf);
    case kHardSwish:
      return append("hard swish", Algorithm::eltwise_hardswish, 1.F / 6, 0.5F);
    case kSilu:
      return append("silu", Algorithm::eltwise_swish, 1);
    case kGeluTanh:
      return append("gelu with tanh", Algorithm::eltwise_gelu_tanh);
    case kSigmoid:
      return append("sigmoid", Algorithm::eltwise_logistic);
    case kTanh:
      return append("tanh", Algorithm::eltwise_tanh);
    case kClip:
      break;
  }
  if (activation != Activation::relu())
    return append("clip", Algorithm::eltwise_clip, activation.low, activation.high);
  if (p.symmetric && p.output_type == DataType::kUInt8) return "relu by saturation";
  return append("relu", Algorithm::eltwise_relu);
}

}  // namespace

bool can_fuse(const Problem& p) {
  // With these, oneDNN has no fast kernel on some CPUs, or sums in float32.
  if (p.has_row_scales() || p.weight_zero_points || p.gated || is_half(p.output_type)) return false;
  // oneDNN adds a bias in float32, and rounds as each kernel sees fit. The rest it cannot express.
  return !is_wide_code(p.output_type) && !p.cancels && !p.reproducible &&
         p.kind != ProductKind::kOneCallMatMul && !p.per_channel_output &&
         p.output_stride == p.out_channels && (!p.has_residual || can_fuse_residual(p));
}

// The input's goes into the bias, whose rounding no 8-bit output shows, but a float32 one would.
bool can_hide_zero_points(const Problem& p) { return p.symmetric || is_byte_code(p.output_type); }

Fusion::Fusion(EpilogueKind of_kind, const Problem& p, const Descriptor& residual, bool grouped,
               bool has_input_zero_point)
    : kind(of_kind), attributes(dnnl_attributes()) {
  const bool hides = kind == EpilogueKind::kPostOpsWithoutZeroPoints;
  const bool matmul = residual.get_ndims() == 2;
  const Descriptor per_channel({p.out_channels}, Type::f32, Tag::a);
  const Descriptor one_float({1}, Type::f32, Tag::a);
  const Descriptor one_integer({1}, Type::s32, Tag::a);
  const Descriptor broadcast_float = matmul ? Descriptor({1, 1}, Type::f32, Tag::ab)
                                            : Descriptor({1, 1, 1, 1}, Type::f32, Tag::nhwc);
  dnnl::post_ops post_ops;
  const auto append_binary = [&](Algorithm algorithm, Value value, const Descriptor& descriptor) {
    arguments.push_back(
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_ops.len()) | DNNL_ARG_SRC_1, value, descriptor});
    post_ops.append_binary(algorithm, descriptor);
  };
  const auto set_scales = [&](int tensor, int mask, Value value, const Descriptor& descriptor) {
    attributes.set_scales_mask(tensor, mask);
    arguments.push_back({DNNL_ARG_ATTR_SCALES | tensor, value, descriptor});
  };
  const auto set_zero_point = [&](int tensor, Value value) {
    attributes.set_zero_points_mask(tensor, 0);
    arguments.push_back({DNNL_ARG_ATTR_ZERO_POINTS | tensor, value, one_integer});
  };

  if (!hides && has_input_zero_point) set_zero_point(DNNL_ARG_SRC, Value::kInputZeroPoint);
  set_scales(DNNL_ARG_WEIGHTS,
             matmul    ? 0b10
             : grouped ? 0b11
                       : 0b1,
             Value::kMultiplier, per_channel);
  bias = matmul ? Descriptor({1, p.out_channels}, Type::f32, Tag::ab) : per_channel;
  arguments.push_back({DNNL_ARG_BIAS, Value::kOffset, bias});

  const bool any_unit = commutes_with_scaling(p.activation());
  if (p.has_residual) {
    steps += ", residual";
    sums_into_output = p.residual_type == p.output_type;
    if (sums_into_output) post_ops.append_sum();
    if (!sums_into_output) append_binary(Algorithm::binary_add, Value::kResidual, residual);
    if (!any_unit) append_binary(Algorithm::binary_mul, Value::kResidualScale, broadcast_float);
  }
  const char* activation = append_activation(p, post_ops);
  if (activation != nullptr) steps.append(", ").append(activation);

  if (p.has_residual || !any_unit) set_scales(DNNL_ARG_DST, 0, Value::kOutputScale, one_float);
  if (!p.symmetric && is_code(p.output_type)) {
    if (!hides) set_zero_point(DNNL_ARG_DST, Value::kOutputZeroPoint);
    // Without an activation it is in the bias too.
    if (hides && activation != nullptr) {
      append_binary(Algorithm::binary_add, Value::kZeroPointTerm, broadcast_float);
    }
  }
  steps += is_code(p.output_type) ? ", requantize" : ", dequantize";
  attributes.set_post_ops(post_ops);
}

}  // namespace qfuse::detail
