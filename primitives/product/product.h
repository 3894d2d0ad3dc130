#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lib/cache/packed_weights.h"
#include "lib/context/context_state.h"
#include "lib/support/buffer.h"
#include "primitives/product/call.h"
#include "primitives/product/weights/plain.h"
#include "primitives/product/weights/saved.h"
#include "qfuse/plan.h"

namespace qfuse::detail {

/// A convolution or matmul with constant weights. It never changes but for packing them, so
/// threads may share it. Its methods leave guarded() to their callers.
class Product : public SavableOp, public std::enable_shared_from_this<Product> {
 public:
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  ~Product() override = default;

  [[nodiscard]] const Names& names() const { return names_; }
  [[nodiscard]] Shape output_shape(const Shape& input) const;
  [[nodiscard]] std::size_t weight_bytes() const { return weights_.bytes(); }

  void run(const Operands& operands, std::span<std::byte> workspace) const;
  [[nodiscard]] Plan plan(const TensorSpec& input, const TensorSpec& output,
                          const PlanOptions& options) const;
  void run_planned(const PlanState& plan, const Operands& operands,
                   std::span<std::byte> workspace) const;

 protected:
  Product(const Context& context, const Names& names, PlainWeights weights, const OpTraits& traits,
          std::string_view name);

  /// All that convolutions and matmuls both save.
  [[nodiscard]] OpToSave to_save(std::string_view kind) const;

  /// Checks the input's shape, sets the kind and the shape of `problem`, and returns the output's.
  virtual Shape shape_problem(const Shape& input, Problem& problem) const = 0;

 private:
  Product(const Context& context, const Names& names, PlainWeights& weights, WeightStudy study,
          const OpTraits& traits, std::string_view name);

  [[nodiscard]] Problem problem_for(const CallSpecs& specs) const;
  /// Gets the kernels, and the weights in their layouts.
  [[nodiscard]] Schedule prepare(Problem problem) const;
  [[nodiscard]] CallConstants constants_with(const ChannelTerms& terms, EpilogueMemo* memo) const;
  /// For extreme scales: the kernels give plain sums, and a scalar loop does the rest.
  void run_in_double(const Problem& problem, const Operands& operands) const;

  std::shared_ptr<ContextState> context_;
  Names names_;
  OpTraits traits_;
  std::string name_;
  std::uint64_t number_;
  WeightForm form_;
  OwnedTerms terms_;
  mutable EpilogueMemo memo_;
  mutable PackedWeights weights_;
  /// If the first kernel had a Kernel::layout_id: that, and a hash of the size that it was for.
  struct alignas(8) FirstLayout {
    std::uint32_t id = 0;
    std::uint32_t size = 0;
  };
  mutable std::atomic<FirstLayout> first_layout_;
};

}  // namespace qfuse::detail
