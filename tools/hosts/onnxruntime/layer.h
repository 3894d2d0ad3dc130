#pragma once

#include <memory>
#include <utility>

#include "qfuse/plan.h"
#include "qfuse/tensor.h"

namespace qfuse::ort {

/// Any of qfuse's ops with constant weights. Copies share it.
class Layer {
 public:
  template <typename Op>
  static Layer of(const Op& op) {
    return Layer(std::make_shared<const Holder<Op>>(op));
  }

  [[nodiscard]] bool is_only_copy() const { return op_.use_count() == 1; }
  [[nodiscard]] Shape output_shape(const Shape& input) const { return op_->output_shape(input); }
  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const {
    op_->run(input, output, options);
  }
  /// Packs the weights, and builds the kernel for these shapes.
  void warm_up(const TensorSpec& input, const TensorSpec& output,
               const PlanOptions& options = {}) const {
    op_->warm_up(input, output, options);
  }

 private:
  struct AnyOp {
    virtual ~AnyOp() = default;
    [[nodiscard]] virtual Shape output_shape(const Shape& input) const = 0;
    virtual void run(const ConstTensorView& input, const TensorView& output,
                     const RunOptions& options) const = 0;
    virtual void warm_up(const TensorSpec& input, const TensorSpec& output,
                         const PlanOptions& options) const = 0;
  };

  template <typename Op>
  struct Holder final : AnyOp {
    explicit Holder(const Op& held) : op(held) {}
    [[nodiscard]] Shape output_shape(const Shape& input) const override {
      return op.output_shape(input);
    }
    void run(const ConstTensorView& input, const TensorView& output,
             const RunOptions& options) const override {
      op.run(input, output, options);
    }
    void warm_up(const TensorSpec& input, const TensorSpec& output,
                 const PlanOptions& options) const override {
      if constexpr (requires { op.plan(input, output); }) {
        (void)op.plan(input, output, options);
      } else {
        op.warm_up(input, output, options);
      }
    }

    Op op;
  };

  explicit Layer(std::shared_ptr<const AnyOp> op) : op_(std::move(op)) {}

  std::shared_ptr<const AnyOp> op_;
};

}  // namespace qfuse::ort
