#include "primitives/matmul/matrix_by_matrix.h"

#include <algorithm>

#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

Effort effort_of(const ContextState& context, const Problem& p) {
  return {p, kGemmWidened.estimate(p, context.cpu()).shared};
}

Problem one_matrix_of(Problem problem, int tasks) {
  problem.batch = std::min<std::int64_t>(problem.batch, 1);
  if (tasks > 1) problem.threads = 1;
  return problem;
}

}  // namespace

MatrixByMatrix::MatrixByMatrix(ContextState& context, const Problem& whole)
    : context_(context),
      whole_(whole),
      tasks_(whole.batch >= effort_of(context, whole).tasks ? effort_of(context, whole).tasks : 1),
      schedule_(context, one_matrix_of(whole, tasks_)) {
  scratch_.add<std::byte>(static_cast<std::int64_t>(schedule_.scratch_bytes()));
  zero_points_ = scratch_.add<std::int32_t>(whole.out_channels);
  column_sums_ = scratch_.add<std::int32_t>(whole.out_channels);
}

void MatrixByMatrix::run(const Operands& operands, const ConstTensorView& weights,
                         const ChannelTerms& terms, std::span<std::byte> workspace,
                         std::string_view name) const {
  const bool borrows = workspace.size() < workspace_bytes();
  const ScratchPool::Loan loan(context_.scratch, borrows ? tasks_ * scratch_.bytes() : 0);
  std::byte* memory = borrows ? loan.data() : aligned_start(workspace);
  const Executor serial = Executor::serial();
  const Executor& executor = tasks_ > 1 ? serial : context_.executor;
  const int column_axis = whole_.transposed_weights ? -2 : -1;
  const Matrices outputs{operands.output.shape};
  const auto run_item = [&](int task, std::int64_t index) {
    const ConstTensorView matrix =
        matrix_of(weights, broadcast_index({weights.shape}, outputs, index), column_axis);
    std::byte* own = memory + task * scratch_.bytes();
    // With one matrix of weights the whole batch is one tall matrix.
    if (whole_.batch == 1) return run_matrix(executor, operands, matrix, terms, own);
    std::optional<ConstTensorView> residual;
    if (operands.residual) residual = matrix_of(*operands.residual, index);
    run_matrix(executor,
               {matrix_of(operands.input, broadcast_index({operands.input.shape}, outputs, index)),
                matrix_of(operands.output, index), residual},
               matrix, terms, own);
  };
  const std::int64_t count = operands.output.shape.elements() > 0 ? whole_.batch : 0;
  const Executor for_all = context_.executor.for_work(effort_of(context_, whole_).nanoseconds);
  context_.tracer.run([&] { for_all.for_each_that_may_throw(tasks_, count, run_item); },
                      EventOrigin(whole_, 0, name),
                      [&] { return describe_kernel(whole_, kernel(), workspace_bytes()); });
}

void MatrixByMatrix::run_matrix(const Executor& executor, const Operands& operands,
                                const ConstTensorView& weights, ChannelTerms terms,
                                std::byte* scratch) const {
  const Quantization& given = weights.quantization;
  const std::int64_t columns = whole_.out_channels;
  const BatchItem matrix{0, Matrices{weights.shape, whole_.transposed_weights}.at(weights, 0)};
  const auto item = [&](std::int64_t /*index*/) { return matrix; };
  const FunctionRef<BatchItem(std::int64_t)> items = item;
  WeightSource source{.items = &items,
                      .flip = weights.type == DataType::kUInt8 ? kSignBit : std::uint8_t{0}};
  terms.scale = given.scale;
  terms.scales = given.scales;
  if (whole_.weight_zero_points) {
    std::int32_t* points = zero_points_.in(scratch);
    for (std::int64_t i = 0; i < columns; ++i) points[i] = zero_point_at(given, i) - source.flip;
    terms.zero_points = {points, static_cast<std::size_t>(columns)};
  } else {
    source.zero_point = zero_point_at(given, 0) - source.flip;
  }
  const bool has_row_zero_points =
      whole_.has_real_input() || !operands.input.quantization.zero_points.empty();
  if (has_row_zero_points && schedule_.problem.rows() > 1) {
    std::int32_t* sums = column_sums_.in(scratch);
    sum_columns(matrix.weights, source.flip, whole_.channels, 0, columns, sums);
    for (std::int64_t i = 0; i < columns; ++i)
      sums[i] -= static_cast<std::int32_t>(whole_.channels) * source.zero_point;
    terms.column_sums = {sums, static_cast<std::size_t>(columns)};
  }
  run_pieces(executor, schedule_, {.terms = terms, .weights = source}, operands, scratch);
}

}  // namespace qfuse::detail
