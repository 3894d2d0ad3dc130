// The oneDNN route: one fused primitive, and around it whatever DnnlProblem calls for.

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lib/dnnl_bridge.h"
#include "lib/integers.h"
#include "primitives/product/kernel.h"
#include "primitives/product/onednn_problem.h"
#include "primitives/product/onednn_staging.h"
#include "primitives/product/onednn_weights.h"

namespace qfuse::detail {
namespace {

using Descriptor = dnnl::memory::desc;

// Some of oneDNN's kernels load whole vectors at the end of a tensor.
constexpr std::int64_t kSlack = 64;

Descriptor vector_of(std::int64_t count, DataType type) {
  return {{count}, to_dnnl(type), dnnl::memory::format_tag::a};
}

std::string route_name(const Problem& problem, const DnnlProblem& plan) {
  std::string name = plan.as_matmul                              ? "matmul"
                     : problem.kind != ProductKind::kConvolution ? "conv1x1"
                     : problem.is_depthwise()                    ? "depthwise"
                                                                 : "convolution";
  if (plan.channels.split_weights) name += "+split";
  if (problem.exact_input_bits < 8) name += "+digits";
  if (!plan.fused) name += "+epilogue";
  return name;
}

class DnnlKernel final : public Kernel {
 public:
  DnnlKernel(const Executor& executor, const Problem& p, DnnlPlan plan)
      : Kernel(p),
        weights_(std::make_shared<DnnlWeightLayout>(p, plan)),
        plan_(std::move(plan.problem)),
        primitive_(executor, std::move(plan.choice)),
        tasks_(useful_threads(p)),
        matrix_rows_(p.kind == ProductKind::kOneCallMatMul ? p.x.output : p.rows()),
        sum_stride_(plan_.channels.groups * plan_.channels.group_out_channels),
        channel_floats_(vector_of(p.out_channels, DataType::kFloat32)),
        one_float_(vector_of(1, DataType::kFloat32)),
        one_integer_(vector_of(1, DataType::kInt32)) {
    primitive_.label(*this, route_name(p, plan_));
    layout = weights_;
    fuses_epilogue = plan_.fused;
    std::int64_t scratchpad_bytes = primitive_.scratchpad_bytes();
    if (plan_.stages_input)
      staged_input_ = scratch.add<std::uint8_t>(plan_.input.get_size() + kSlack);
    if (!plan_.fused) sums_ = scratch.add<std::int32_t>(matrix_rows_ * sum_stride_ + kChunk);
    if (p.exact_input_bits < 8) digit_sums_ = scratch.add<std::int32_t>(matrix_rows_ * sum_stride_);
    if (p.kind == ProductKind::kOneCallMatMul) {
      reorder_.emplace(weights_->make_reorder(executor));
      scratchpad_bytes = std::max(scratchpad_bytes, reorder_->scratchpad_bytes());
      rearranged_weights_ = scratch.add<std::int8_t>(weights_->rearranged_bytes());
      packed_weights_ = scratch.add<std::byte>(weights_->bytes() + kSlack);
    }
    scratchpad_ = scratch.add<std::byte>(scratchpad_bytes);
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    if (!reorder_) return run_matrix(executor, call, 0);
    for (std::int64_t matrix = 0; matrix < problem.batch; ++matrix) {
      const BatchItem item = call.call_weights->item(matrix);
      std::int8_t* rearranged = rearranged_weights_.in(call.workspace);
      std::byte* packed = packed_weights_.in(call.workspace);
      weights_->rearrange(item.weights, call.call_weights->flip, rearranged);
      weights_->reorder(executor, *reorder_, rearranged, packed, scratchpad_.in(call.workspace));
      KernelCall one = call;
      one.input += item.input_index * matrix_rows_ * problem.input_stride;
      one.packed_weights = packed;
      run_matrix(executor, one, matrix * matrix_rows_);
    }
  }

 private:
  void run_matrix(const Executor& executor, const KernelCall& call, std::int64_t first_row) const {
    if (plan_.sums_into_output && call.epilogue.residual != call.epilogue.output) {
      copy_residual(executor, call.epilogue);
    }
    if (plan_.fused) return run_primitive(executor, call, 0, call.epilogue.output);
    std::int32_t* sums = sums_.in(call.workspace);
    run_primitive(executor, call, 0, sums);
    // The product is linear in the input, so it is the sum of the products of its digits.
    for (int shift = problem.exact_input_bits; shift < 8; shift += problem.exact_input_bits) {
      std::int32_t* digit_sums = digit_sums_.in(call.workspace);
      run_primitive(executor, call, shift, digit_sums);
      for (std::int64_t i = 0, count = matrix_rows_ * sum_stride_; i < count; ++i) {
        sums[i] = wrapping_add(sums[i], std::int64_t{digit_sums[i]} << shift);
      }
    }
    constexpr std::int64_t kStripRows = 16;
    const auto for_each_strip = [&](const auto& work) {
      executor.for_each(tasks_, divide_up(matrix_rows_, kStripRows), [&](int, std::int64_t strip) {
        work(strip * kStripRows, std::min(kStripRows, matrix_rows_ - strip * kStripRows));
      });
    };
    // In a pass of its own, because finish() reads a little into the next strip.
    if (sum_stride_ != problem.out_channels || call.call_weights != nullptr) {
      for_each_strip([&](std::int64_t row, std::int64_t rows) {
        for (std::int64_t i = row; i < row + rows; ++i)
          correct_row(call, i, sums + i * sum_stride_);
      });
    }
    for_each_strip([&](std::int64_t row, std::int64_t rows) {
      finish(call.epilogue, {sums + row * sum_stride_, sum_stride_, first_row + row, rows, 0,
                             problem.out_channels});
    });
  }

