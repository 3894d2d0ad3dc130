#include "primitives/product/onednn_problem.h"

#include <string>
#include <utility>

#include "lib/cpu.h"
#include "lib/integers.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

using Dims = dnnl::memory::dims;
using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

/// What is done beyond the direct form of the problem.
struct Precautions {
  bool against_saturation = false;
  bool writes_border = false;
  bool even_channels = false;
};

bool contains(const std::string& name, const char* part) {
  return name.find(part) != std::string::npos;
}

// A name that is not known here counts as saturating, which is safe.
bool has_exact_products(const DnnlChoice& choice) {
  const std::string name = choice.name();
  return choice.is_reference() || contains(name, "vnni") || contains(name, "amx") ||
         contains(name, "avx10") || contains(name, "avx512_core_bf16") ||
         contains(name, "avx512_core_fp16");
}

// These kernels may join the taps of a window into one row, in an order of their own. An odd
// channel is then added in 16 bits to one of another tap, and `safe_pairs` does not cover that.
bool pairs_across_taps(const Problem& p, const ChannelPlan& channels, const DnnlChoice& choice) {
  return p.groups == 1 && channels.group_channels % 2 == 1 && p.y.window * p.x.window > 1 &&
         contains(choice.name(), "brg") && !has_exact_products(choice);
}

ChannelPlan plan_channels(const Problem& p, const Precautions& precautions) {
  if (p.is_depthwise() && p.groups > 1) {
    // oneDNN's depthwise kernels take only one output per input channel.
    return {.repeats = p.group_out_channels(),
            .groups = p.out_channels,
            .group_channels = 1,
            .group_out_channels = 1};
  }
  // Input that is taken a few bits at a time is too small to saturate.
  const bool split = precautions.against_saturation && !p.safe_pairs && p.exact_input_bits == 8;
  const std::int64_t repeats = split ? 2 : 1;
  const std::int64_t step = p.groups > 1 ? 4 : 1;
  // The strided 1x1 kernel copies 16 channels at a time, past the end of a pixel that has fewer.
  const bool strided_1x1 = p.y.window * p.x.window == 1 && p.y.stride * p.x.stride > 1;
  const std::int64_t input_step = strided_1x1 ? 16 : precautions.even_channels ? 2 : step;
  return {.split_weights = split,
          .repeats = repeats,
          .groups = p.groups,
          .group_channels = round_up(p.group_channels() * repeats, input_step),
          .group_out_channels = round_up(p.group_out_channels(), step)};
}

void describe_tensors(const Problem& p, DnnlProblem& d) {
  const ChannelPlan& c = d.channels;
  const std::int64_t channels = c.groups * c.group_channels;
  const std::int64_t out_channels = c.groups * c.group_out_channels;
  const std::int64_t batch = p.kind == ProductKind::kOneCallMatMul ? 1 : p.batch;
  const auto image = [&](std::int64_t depth, std::int64_t height, std::int64_t width, Type type) {
    return d.as_matmul ? Descriptor({width, depth}, type, Tag::ab)
                       : Descriptor({batch, depth, height, width}, type, Tag::nhwc);
  };
  const auto extent = [&](const AxisGeometry& axis) {
    return axis.input + (d.writes_border ? axis.before + axis.after : 0);
  };
  d.input =
      image(channels, extent(p.y), extent(p.x), d.shifts_input ? Type::u8 : to_dnnl(p.input_type));
  d.output =
      image(out_channels, p.y.output, p.x.output, d.fused ? to_dnnl(p.output_type) : Type::s32);
  if (d.as_matmul) {
    d.plain_weights = {{channels, out_channels}, Type::s8, Tag::ab};
  } else if (c.groups == 1) {
    d.plain_weights = {{out_channels, channels, p.y.window, p.x.window}, Type::s8, Tag::hwio};
  } else {
    d.plain_weights = {{c.groups, c.group_out_channels, c.group_channels, p.y.window, p.x.window},
                       Type::s8,
                       Tag::hwigo};
  }
  if (!d.fused) return;
  d.bias = d.as_matmul ? Descriptor({1, out_channels}, Type::f32, Tag::ab)
                       : Descriptor({out_channels}, Type::f32, Tag::a);
  if (!p.has_residual) return;
  d.residual = image(out_channels, p.y.output, p.x.output, to_dnnl(p.residual_type));
  d.residual_scale = d.as_matmul ? Descriptor({1, 1}, Type::f32, Tag::ab)
                                 : Descriptor({1, 1, 1, 1}, Type::f32, Tag::nhwc);
}

