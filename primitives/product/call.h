#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "lib/context/context_state.h"
#include "lib/tensor/checks.h"
#include "primitives/product/epilogue/memo.h"
#include "primitives/product/epilogue/scaling.h"
#include "primitives/product/kernel.h"
#include "primitives/product/problem.h"
#include "primitives/product/schedule.h"
#include "qfuse/plan.h"

// The steps of one call of a product, in order: make the key, check the operands, get the kernels,
// run them. Everything is checked before the cache is touched.

namespace qfuse::detail {

/// What errors call the op and its arguments.
struct Names {
  std::string_view op;
  std::string_view input = "input";
  std::string_view weights = "weights";
  std::string_view output = "output";
  std::string_view residual = "residual";
  std::string_view padding = "padding";
  /// Which of input and weights is at fault when their depths differ.
  std::string_view blamed_for_depth = input;
  ScaleNames scales{};
};

/// What of a view or a spec goes into a key, by reference.
struct SpecRef {
  SpecRef(const TensorSpec& spec)
      : type(spec.type), shape(spec.shape), row_stride(spec.row_stride) {}
  template <typename Void>
  SpecRef(const BasicTensorView<Void>& view)
      : type(view.type), shape(view.shape), row_stride(view.row_stride) {}

  DataType type;
  const Shape& shape;
  std::int64_t row_stride;
};

struct CallSpecs {
  SpecRef input;
  SpecRef output;
  std::optional<SpecRef> residual;
  bool per_channel_output = false;
  bool per_row_input = false;
  std::optional<Activation> activation{};
};

inline Operands operands_of(const ConstTensorView& input, const TensorView& output,
                            const RunOptions& options) {
  return {input, output, options.residual, 0, options.activation};
}

CallSpecs specs_of(const Operands& operands);
CallSpecs specs_of(const TensorSpec& input, const TensorSpec& output, const PlanOptions& options);

/// Refuses an unknown kind and bounds that are NaN or reversed. Returns it in its one normal form.
Activation check_activation(const Activation& activation);

/// What a key takes from the op rather than from the call.
struct OpTraits {
  Activation activation{};
  bool symmetric = false;
  /// Whether calls may have an Operands::input_shift.
  bool shifts_input = false;
  std::optional<Granularity> granularity{};
  bool varying_rows = false;
};

/// int32 values count steps of the input's scale times the weights', so those must be single ones.
void check_accumulator_units(const Names& names, const ChannelTerms& terms, const Problem& p);

/// Checks the specs, and fills in all of `problem` but its kind, its shape and its weights' form.
void complete_problem(const ContextState& context, const Names& names, const OpTraits& traits,
                      const ChannelTerms& terms, const CallSpecs& specs, const Shape& output_shape,
                      Problem& problem);

/// Checks pointers, overlaps and quantization. The specs must have been checked. Returns whether
/// the scales need finish_in_double().
[[nodiscard]] bool check_operands(const Names& names, const Problem& problem,
                                  const ChannelTerms& terms, const Operands& operands,
                                  std::span<std::byte> workspace);

EventSubject describe_kernel(const Problem& problem, const Kernel& kernel, std::size_t bytes);

/// What a call takes from the op. Constant weights are those of the schedule's pieces.
struct CallConstants {
  const ChannelTerms& terms;
  WeightSource weights{};
  EpilogueMemo* memo = nullptr;
  /// For the trace.
  std::uint64_t op = 0;
  std::string_view name{};
};

/// The first cache line of a host's workspace.
std::byte* aligned_start(std::span<std::byte> workspace);

/// Runs the kernels in the schedule's scratch memory, without a trace event.
void run_pieces(const Executor& executor, const Schedule& schedule, const CallConstants& constants,
                const Operands& operands, std::byte* scratch);

void run_schedule(ContextState& context, const Schedule& schedule, const CallConstants& constants,
                  const Operands& operands, std::span<std::byte> workspace);

}  // namespace qfuse::detail