  void copy_residual(const Executor& executor, const Epilogue& epilogue) const {
    const std::int64_t bytes = matrix_rows_ * problem.out_channels * size_of(problem.output_type);
    executor.run(tasks_, [&](int task) {
      const std::int64_t begin = bytes * task / tasks_;
      std::memcpy(static_cast<std::byte*>(epilogue.output) + begin,
                  static_cast<const std::byte*>(epilogue.residual) + begin,
                  bytes * (task + 1) / tasks_ - begin);
    });
  }

  static std::int32_t wrapping_add(std::int32_t sum, std::int64_t term) {
    return static_cast<std::int32_t>(sum + term);
  }

  // Closes the gaps of padded groups, and takes off what a zero point of the weights added.
  void correct_row(const KernelCall& call, std::int64_t row, std::int32_t* sums) const {
    if (sum_stride_ != problem.out_channels) {
      const std::int64_t columns = problem.group_out_channels();
      for (std::int64_t group = 1; group < problem.groups; ++group) {
        std::copy_n(sums + group * plan_.channels.group_out_channels, columns,
                    sums + group * columns);
      }
    }
    if (call.call_weights == nullptr || call.call_weights->zero_point == 0) return;
    const std::uint8_t* codes = call.input + row * problem.input_stride;
    std::int64_t total = -problem.channels * call.input_zero_point;
    for (std::int64_t k = 0; k < problem.channels; ++k) total += codes[k] ^ call.input_flip;
    for (std::int64_t i = 0; i < problem.out_channels; ++i) {
      sums[i] = wrapping_add(sums[i], -total * call.call_weights->zero_point);
    }
  }

  void run_primitive(const Executor& executor, const KernelCall& call, int digit_shift,
                     void* output) const {
    const ByteMap map{.flip = plan_.shifts_input ? kSignBit : std::uint8_t{0},
                      .shift = digit_shift,
                      .mask = static_cast<std::uint8_t>((1 << problem.exact_input_bits) - 1)};
    const std::uint8_t zero_code =
        map(static_cast<std::uint8_t>(call.input_zero_point ^ call.input_flip));
    const bool stays_signed = problem.input_type == DataType::kInt8 && !plan_.shifts_input;
    const std::int32_t zero_point = stays_signed ? static_cast<std::int8_t>(zero_code) : zero_code;
    const std::uint8_t* input = call.input;
    if (plan_.stages_input) {
      std::uint8_t* staged = staged_input_.in(call.workspace);
      stage_input(executor, tasks_, problem, plan_, input, map, zero_code, staged);
      input = staged;
    }

    std::array<DnnlArgument, DnnlPrimitive::kMaxArguments> arguments;
    std::size_t count = 0;
    const auto pass = [&](bool needed, int id, const Descriptor& descriptor, const void* data) {
      if (needed) arguments[count++] = {id, &descriptor, data};
    };
    const auto of_post_op = [](int index) {
      return DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_SRC_1;
    };
    const Epilogue& e = call.epilogue;
    pass(true, DNNL_ARG_SRC, plan_.input, input);
    pass(true, DNNL_ARG_WEIGHTS, weights_->descriptor(), call.packed_weights);
    pass(true, DNNL_ARG_DST, plan_.output, output);
    pass(plan_.has_input_zero_point, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, one_integer_,
         &zero_point);
    pass(plan_.fused, DNNL_ARG_BIAS, plan_.bias, e.offset);
    pass(plan_.fused, DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, channel_floats_, e.multiplier);
    pass(plan_.has_output_scale, DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST, one_float_,
         &e.fused_output_scale);
    pass(plan_.has_output_zero_point, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_DST, one_integer_,
         &e.fused_zero_point);
    pass(plan_.residual_post_op >= 0, of_post_op(plan_.residual_post_op), plan_.residual,
         e.residual);
    pass(plan_.residual_scale_post_op >= 0, of_post_op(plan_.residual_scale_post_op),
         plan_.residual_scale, &e.residual_scale);
    primitive_.run(executor, {arguments.data(), count}, scratchpad_.in(call.workspace));
  }

  std::shared_ptr<const DnnlWeightLayout> weights_;
  DnnlProblem plan_;
  DnnlPrimitive primitive_;
  std::optional<DnnlPrimitive> reorder_;  // For weights that come with the call.
  int tasks_;
  std::int64_t matrix_rows_;
  std::int64_t sum_stride_;
  Descriptor channel_floats_;
  Descriptor one_float_;
  Descriptor one_integer_;

  ScratchPart<std::uint8_t> staged_input_;
  ScratchPart<std::int32_t> sums_;
  ScratchPart<std::int32_t> digit_sums_;
  ScratchPart<std::int8_t> rearranged_weights_;
  ScratchPart<std::byte> packed_weights_;
  ScratchPart<std::byte> scratchpad_;
};

}  // namespace

std::shared_ptr<const Kernel> make_onednn_kernel(const ContextState& context,
                                                 const Problem& problem) {
  std::optional<DnnlPlan> plan = plan_for_onednn(context.executor, problem);
  if (!plan) return nullptr;
  if (context.strict && plan->choice.is_reference()) refuse_reference(plan->choice);
  return std::make_shared<DnnlKernel>(context.executor, problem, std::move(*plan));
}

}  // namespace qfuse::detail
