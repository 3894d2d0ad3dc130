#include "primitives/product/drivers/onednn/statement.h"

#include "lib/support/integers.h"

namespace qfuse::detail {
namespace {

using Dims = dnnl::memory::dims;
using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

ChannelPlan plan_channels(const Problem& p, const Precautions& precautions) {
  if (p.is_depthwise() && p.groups > 1) {
    // oneDNN's depthwise kernels take only one output per input channel.
    return {.repeats = p.group_out_channels(),
            .groups = p.out_channels,
            .group_channels = 1,
            .group_out_channels = 1};
  }
  // Input that is taken a few bits at a time is too small to saturate.
  const bool split = precautions.splits_weights && !precautions.digits;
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

Descriptor describe_weights(const Statement& s) {
  const Problem& p = s.problem;
  const ChannelPlan& c = s.channels;
  if (s.op == DnnlOp::kMatMul) {
    return {{c.group_channels, c.group_out_channels},
            Type::s8,
            s.stays_transposed() ? Tag::ba : Tag::ab};
  }
  if (c.groups == 1) {
    return {{c.group_out_channels, c.group_channels, p.y.window, p.x.window}, Type::s8, Tag::hwio};
  }
  return {{c.groups, c.group_out_channels, c.group_channels, p.y.window, p.x.window},
          Type::s8,
          Tag::hwigo};
}

}  // namespace

Statement::Statement(const Problem& of_problem, DnnlOp of_op, const Precautions& precautions)
    : problem(of_problem), op(of_op), channels(plan_channels(of_problem, precautions)) {
  const Problem& p = problem;
  const bool is_signed = p.input_type == DataType::kInt8;
  const bool shifts_for_fusion = is_signed && precautions.shifts_input;
  // With a zero point as an attribute, even one of 0, the matmul gives up its best blocking for AMX
  // and needs another layout. Only the route that asks for it at any price gives it one.
  const bool hides = op == DnnlOp::kMatMul && can_hide_zero_points(p) && !shifts_for_fusion;
  const bool fused = sum_stride() == p.out_channels && can_fuse(p) &&
                     (op == DnnlOp::kConvolution || hides || p.route == Route::kOneDnnMatMul);
  form.shifted = shifts_for_fusion || (is_signed && !fused);
  // Raw sums know no zero point, so the border must hold the code that stands for zero.
  const bool zero_is_code_0 = p.symmetric && !form.shifted;
  form.has_border = has_padding(p) && (precautions.writes_border || (!fused && !zero_is_code_0));
  form.digit_bits = precautions.digits ? p.exact_input_bits : 8;

  const auto image = [&](std::int64_t depth, std::int64_t high, std::int64_t wide, Type type) {
    return op == DnnlOp::kMatMul ? Descriptor({p.rows(), depth}, type, Tag::ab)
                                 : Descriptor({p.batch, depth, high, wide}, type, Tag::nhwc);
  };
  const auto output_of = [&](DataType type) {
    return image(sum_stride(), p.y.output, p.x.output, to_dnnl(type));
  };
  input = image(channels.groups * channels.group_channels, height(), width(),
                form.shifted ? Type::u8 : to_dnnl(p.input_type));
  plain_weights = describe_weights(*this);
  output = output_of(fused ? p.output_type : DataType::kInt32);
  if (!fused) return;
  fusion.emplace(hides ? EpilogueKind::kPostOpsWithoutZeroPoints : EpilogueKind::kPostOps, p,
                 output_of(p.residual_type), channels.groups > 1, !zero_is_code_0);
}

std::int64_t Statement::height() const {
  return problem.y.input + (form.has_border ? problem.y.before + problem.y.after : 0);
}

std::int64_t Statement::width() const {
  return problem.x.input + (form.has_border ? problem.x.before + problem.x.after : 0);
}

bool Statement::rewrites_input() const {
  return form.shifted || form.has_border || form.digit_bits < 8 ||
         channels.groups * channels.group_channels != problem.channels ||
         problem.input_stride != problem.channels;
}

Descriptor Statement::any_weights() const { return {plain_weights.get_dims(), Type::s8, Tag::any}; }

std::optional<DnnlChoice> Statement::ask(const Executor& executor, int threads,
                                         const Descriptor& weights) const {
  const Problem& p = problem;
  const dnnl::primitive_attr attributes = fusion ? fusion->attributes : dnnl_attributes();
  const Descriptor bias = fusion ? fusion->bias : Descriptor();
  return DnnlChoice::make(
      executor, threads, [&](const dnnl::engine& engine) -> dnnl::primitive_desc_base {
        if (op == DnnlOp::kMatMul) {
          return dnnl::matmul::primitive_desc(engine, input, weights, bias, output, attributes,
                                              true);
        }
        const Dims none{0, 0};
        return dnnl::convolution_forward::primitive_desc(
            engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, input,
            weights, bias, output, {p.y.stride, p.x.stride}, {p.y.dilation - 1, p.x.dilation - 1},
            form.has_border ? none : Dims{p.y.before, p.x.before},
            form.has_border ? none : Dims{p.y.after, p.x.after}, attributes, true);
      });
}

}  // namespace qfuse::detail
