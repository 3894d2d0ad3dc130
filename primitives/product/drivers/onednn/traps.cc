#include "primitives/product/drivers/onednn/traps.h"

#include <algorithm>
#include <utility>

#include "lib/support/integers.h"

namespace qfuse::detail {
namespace {

bool needs_written_border(const AxisGeometry& axis) {
  // oneDNN generates code for each way in which a window can overhang the image.
  constexpr std::int64_t kMostOverhangingTaps = 3;
  const std::int64_t overhang = divide_up(std::max(axis.before, axis.after), axis.dilation);
  // For a window with no tap in the image, it uses a share of the zero point that is another
  // window's or that it never wrote, or it reads whatever lies beyond the image.
  return overhang > kMostOverhangingTaps || axis.has_empty_window();
}

// Takes one more precaution if the kernel would get the statement wrong. Returns whether it did.
bool add_precaution(const Statement& statement, const DnnlKernelName& kernel, Precautions& taken) {
  const Problem& p = statement.problem;
  const auto take = [](bool needed, bool& precaution) {
    return needed && !std::exchange(precaution, true);
  };
  if (take(p.exact_input_bits < 8 && !kernel.keeps_integer_sums(), taken.digits)) return true;
  // For a few channels this kernel repacks the weights, and then looks for the zero point's share
  // in the wrong place if signed input has a share before it. Shifted input has none.
  const bool misplaces_share = kernel.family == DnnlFamily::kBrgemmConvolution && !kernel.amx &&
                               p.input_type == DataType::kInt8 && !statement.form.shifted &&
                               !p.symmetric && statement.channels.group_channels < 4;
  if (take(misplaces_share, taken.shifts_input)) return true;
  // Digits are too small to saturate.
  if (kernel.exact_products || taken.digits) return false;
  const bool drops_low_bit = p.input_type == DataType::kInt8 && !statement.form.shifted;
  if (take(drops_low_bit, taken.shifts_input)) return true;
  if (take(channels_can_saturate(p), taken.splits_weights)) return true;
  // An odd channel would be added to one of another tap, and `safe_pairs` does not cover that.
  return take(p.groups == 1 && statement.channels.group_channels % 2 == 1 &&
                  p.y.window * p.x.window > 1 && kernel.joins_taps(),
              taken.even_channels);
}

// oneDNN's matmul would choose a layout for each number of rows and threads, and each would cost a
// copy of the weights. So all get the layout of a typical call.
std::optional<DnnlChoice> ask_for_matmul(const Executor& executor, int threads,
                                         const Statement& statement,
                                         const Precautions& precautions) {
  // It packs plain weights as it goes, with generated code and on all its threads.
  if (statement.problem.kind == ProductKind::kOneCallMatMul) {
    return statement.ask(executor, threads, statement.plain_weights);
  }
  const Statement typical(statement.problem.with_rows(128), DnnlOp::kMatMul, precautions);
  if (const auto usual = typical.ask(executor, 1, typical.any_weights())) {
    auto same = statement.ask(executor, threads, usual->descriptor().weights_desc(0));
    if (same && !same->kind().is_slow()) return same;
  }
  return statement.ask(executor, threads, statement.any_weights());
}

std::optional<Solution> make_exact(const Executor& executor, int threads, const Problem& problem,
                                   DnnlOp op, Precautions precautions) {
  while (true) {
    Statement statement(problem, op, precautions);
    std::optional<DnnlChoice> choice =
        op == DnnlOp::kMatMul ? ask_for_matmul(executor, threads, statement, precautions)
                              : statement.ask(executor, threads, statement.any_weights());
    if (!choice) return std::nullopt;
    if (!add_precaution(statement, choice->kind(), precautions)) {
      return Solution{std::move(statement), std::move(*choice)};
    }
  }
}

}  // namespace

std::optional<Solution> solve(const Executor& executor, int threads, const Problem& problem,
                              DnnlOp op, bool writes_border) {
  writes_border = has_padding(problem) && (writes_border || needs_written_border(problem.y) ||
                                           needs_written_border(problem.x));
  // Some borders, and some cases of signed input, are all that keeps a fast kernel away.
  std::optional<Solution> slow;
  for (const bool border : {false, true}) {
    if (border ? !has_padding(problem) : writes_border) continue;
    for (const bool shift : {false, true}) {
      if (shift && problem.input_type != DataType::kInt8) continue;
      std::optional<Solution> found = make_exact(executor, threads, problem, op,
                                                 {.shifts_input = shift, .writes_border = border});
      if (found && !found->choice.kind().is_slow()) return found;
      if (!slow) slow = std::move(found);
    }
  }
  return slow;
}

}  // namespace qfuse::detail
