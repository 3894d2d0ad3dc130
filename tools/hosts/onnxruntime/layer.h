#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "qfuse/plan.h"
#include "qfuse/tensor.h"
#include "tools/hosts/onnxruntime/host.h"

namespace qfuse::ort {

/// A layer's plans for its last few shapes, which spare a run the cache's look-up and its checks.
class KeptPlans {
 public:
  template <typename Op>
  Plan find_or_make(const Op& op, const ConstTensorView& input, const ConstTensorView& output,
                    const std::optional<ConstTensorView>& residual) {
    const int threads = Call::current()->threads;
    const auto has = [](const ConstTensorView& tensor, const TensorSpec& spec) {
      return tensor.type == spec.type && tensor.row_stride == spec.row_stride &&
             tensor.shape == spec.shape;
    };
    std::unique_lock lock(mutex_);
    for (const std::optional<Entry>& kept : entries_) {
      if (kept && kept->threads == threads && has(input, kept->input) &&
          has(output, kept->output) && residual.has_value() == kept->residual.has_value() &&
          (!residual || has(*residual, *kept->residual)))
        return kept->plan;
    }
    lock.unlock();
    const PlanOptions options{.residual =
                                  residual ? std::optional(residual->spec()) : std::nullopt};
    Plan plan = op.plan(input.spec(), output.spec(), options);
    lock.lock();
    entries_[made_++ % entries_.size()] = {threads, input.spec(), output.spec(), options.residual,
                                           plan};
    return plan;
  }

 private:
  struct Entry {
    int threads;
    TensorSpec input;
    TensorSpec output;
    std::optional<TensorSpec> residual;
    Plan plan;
  };

  std::mutex mutex_;
  std::array<std::optional<Entry>, 4> entries_;
  std::size_t made_ = 0;
};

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
      if constexpr (requires { op.plan(input.spec(), output.spec()); }) {
        if (!options.activation && input.quantization.scales.empty()) {
          const Plan plan = plans.find_or_make(op, input, output, options.residual);
          return plan.run(input, output, options);
        }
      }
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
    mutable KeptPlans plans;
  };

  explicit Layer(std::shared_ptr<const AnyOp> op) : op_(std::move(op)) {}

  std::shared_ptr<const AnyOp> op_;
};

}  // namespace qfuse::ort
