#include "primitives/product/kernel_table.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "lib/support/fail.h"
#include "qfuse/info.h"

namespace qfuse {
namespace detail {
namespace {

constexpr std::array kTable{
#define QFUSE_KERNEL(row) &(row),
#include "primitives/product/kernel_list.h"
#undef QFUSE_KERNEL
};
static_assert(kTable.size() <= RowSet().size());

constexpr double kLeastCyclesOfTask = Executor::kLeastNanosecondsInTeam * kCyclesPerNanosecond;

class EmptyKernel final : public Kernel {
 public:
  explicit EmptyKernel(const Problem& p) : Kernel(p, Effort(p, 0)) { implementation = "empty"; }
  void run(const Executor& /*executor*/, const KernelCall& /*call*/) const override {}
};

bool is_on_route(const KernelRow& row, Route route) {
  return route == Route::kAuto ||
         (route == Route::kHighway) == (row.backend == KernelRow::Backend::kHighway);
}

bool reads_weights_of(const KernelRow& row, const Problem& problem) {
  return row.reads_blocks == static_cast<bool>(problem.blocks) &&
         (row.takes_weight_zero_points || !problem.weight_zero_points);
}

int fastest(const RowSet& rows, const Problem& problem, const Cpu& cpu) {
  int best = -1;
  double least = 0;
  for (int position = 0; position < std::ssize(kTable); ++position) {
    if (!rows[position]) continue;
    if (rows.count() == 1) return position;
    const auto [shared, serial] = kTable[position]->estimate(problem, cpu);
    const double tasks = std::clamp(shared / kLeastCyclesOfTask, 1., real(problem.threads));
    if (const double cycles = serial + shared / tasks; best < 0 || cycles < least) {
      best = position;
      least = cycles;
    }
  }
  return best;
}

std::string_view tuned_kernel(const ContextState& context, const Problem& p) {
  if (context.tuning.empty() || p.route == Route::kOneDnnMatMul) return {};
  return context.tuning.kernel_for({p.hash_of_layer(), p.input_pixels(), p.threads});
}

}  // namespace

const KernelRow& kernel_row(int position) { return *kTable.at(position); }
std::span<const KernelRow* const> kernel_rows() { return kTable; }

std::optional<int> choose_row(const Problem& problem, const Cpu& cpu, std::string_view tuned,
                              const RowSet& declined) {
  RowSet allowed;
  for (int position = 0; position < std::ssize(kTable); ++position) {
    const KernelRow& row = *kTable[position];
    if (declined[position] || (problem.kernel != 0 && problem.kernel != position + 1)) continue;
    if (!is_on_route(row, problem.route) || !reads_weights_of(row, problem)) continue;
    if (!row.able(problem, cpu)) continue;
    if (row.name == tuned) return position;
    allowed.set(position);
  }
  if (allowed.any() && problem.kind != ProductKind::kOneCallMatMul) {
    // The layout follows the layer, and neither the size nor the threads, so that an op keeps one
    // packed copy.
    const std::string_view layout =
        kTable[fastest(allowed, problem.with_usual_size(), cpu)]->layout;
    for (int position = 0; position < std::ssize(kTable); ++position) {
      if (kTable[position]->layout != layout) allowed.reset(position);
    }
  }
  if (allowed.none()) return std::nullopt;
  return fastest(allowed, problem, cpu);
}

std::optional<int> choose_row(ContextState& context, const Problem& problem,
                              const RowSet& declined) {
  return choose_row(problem, context.cpu(), tuned_kernel(context, problem), declined);
}

std::shared_ptr<const Kernel> build_kernel(ContextState& context, const Problem& problem) {
  if (problem.rows() == 0 || problem.out_channels == 0) {
    return std::make_shared<EmptyKernel>(problem);
  }
  Problem wish = problem;
  RowSet declined;
  while (const std::optional<int> position = choose_row(context, wish, declined)) {
    const KernelRow& row = kernel_row(*position);
    if (const std::shared_ptr<Kernel> kernel = row.make(context, problem)) {
      kernel->name = row.name;
      return kernel;
    }
    declined.set(*position);
    wish.kernel = context.kernel;  // Only the host's demand is binding.
  }
  if (context.kernel != 0) {
    unsupported("kernel",
                "is {}, which cannot run this call exactly and fast on this CPU and route",
                kernel_row(context.kernel - 1).name);
  }
  if (problem.keeps_floats())
    unsupported("route", "allows only oneDNN, which has no kernel for unquantized input");
  if (problem.blocks) {
    unsupported(
        "route",
        "allows only oneDNN, whose kernel for blocks needs release 3.13, AVX-512 VNNI, real input "
        "with a symmetric range, whole zero points, and MatMulNBits, Q4_0 or Q8_0");
  }
  unsupported("route",
              "allows only oneDNN, which has no kernel for this call; its limits are 2^29 elements "
              "per tensor, and 4096 pixels per window, stride and padding");
}

}  // namespace detail

std::span<const std::string_view> kernels() noexcept {
  static const auto names = [] {
    std::array<std::string_view, detail::kTable.size()> all;
    std::ranges::transform(detail::kTable, all.begin(), &detail::KernelRow::name);
    return all;
  }();
  return names;
}

std::string_view weight_layout_of(std::string_view kernel) noexcept {
  const auto* found = std::ranges::find(detail::kTable, kernel, &detail::KernelRow::name);
  return found == detail::kTable.end() ? "" : (*found)->layout;
}

}  // namespace qfuse
