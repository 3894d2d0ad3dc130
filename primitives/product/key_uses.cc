// What warm-up files, tuning files and tools make of a product's key.

#include <algorithm>

#include "lib/support/guarded.h"
#include "primitives/key_families.h"
#include "primitives/product/key_schema.h"
#include "primitives/product/schedule.h"
#include "qfuse/key.h"

namespace qfuse {
namespace detail {
namespace {

bool is_for(const ContextState& context, const Problem& p) {
  // The matrices of a batch may each run on one thread.
  const bool on_one = p.kind == ProductKind::kOneCallMatMul && p.threads == 1;
  return p.route == context.route && p.allows_saturation == context.allow_saturation &&
         p.reproducible == context.reproducible &&
         (context.kernel == 0 || p.kernel == context.kernel) &&
         (on_one || context.pool.may_have_size(p.threads));
}

void describe_convolution(const Problem& p, ProductCall& call) {
  call.input.shape = {p.batch, p.y.input, p.x.input, p.channels};
  call.weights = {p.y.window, p.x.window, p.group_channels(), p.out_channels};
  call.output.shape = {p.batch, p.y.output, p.x.output, p.out_channels};
  call.convolution = {.activation = p.activation(),
                      .strides = {p.y.stride, p.x.stride},
                      .dilations = {p.y.dilation, p.x.dilation},
                      .padding = {p.y.before, p.y.after, p.x.before, p.x.after},
                      .groups = p.groups,
                      .symmetric = p.symmetric};
}

DataType type_of(BlockNumber number) {
  using enum DataType;
  return std::array{kUInt8, kUInt8, kFloat32, kBFloat16, kFloat16}.at(static_cast<int>(number));
}

void describe_matmul(const Problem& p, ProductCall& call) {
  const auto matrices = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
    return transposed ? Shape{p.batch, columns, rows} : Shape{p.batch, rows, columns};
  };
  call.input.shape = matrices(p.x.input, p.channels, p.transposed_input);
  call.weights = p.kind == ProductKind::kMatMul
                     ? Shape{p.channels, p.output_columns()}
                     : matrices(p.channels, p.out_channels, p.transposed_weights);
  call.output.shape = matrices(p.x.input, p.output_columns(), false);
  if (p.input_stride > p.channels) call.input.row_stride = p.input_stride;
  if (p.output_stride > p.output_columns()) call.output.row_stride = p.output_stride;
  call.matmul = {.activation = p.activation(),
                 .transpose_input = p.transposed_input,
                 .transpose_weights = p.transposed_weights,
                 .symmetric = p.symmetric,
                 .input_granularity = p.granularity,
                 .varying_rows = p.varying_rows};
  if (!p.blocks.is_linear()) {
    call.blocks = {.format = p.blocks.type, .depth = p.channels, .columns = p.output_columns()};
    return;
  }
  const bool has_zero_points = p.blocks.zero_points != BlockNumber::kNone;
  // Blocks without scales are weights per channel, for input per block.
  if (p.blocks.scales == BlockNumber::kNone) {
    call.weight_zero_points = call.weight_zero_points || has_zero_points;
    return;
  }
  call.blocks = {.depth = p.channels,
                 .columns = p.output_columns(),
                 .bits = p.blocks.bits,
                 .block_size = static_cast<int>(p.blocks.size()),
                 .scales = {.type = type_of(p.blocks.scales)}};
  if (has_zero_points) call.blocks->zero_points = {.type = type_of(p.blocks.zero_points)};
}

ProductCall call_of(const Problem& p) {
  ProductCall call{.kind = static_cast<ProductCall::Kind>(p.kind),
                   .input = {p.has_real_input() ? p.real_input_type : p.input_type},
                   .output = {p.output_type},
                   .plan = {.per_channel_output = p.per_channel_output},
                   .gated = p.gated,
                   .weight_zero_points = p.weight_zero_points,
                   .safe_pairs = p.safe_pairs,
                   .few_unsafe_pairs = p.few_unsafe_pairs,
                   .large_sums = p.exact_input_bits < 8,
                   .large_bias = p.cancels,
                   .threads = p.threads,
                   .reproducible = p.reproducible,
                   .allow_saturation = p.allows_saturation};
  (p.kind == ProductKind::kConvolution ? describe_convolution : describe_matmul)(p, call);
  if (p.has_residual) {
    call.plan.residual = {p.residual_type, call.output.shape,
                          p.residual_stride > p.output_columns() ? p.residual_stride : 0};
  }
  return call;
}

}  // namespace

Warmed warm_product(ContextState& context, std::string_view key) {
  const std::optional<Problem> problem = parse_product_key(key);
  if (!problem) return Warmed::kUnknown;
  if (!is_for(context, *problem)) return Warmed::kForOtherOptions;
  return Schedule::warm(context, *problem) ? Warmed::kBuilt : Warmed::kNoRoom;
}

std::optional<TunedCall> tuned_call_of(std::string_view key) {
  const std::optional<Problem> problem = parse_product_key(key);
  if (!problem || problem->input_pixels() == 0) return std::nullopt;
  return TunedCall{problem->hash_of_layer(), problem->input_pixels(), problem->threads};
}

}  // namespace detail

std::optional<ProductCall> call_of_key(std::string_view key) {
  return detail::guarded("call_of_key", [&] {
    const std::optional<detail::Problem> problem = detail::parse_product_key(key);
    return problem ? std::optional(detail::call_of(*problem)) : std::nullopt;
  });
}

}  // namespace qfuse
