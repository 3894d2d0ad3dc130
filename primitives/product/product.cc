#include "primitives/product/product.h"

#include <limits>
#include <utility>

#include "lib/fail.h"
#include "lib/guarded.h"
#include "primitives/product/weight_facts.h"
#include "qfuse/limits.h"

namespace qfuse::detail {

struct PlanState {
  std::shared_ptr<const Product> product;
  std::shared_ptr<const Kernel> kernel;
  const std::byte* packed_weights;
  TensorSpec input;
  TensorSpec output;
  std::optional<TensorSpec> residual;
};

namespace {

void check_as_planned(std::string_view name, const SpecRef& given, const TensorSpec& planned) {
  check_type(name, given.type, {planned.type});
  check_shape_is(name, given.shape, planned.shape);
  if (given.row_stride != planned.row_stride &&
      check_row_stride(name, given.shape, given.row_stride) !=
          check_row_stride(name, planned.shape, planned.row_stride)) {
    fail(name, "has the row stride {}, expected {} as planned", given.row_stride,
         planned.row_stride);
  }
}

}  // namespace

PlainWeights::PlainWeights(const TensorArgument& weights, int channel_axis,
                           std::int64_t window_taps, const std::optional<ConstTensorView>& bias)
    : taps(window_taps),
      columns(weights.shape[channel_axis]),
      flip(weights.type == DataType::kUInt8 ? kSignBit : 0) {
  check_type(weights.name, weights.type, {DataType::kInt8, DataType::kUInt8});
  std::int64_t depth = 1;
  for (int axis = 0; axis < weights.shape.rank(); ++axis) {
    if (axis != channel_axis) depth *= weights.shape[axis];
  }
  if (std::max(depth, columns) > limits::kMaxChannels ||
      depth * columns > limits::kMaxBufferBytes) {
    unsupported(weights.name,
                "has shape {}; the limits are {} output channels, as many products in a sum, and "
                "{} bytes",
                to_string(weights.shape), limits::kMaxChannels, limits::kMaxBufferBytes);
  }
  check_pointer(weights);
  terms = check_channel_terms(weights, channel_axis, bias);
  for (std::int64_t column = 0; column < columns; ++column) {
    if (const std::int32_t point = zero_point_at(weights.quantization, column); point != flip) {
      fail(weights.name, "has the zero point {}, expected {} for constant {} weights", point, flip,
           to_string(weights.type));
    }
  }
  channels = depth / taps;
  data = Buffer(depth * columns);
}

Product::Product(const Context& context, const Names& names, PlainWeights weights,
                 const Activation& activation, bool symmetric)
    : context_(Access::state(context)),
      names_(names),
      traits_{.activation = check_activation(activation), .symmetric = symmetric},
      scales_(weights.terms.scales.begin(), weights.terms.scales.end()),
      real_bias_(weights.terms.real_bias.begin(), weights.terms.real_bias.end()),
      code_bias_(weights.terms.code_bias.begin(), weights.terms.code_bias.end()),
      terms_(weights.terms),
      memo_(weights.columns),
      weights_(study(weights)) {
  terms_.scales = scales_;
  terms_.real_bias = real_bias_;
  terms_.code_bias = code_bias_;
  terms_.column_sums = column_sums_;
}

Buffer Product::study(PlainWeights& weights) {
  if (const std::uint8_t flip = weights.flip; flip != 0) {
    for (std::uint8_t& code : std::span(weights.data.data<std::uint8_t>(), weights.data.size()))
      code ^= flip;
  }
  WeightFacts facts = study_weights(weights.data.data<std::int8_t>(), weights.taps,
                                    weights.channels, weights.columns);
  if (facts.largest_sum >= std::numeric_limits<std::int32_t>::max()) {
    unsupported(names_.weights, "could give a sum of magnitude {}, the limit is that of int32",
                facts.largest_sum);
  }
  traits_.safe_pairs = facts.safe_pairs;
  traits_.largest_sum = facts.largest_sum;
  column_sums_ = std::move(facts.column_sums);
  return std::move(weights.data);
}

Shape Product::output_shape(const Shape& input) const {
  Problem problem;
  return shape_problem(input, problem);
}

Problem Product::problem_for(const CallSpecs& specs) const {
  Problem problem;
  const Shape output = shape_problem(specs.input.shape, problem);
  complete_problem(*context_, names_, traits_, specs, output, problem);
  return problem;
}

const std::byte* Product::packed_for(const Kernel& kernel) const {
  if (!kernel.layout) return nullptr;
  return weights_.get(*context_, kernel.layout, [&] { return describe_kernel(kernel); });
}

void Product::run(const Operands& operands, std::span<std::byte> workspace) const {
  const Problem problem = problem_for(specs_of(operands));
  check_operands(names_, problem, terms_, operands, workspace);
  const std::shared_ptr<const Kernel> kernel = kernel_for(*context_, problem);
  run_kernel(*context_, *kernel,
             {.terms = terms_, .packed_weights = packed_for(*kernel), .memo = &memo_}, operands,
             workspace);
}

Plan Product::plan(const TensorSpec& input, const TensorSpec& output,
                   const PlanOptions& options) const {
  const auto kernel = kernel_for(*context_, problem_for(specs_of(input, output, options)));
  return Access::make_plan(std::make_shared<const PlanState>(
      PlanState{shared_from_this(), kernel, packed_for(*kernel), input, output, options.residual}));
}

void Product::run_planned(const PlanState& plan, const Operands& operands,
                          std::span<std::byte> workspace) const {
  check_as_planned(names_.input, operands.input, plan.input);
  check_as_planned(names_.output, operands.output, plan.output);
  if (operands.residual && plan.residual) {
    check_as_planned(names_.residual, *operands.residual, *plan.residual);
  } else if (operands.residual || plan.residual) {
    fail(names_.residual, "is {}, but the plan was made {} one",
         plan.residual ? "missing" : "given", plan.residual ? "with" : "without");
  }
  check_operands(names_, plan.kernel->problem, terms_, operands, workspace);
  run_kernel(*context_, *plan.kernel,
             {.terms = terms_, .packed_weights = plan.packed_weights, .memo = &memo_}, operands,
             workspace);
}

}  // namespace qfuse::detail

namespace qfuse {

const std::string& Plan::implementation() const noexcept { return state_->kernel->implementation; }

bool Plan::is_reference() const noexcept { return state_->kernel->reference; }

std::size_t Plan::workspace_bytes() const noexcept { return state_->kernel->workspace_bytes(); }

void Plan::run(const ConstTensorView& input, const TensorView& output,
               const RunOptions& options) const {
  const detail::Product& product = *state_->product;
  detail::guarded(product.names().op, [&] {
    product.run_planned(*state_, {input, output, options.residual}, options.workspace);
  });
}

}  // namespace qfuse
