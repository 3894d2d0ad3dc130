#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/buffer.h"
#include "lib/context_state.h"
#include "lib/packed_weights.h"
#include "primitives/product/call.h"
#include "qfuse/plan.h"

namespace qfuse::detail {

/// Checked constant weights, copied into the one plain order `[taps, channels, columns]`.
struct PlainWeights {
  /// Checks all but the shape's meaning, and makes room. The caller fills in `data`.
  PlainWeights(const TensorArgument& weights, int channel_axis, std::int64_t window_taps,
               const std::optional<ConstTensorView>& bias);

  ChannelTerms terms;
  std::int64_t taps;
  std::int64_t channels = 0;
  std::int64_t columns;
  /// What turns the bytes of `data` into int8 values.
  std::uint8_t flip;
  Buffer data;
};

/// A convolution or matmul with constant weights. It never changes but for packing them, so
/// threads may share it. Its methods leave guarded() to their callers.
class Product : public std::enable_shared_from_this<Product> {
 public:
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  virtual ~Product() = default;

  [[nodiscard]] const Names& names() const { return names_; }
  [[nodiscard]] Shape output_shape(const Shape& input) const;
  [[nodiscard]] std::size_t weight_bytes() const { return weights_.bytes(); }

  void run(const Operands& operands, std::span<std::byte> workspace) const;
  [[nodiscard]] Plan plan(const TensorSpec& input, const TensorSpec& output,
                          const PlanOptions& options) const;
  void run_planned(const PlanState& plan, const Operands& operands,
                   std::span<std::byte> workspace) const;

 protected:
  Product(const Context& context, const Names& names, PlainWeights weights,
          const Activation& activation, bool symmetric);

  /// Checks the input's shape, sets the kind and the shape of `problem`, and returns the output's.
  virtual Shape shape_problem(const Shape& input, Problem& problem) const = 0;

 private:
  [[nodiscard]] Problem problem_for(const CallSpecs& specs) const;
  [[nodiscard]] const std::byte* packed_for(const Kernel& kernel) const;
  Buffer study(PlainWeights& weights);

  std::shared_ptr<ContextState> context_;
  Names names_;
  OpTraits traits_;
  std::vector<float> scales_;
  std::vector<float> real_bias_;
  std::vector<std::int32_t> code_bias_;
  std::vector<float> column_sums_;
  ChannelTerms terms_;  // Borrows the vectors above.
  mutable EpilogueMemo memo_;
  mutable PackedWeights weights_;
};

}  // namespace qfuse::detail
