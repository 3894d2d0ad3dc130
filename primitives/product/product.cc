#include "primitives/product/product.h"

#include <limits>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/product/epilogue/in_double.h"

namespace qfuse::detail {

struct PlanState {
  std::shared_ptr<const Product> product;
  Schedule schedule;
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

Product::Product(const Context& context, const Names& names, PlainWeights weights,
                 const OpTraits& traits, std::string_view name)
    : Product(context, names, weights, weights.obtain(state_of(context)), traits, name) {}

Product::Product(const Context& context, const Names& names, PlainWeights& weights,
                 WeightStudy study, const OpTraits& traits, std::string_view name)
    : context_(Access::state(context)),
      names_(names),
      traits_{check_activation(traits.activation), traits.symmetric, traits.shifts_input,
              traits.granularity, traits.varying_rows},
      name_(name),
      number_(++context_->ops_made),
      form_{weights.taps, weights.channels, weights.columns, weights.blocks, weights.gated},
      terms_(weights.terms, std::move(study)),
      memo_(weights.columns),
      weights_(*context_, weights.source, weights.plain_bytes(), std::move(weights.data),
               weights.saved) {
  if (const SavedOp* op = weights.saved.op.get()) {
    const auto part = [&](std::string_view field) {
      return static_cast<std::uint32_t>(
          op->number(field, 0, std::numeric_limits<std::uint32_t>::max()));
    };
    first_layout_ = {part("first_layout"), part("first_size")};
  }
}

OpToSave Product::to_save(std::string_view kind) const {
  const FirstLayout first = first_layout_.load(std::memory_order_relaxed);
  OpToSave op{.kind = std::string(kind),
              .name = name_,
              .numbers = {{"symmetric", traits_.symmetric},
                          {"input_granularity",
                           traits_.granularity ? static_cast<int>(*traits_.granularity) : -1},
                          {"varying_rows", traits_.varying_rows},
                          {"first_layout", first.id},
                          {"first_size", first.size}}};
  save_activation(traits_.activation, op);
  save_terms(form_, terms_.get(), op);
  weights_.save(op);
  return op;
}

Shape Product::output_shape(const Shape& input) const {
  Problem problem;
  return shape_problem(input, problem);
}

Problem Product::problem_for(const CallSpecs& specs) const {
  Problem problem;
  problem.gated = form_.gated;
  problem.blocks = form_.blocks;
  const Shape output = shape_problem(specs.input.shape, problem);
  if (form_.gated) problem.out_channels *= 2;
  complete_problem(*context_, names_, traits_, terms_.get(), specs, output, problem);
  return problem;
}

Schedule Product::prepare(Problem problem) const {
  // The first shape gets the layout that suits it best, and later ones are asked to share it.
  FirstLayout first = first_layout_.load(std::memory_order_relaxed);
  if (first.id != 0 && first.size != problem.hash_of_size()) problem.weights_layout = first.id;
  Schedule schedule(*context_, problem);
  for (Piece& piece : schedule.pieces()) {
    const Kernel& kernel = *piece.kernel;
    if (!kernel.layout) continue;
    piece.packed_weights = weights_.get(kernel.layout, EventOrigin(problem, number_, name_),
                                        [&] { return describe_kernel(problem, kernel, 0); });
  }
  if (const std::uint32_t id = schedule.main_kernel().layout_id; first.id == 0 && id != 0) {
    first_layout_.compare_exchange_strong(first, {id, problem.hash_of_size()});
  }
  return schedule;
}

CallConstants Product::constants_with(const ChannelTerms& terms, EpilogueMemo* memo) const {
  return {.terms = terms,
          .weights = {.column_sums = terms.column_sums.data(),
                      .largest_magnitudes = terms.facts.largest_magnitudes},
          .memo = memo,
          .op = number_,
          .name = name_};
}

void Product::run_in_double(const Problem& problem, const Operands& operands) const {
  const ChannelTerms& terms = terms_.get();
  const ChannelTerms bare{
      .column_sums = terms.column_sums, .zero_points = terms.zero_points, .facts = terms.facts};
  const Shape& shape = operands.output.shape;
  const Buffer sums(shape.elements() * sizeof(std::int32_t));
  const TensorView output = view(sums.data<std::int32_t>(), shape);
  const std::optional<ConstTensorView> no_residual;
  const Operands summing{operands.input, output, no_residual};
  Problem of_sums;
  shape_problem(operands.input.shape, of_sums);
  complete_problem(*context_, names_, {.symmetric = traits_.symmetric}, bare, specs_of(summing),
                   shape, of_sums);
  run_schedule(*context_, prepare(of_sums), constants_with(bare, nullptr), summing, {});
  finish_in_double(problem.activation(), terms, operands,
                   [&](std::int64_t index) { return sums.data<std::int32_t>()[index]; });
}

void Product::run(const Operands& operands, std::span<std::byte> workspace) const {
  const Problem problem = problem_for(specs_of(operands));
  if (check_operands(names_, problem, terms_.get(), operands, workspace))
    return run_in_double(problem, operands);
  run_schedule(*context_, prepare(problem), constants_with(terms_.get(), &memo_), operands,
               workspace);
}

Plan Product::plan(const TensorSpec& input, const TensorSpec& output,
                   const PlanOptions& options) const {
  return Access::make_plan(std::make_shared<const PlanState>(
      PlanState{shared_from_this(), prepare(problem_for(specs_of(input, output, options))), input,
                output, options.residual}));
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
  if (operands.activation) fail("activation", "is given, expected none, since a plan has its op's");
  if (check_operands(names_, plan.schedule.problem, terms_.get(), operands, workspace))
    return run_in_double(plan.schedule.problem, operands);
  run_schedule(*context_, plan.schedule, constants_with(terms_.get(), &memo_), operands, workspace);
}

}  // namespace qfuse::detail

namespace qfuse {

const std::string& Plan::implementation() const noexcept {
  return state_->schedule.main_kernel().implementation;
}

std::string_view Plan::kernel() const noexcept { return state_->schedule.main_kernel().name; }

bool Plan::is_reference() const noexcept { return state_->schedule.main_kernel().reference; }

std::size_t Plan::workspace_bytes() const noexcept { return state_->schedule.workspace_bytes(); }

void Plan::run(const ConstTensorView& input, const TensorView& output,
               const RunOptions& options) const {
  const detail::Product& product = *state_->product;
  detail::guarded(product.names().op, [&] {
    product.run_planned(*state_, detail::operands_of(input, output, options), options.workspace);
  });
}

}  // namespace qfuse