DnnlProblem restate(const Problem& p, bool as_matmul, const Precautions& precautions) {
  DnnlProblem d;
  d.channels = plan_channels(p, precautions);
  d.as_matmul = as_matmul;
  d.writes_border = precautions.writes_border;
  d.shifts_input =
      p.input_type == DataType::kInt8 && (precautions.against_saturation || p.exact_input_bits < 8);
  d.has_input_zero_point = !p.symmetric || d.shifts_input;
  d.stages_input = d.shifts_input || d.writes_border || p.exact_input_bits < 8 ||
                   d.channels.groups * d.channels.group_channels != p.channels ||
                   p.input_stride != p.channels;
  // An int32 output would have its bias added in float32. The rest oneDNN cannot express.
  d.fused = p.output_type != DataType::kInt32 && p.kind != ProductKind::kOneCallMatMul &&
            !p.per_channel_output && p.output_stride == p.out_channels &&
            (!p.has_residual || p.residual_stride == p.out_channels) &&
            d.channels.groups * d.channels.group_out_channels == p.out_channels;
  // oneDNN 3.2 misreads the tail of a binary post-op in its depthwise kernel; 3.11 does not.
  constexpr bool kMisreadsTails = DNNL_VERSION_MAJOR == 3 && DNNL_VERSION_MINOR < 11;
  if (kMisreadsTails && p.has_residual && p.groups > 1 && p.out_channels % 16 != 0) d.fused = false;
  // Off x86-64, its convolution through gemm gets a binary post-op on a whole tensor wrong.
  if (!kIsX86 && p.has_residual && p.residual_type != p.output_type) d.fused = false;
  if (d.fused) {
    const bool any_unit = commutes_with_scaling(p.activation());
    d.has_output_scale = p.has_residual || !any_unit;
    d.has_output_zero_point = !p.symmetric && p.output_type != DataType::kFloat32;
    d.sums_into_output = p.has_residual && p.residual_type == p.output_type;
    if (p.has_residual && !d.sums_into_output) d.residual_post_op = 0;
    if (p.has_residual && !any_unit) d.residual_scale_post_op = 1;
  }
  describe_tensors(p, d);
  return d;
}

void append_activation(const Problem& p, dnnl::post_ops& steps) {
  using Algorithm = dnnl::algorithm;
  const Activation activation = p.activation();
  if (activation.kind == Activation::Kind::kGelu) {
    steps.append_eltwise(Algorithm::eltwise_gelu_erf, 0, 0);
  } else if (activation.kind == Activation::Kind::kHardSwish) {
    steps.append_eltwise(Algorithm::eltwise_hardswish, 1.F / 6, 0.5F);
  } else if (activation == Activation::relu()) {
    const bool saturation_does_it = p.symmetric && p.output_type == DataType::kUInt8;
    if (!saturation_does_it) steps.append_eltwise(Algorithm::eltwise_relu, 0, 0);
  } else if (activation != Activation::none()) {
    steps.append_eltwise(Algorithm::eltwise_clip, activation.low, activation.high);
  }
}

dnnl::primitive_attr attributes_of(const Problem& p, const DnnlProblem& d) {
  dnnl::primitive_attr attributes = dnnl_attributes();
  if (d.has_input_zero_point) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
  if (!d.fused) return attributes;
  const int per_channel = d.as_matmul ? 0b10 : d.channels.groups > 1 ? 0b11 : 0b1;
  attributes.set_scales_mask(DNNL_ARG_WEIGHTS, per_channel);
  if (d.has_output_scale) attributes.set_scales_mask(DNNL_ARG_DST, 0);
  if (d.has_output_zero_point) attributes.set_zero_points_mask(DNNL_ARG_DST, 0);
  dnnl::post_ops steps;
  if (d.sums_into_output) steps.append_sum();
  if (d.residual_post_op >= 0) steps.append_binary(dnnl::algorithm::binary_add, d.residual);
  if (d.residual_scale_post_op >= 0) {
    steps.append_binary(dnnl::algorithm::binary_mul, d.residual_scale);
  }
  append_activation(p, steps);
  attributes.set_post_ops(steps);
  return attributes;
}

std::optional<DnnlChoice> ask(const Executor& executor, const Problem& p, const DnnlProblem& d,
                              const Descriptor& weights) {
  const dnnl::primitive_attr attributes = attributes_of(p, d);
  return DnnlChoice::make(
      executor, useful_threads(p), [&](const dnnl::engine& engine) -> dnnl::primitive_desc_base {
        if (d.as_matmul) {
          return dnnl::matmul::primitive_desc(engine, d.input, weights, d.bias, d.output,
                                              attributes, true);
        }
        const Dims none{0, 0};
        return dnnl::convolution_forward::primitive_desc(
            engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
            d.input, weights, d.bias, d.output, {p.y.stride, p.x.stride},
            {p.y.dilation - 1, p.x.dilation - 1},
            d.writes_border ? none : Dims{p.y.before, p.x.before},
            d.writes_border ? none : Dims{p.y.after, p.x.after}, attributes, true);
      });
}

std::optional<DnnlPlan> try_plan(const Executor& executor, const Problem& p, bool as_matmul,
                                 const Precautions& precautions) {
  DnnlProblem d = restate(p, as_matmul, precautions);
  const Descriptor any(d.plain_weights.get_dims(), Type::s8, Tag::any);
  std::optional<DnnlChoice> choice = ask(executor, p, d, any);
  if (choice && pairs_across_taps(p, d.channels, *choice)) {
    Precautions more = precautions;
    more.even_channels = true;
    d = restate(p, as_matmul, more);
    choice = ask(executor, p, d, Descriptor(d.plain_weights.get_dims(), Type::s8, Tag::any));
  }
  if (!choice) return std::nullopt;
  if (as_matmul && p.kind == ProductKind::kMatMul) {
    // oneDNN's matmul would choose a layout for each M, and each would cost a copy of the weights.
    // So ask for the layout of a typical M, and take it if the same kernel does.
    Problem typical = p;
    typical.x.input = typical.x.output = 128;
    if (const auto usual = ask(executor, typical, restate(typical, true, precautions), any)) {
      auto same = ask(executor, p, d, usual->descriptor().weights_desc(0));
      if (same && same->name() == choice->name()) choice = std::move(same);
    }
  }
  return DnnlPlan{std::move(d), std::move(*choice)};
}

// For a window of one row, this kernel does not skip the rows of the border. It reads whatever
// lies above or below the image.
bool misreads_border(const Problem& p, const DnnlPlan& plan) {
  return !plan.problem.writes_border && p.y.window == 1 && p.y.before + p.y.after > 0 &&
         contains(plan.choice.name(), "brdgmm");
}

std::optional<DnnlPlan> search(const Executor& executor, const Problem& p, bool as_matmul,
                               bool takes_slow_kernels) {
  const bool can_saturate = p.input_type == DataType::kInt8 || !p.safe_pairs;
  const bool has_border = p.y.before + p.y.after + p.x.before + p.x.after > 0;
  std::optional<DnnlPlan> slow;
  for (const bool writes_border : {false, true}) {
    for (const bool against_saturation : {false, true}) {
      if ((writes_border && !has_border) || (against_saturation && !can_saturate)) continue;
      auto plan = try_plan(executor, p, as_matmul, {against_saturation, writes_border});
      if (!plan || misreads_border(p, *plan)) continue;
      if (can_saturate && !against_saturation && !has_exact_products(plan->choice)) continue;
      const std::string name = plan->choice.name();
      const bool through_gemm = contains(name, "gemm:") || contains(name, "gemm_s8");
      if (!plan->choice.is_reference() && !through_gemm) return plan;
      if (!slow && takes_slow_kernels) slow = std::move(plan);
    }
  }
  return slow;
}

}  // namespace

std::optional<DnnlPlan> plan_for_onednn(const Executor& executor, const Problem& problem) {
  if (problem.kind != ProductKind::kConvolution) {
    if (problem.route == Route::kOneDnnMatMul) return search(executor, problem, true, true);
    // Without dot products oneDNN's matmul is a reference kernel or slow for few rows, while the
    // same product as a 1x1 convolution is fast.
    if (dnnl_has_dot_products()) {
      if (auto plan = search(executor, problem, true, false)) return plan;
    }
  }
  return search(executor, problem, false, problem.route != Route::kAuto);
}

}  // namespace qfuse::detail
