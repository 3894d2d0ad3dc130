// Runs one primitive on each band, and around it whatever the statement calls for.

#include "primitives/product/drivers/onednn/kernel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>

#include "lib/support/integers.h"
#include "primitives/product/drivers/onednn/staging.h"
#include "primitives/product/drivers/onednn/weights.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

// What a kernel holds beside its primitive: some twenty of oneDNN's descriptors and wrappers.
constexpr std::size_t kDescriptorBytes = 20 << 10;

std::string route_name(const Statement& s) {
  std::string name = s.op == DnnlOp::kMatMul                       ? "matmul"
                     : s.problem.kind != ProductKind::kConvolution ? "conv1x1"
                     : s.problem.is_depthwise()                    ? "depthwise"
                                                                   : "convolution";
  if (s.channels.split_weights) name += "+split";
  if (s.form.digit_bits < 8) name += "+digits";
  if (!s.fusion) name += "+epilogue";
  return name;
}

// What the inputs of one output pixel and group add up to, each less the call's zero point.
std::int64_t total_of_window(const Problem& p, const KernelCall& call, std::int64_t pixel,
                             std::int64_t group) {
  const std::int64_t top = pixel / p.x.output % p.y.output * p.y.stride - p.y.before;
  const std::int64_t left = pixel % p.x.output * p.x.stride - p.x.before;
  const std::int64_t image = pixel / p.x.output / p.y.output;
  const std::int64_t channels = p.group_channels();
  std::int64_t total = 0;
  for (std::int64_t y = top; y < std::min(top + p.y.span(), p.y.input); y += p.y.dilation) {
    for (std::int64_t x = left; x < std::min(left + p.x.span(), p.x.input); x += p.x.dilation) {
      if (y < 0 || x < 0) continue;
      const std::int64_t tap = (image * p.y.input + y) * p.x.input + x;
      total += add_up_codes(call.input + tap * p.channels + group * channels, channels,
                            call.input_flip) -
               channels * call.input_zero_point;
    }
  }
  return total;
}

/// One band of one call, and the threads and the memory that it has.
struct BandRun {
  /// Calls `work(begin, end)` on a range for each thread.
  template <typename Work>
  void share(std::int64_t count, const Work& work) const {
    executor.run(tasks, [&](int task) { work(count * task / tasks, count * (task + 1) / tasks); });
  }

  const Executor& executor;
  int tasks;
  std::byte* scratch;
  const KernelCall& call;
  Band band;
  ImageWindow input{};
  const std::byte* weights = call.weights.packed;
  const std::int32_t* column_sums = call.weights.column_sums;
};

class DnnlKernel final : public Kernel {
 public:
  DnnlKernel(const ContextState& context, const Problem& p, const DnnlPlan& plan)
      : Kernel(p, onednn_effort(p, context.cpu())),
        bands_(plan.bands),
        statement_(plan.solution.statement),
        weights_(std::make_shared<DnnlWeightLayout>(plan.solution)),
        primitive_(plan.band_per_task ? serial_ : context.executor, plan.solution.choice),
        band_per_task_(plan.band_per_task),
        tasks_(plan.tasks) {
    const bool smooth = statement_.fusion && p.activation_kind != Activation::Kind::kClip;
    // Images of two sizes may have equal bands, and then share their code.
    primitive_.set_touched_bytes(
        context.layers.code_bytes(p.hash_of_layer(), primitive_.touched_bytes()));
    primitive_.label(*this, route_name(statement_), p.x.window + (smooth ? 8 : 0));
    extra_bytes += kDescriptorBytes;
    if (statement_.fusion) {
      epilogue_kind = statement_.fusion->kind;
      post_ops = statement_.fusion->steps;
    }
    if (p.kind != ProductKind::kOneCallMatMul) {
      layout = weights_;
      layout_id = detail::layout_id(plan.solution);
    } else if (weights_->needs_reorder()) {
      reorder_.emplace(weights_->make_reorder(serial_));
    }
    lay_out_scratch();
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    const std::int64_t count = bands_.count(call.rows);
    std::byte* memory = task_scratch_.in(call.workspace);
    if (band_per_task_) {
      return executor.for_each_that_may_throw(tasks_, count, [&](int task, std::int64_t index) {
        run_band({serial_, 1, memory + task * band_scratch_.bytes(), call, bands_.at(index, call)});
      });
    }
    for (std::int64_t index = 0; index < count; ++index) {
      run_band({executor, tasks_, memory, call, bands_.at(index, call)});
    }
  }

 private:
  void lay_out_scratch() {
    ScratchLayout& parts = band_scratch_;
    const std::int64_t pixels = bands_.part().rows();
    const std::int64_t outputs = pixels * statement_.sum_stride();
    if (problem.transposed_input) {
      turned_input_ = parts.add<std::uint8_t>(pixels * problem.channels + kLoadSlack);
    }
    if (statement_.rewrites_input() || bands_.can_overhang()) {
      staged_input_ = parts.add<std::uint8_t>(statement_.input.get_size() + kLoadSlack);
    }
    if (!statement_.fusion) {
      sums_ = parts.add<std::int32_t>(outputs + kChunk);
      if (statement_.form.digit_bits < 8) digit_sums_ = parts.add<std::int32_t>(outputs);
    } else if (bands_.can_overhang()) {
      staged_output_ = parts.add<std::byte>(statement_.output.get_size() + kLoadSlack);
      if (problem.has_residual) {
        staged_residual_ =
            parts.add<std::byte>(outputs * size_of(problem.residual_type) + kLoadSlack);
      }
    }
    if (problem.kind == ProductKind::kOneCallMatMul) {
      rearranged_weights_ = parts.add<std::int8_t>(weights_->rearranged_bytes() + kLoadSlack);
      if (reorder_) packed_weights_ = parts.add<std::byte>(weights_->bytes() + kLoadSlack);
      column_sums_ = parts.add<std::int32_t>(problem.out_channels);
    }
    scratchpad_ = parts.add<std::byte>(
        std::max(primitive_.scratchpad_bytes(), reorder_ ? reorder_->scratchpad_bytes() : 0));
    task_scratch_ = scratch.add<std::byte>((band_per_task_ ? tasks_ : 1) * parts.bytes());
  }

  void run_band(BandRun run) const {
    const BatchItem item = run.call.weights.item(run.band.image);
    if (run.weights == nullptr) pack_weights(item.weights, run);
    run.input = locate_input(run, item.input_index);
    if (statement_.fusion) return run_fused(run, *statement_.fusion);
    sum_raw_codes(run);
    finish_sums(run);
  }

  void pack_weights(const ByteMatrix& weights, BandRun& run) const {
    std::int8_t* rearranged = rearranged_weights_.in(run.scratch);
    std::int32_t* column_sums = column_sums_.in(run.scratch);
    const std::uint8_t flip = run.call.weights.flip;
    run.share(problem.out_channels, [&](std::int64_t first, std::int64_t end) {
      weights_->rearrange(weights, flip, first, end, rearranged);
      sum_columns(weights, flip, run.call.input_zero_point != 0 ? problem.channels : 0, first, end,
                  column_sums);
    });
    run.column_sums = column_sums;
    run.weights = reinterpret_cast<const std::byte*>(rearranged);
    if (!reorder_) return;
    std::byte* packed = packed_weights_.in(run.scratch);
    weights_->reorder(serial_, *reorder_, rearranged, packed, scratchpad_.in(run.scratch));
    run.weights = packed;
  }

  [[nodiscard]] ImageWindow locate_input(const BandRun& run, std::int64_t matrix) const {
    const Band& band = run.band;
    const KernelCall& call = run.call;
    if (!bands_.cuts_matrices()) {
      return {call.input + band.image * problem.y.input * problem.x.input * problem.channels,
              problem.batch - band.image,
              problem.y.input,
              problem.x.input,
              problem.channels,
              band.input_row,
              band.input_column,
              bands_.row_step()};
    }
    const std::int64_t row = matrix * call.matrix_rows + band.input_row;
    if (!problem.transposed_input) {
      return {.data = call.input + row * call.input_stride,
              .width = band.pixels,
              .pixel_stride = call.input_stride,
              .is_matrix = true};
    }
    std::uint8_t* turned = turned_input_.in(run.scratch);
    run.share(band.pixels, [&](std::int64_t first, std::int64_t end) {
      call.transposed.copy(call.input, problem.channels, row + first, end - first,
                           turned + first * problem.channels);
    });
    return {
        .data = turned, .width = band.pixels, .pixel_stride = problem.channels, .is_matrix = true};
  }

  /// Returns the tensor for oneDNN, which is the caller's own where that will do.
  [[nodiscard]] const std::uint8_t* prepare_input(const BandRun& run, ByteMap map) const {
    const Problem& part = bands_.part();
    const ImageWindow& input = run.input;
    const bool inside =
        run.band.pixels == part.rows() &&
        (bands_.cuts_matrices() || (input.top >= 0 && input.top + part.y.input <= input.height));
    if (inside && bands_.input_is_contiguous() && !statement_.rewrites_input()) {
      return input.data + input.top * input.width * problem.channels;
    }
    std::uint8_t* staged = staged_input_.in(run.scratch);
    stage_input(run.executor, run.tasks, statement_, input, map, zero_code(run.call, map), staged);
    return staged;
  }

  [[nodiscard]] ByteMap map_for(int digit_shift) const {
    return {.flip = statement_.form.shifted ? kSignBit : std::uint8_t{0},
            .shift = digit_shift,
            .mask = static_cast<std::uint8_t>((1 << statement_.form.digit_bits) - 1)};
  }

  static std::uint8_t zero_code(const KernelCall& call, ByteMap map) {
    return map(static_cast<std::uint8_t>(call.input_zero_point ^ call.input_flip));
  }

  void run_fused(const BandRun& run, const Fusion& fusion) const {
    const Epilogue& epilogue = run.call.epilogue;
    const EpilogueParameters& numbers = epilogue.parameters;
    const auto copy = [&](const void* from, void* to, DataType type) {
      if (from == to) return;
      run.share(run.band.pixels * problem.out_channels * size_of(type),
                [&](std::int64_t first, std::int64_t end) {
                  std::memcpy(static_cast<std::byte*>(to) + first,
                              static_cast<const std::byte*>(from) + first, end - first);
                });
    };
    const bool overhangs = run.band.pixels < bands_.part().rows();
    void* const destination = epilogue.output.from(run.band.first_pixel).data;
    void* const output = overhangs ? staged_output_.in(run.scratch) : destination;
    const void* residual = epilogue.residual.from(run.band.first_pixel).data;
    if (fusion.sums_into_output) {
      copy(residual, output, problem.output_type);
    } else if (overhangs && residual != nullptr) {
      copy(residual, staged_residual_.in(run.scratch), problem.residual_type);
      residual = staged_residual_.in(run.scratch);
    }

    const std::int32_t zero_point =
        run.call.input_zero_point - (statement_.form.shifted ? 0 : run.call.input_flip);
    // In the order of Fusion::Value.
    const std::array<const void*, 8> values{&zero_point,
                                            numbers.affine.multiplier,
                                            numbers.affine.offset,
                                            residual,
                                            &numbers.residual_scale,
                                            &numbers.post_ops.zero_point_term,
                                            &numbers.post_ops.output_scale,
                                            &numbers.post_ops.output_zero_point};
    Arguments arguments = tensors(run, 0, output);
    std::size_t count = kTensors;
    for (const Fusion::Argument& each : fusion.arguments) {
      arguments.at(count++) = {each.id, &each.descriptor, values[static_cast<int>(each.value)]};
    }
    primitive_.run(run.executor, {arguments.data(), count}, scratchpad_.in(run.scratch));
    copy(output, destination, problem.output_type);
  }

  using Arguments = std::array<DnnlArgument, DnnlPrimitive::kMaxArguments>;
  static constexpr std::size_t kTensors = 3;

  [[nodiscard]] Arguments tensors(const BandRun& run, int digit_shift, void* output) const {
    return {{{DNNL_ARG_SRC, &statement_.input, prepare_input(run, map_for(digit_shift))},
             {DNNL_ARG_WEIGHTS, &weights_->descriptor(), run.weights},
             {DNNL_ARG_DST, &statement_.output, output}}};
  }

  // The product is linear in the input, so it is the sum of the products of its digits.
  void sum_raw_codes(const BandRun& run) const {
    std::int32_t* sums = sums_.in(run.scratch);
    for (int shift = 0; shift < 8; shift += statement_.form.digit_bits) {
      std::int32_t* part = shift == 0 ? sums : digit_sums_.in(run.scratch);
      const Arguments arguments = tensors(run, shift, part);
      primitive_.run(run.executor, {arguments.data(), kTensors}, scratchpad_.in(run.scratch));
      if (shift == 0) continue;
      for (std::int64_t i = 0, end = run.band.pixels * statement_.sum_stride(); i < end; ++i) {
        sums[i] = static_cast<std::int32_t>(sums[i] + (std::int64_t{part[i]} << shift));
      }
    }
  }

  void finish_sums(const BandRun& run) const {
    std::int32_t* sums = sums_.in(run.scratch);
    const std::int64_t columns = problem.out_channels;
    const std::int64_t stride = statement_.sum_stride();
    const auto for_each_strip = [&](int tasks, const auto& work) {
      run.executor.for_each(
          tasks, divide_up(run.band.pixels, kStripRows), [&](int, std::int64_t i) {
            work(i * kStripRows, std::min(kStripRows, run.band.pixels - i * kStripRows));
          });
    };
    const auto correct_rows = [&](std::int64_t row, std::int64_t rows) {
      correct_strip(run, row, rows, sums + row * stride);
    };
    // finish() reads a little beyond a ragged row, where another thread must not be writing.
    const bool corrects_first = run.tasks > 1 && columns % kChunk != 0;
    if (corrects_first) for_each_strip(run.tasks, correct_rows);
    for_each_strip(run.tasks, [&](std::int64_t row, std::int64_t rows) {
      if (!corrects_first) correct_rows(row, rows);
      finish(run.call.epilogue,
             {sums + row * stride, columns, run.band.first_pixel + row, rows, 0, columns});
    });
  }

  static constexpr std::int64_t kStripRows = 8;

  // Closes the gaps of padded groups, and takes off what the zero points added.
  void correct_strip(const BandRun& run, std::int64_t first_row, std::int64_t rows,
                     std::int32_t* sums) const {
    const KernelCall& call = run.call;
    if (statement_.sum_stride() != problem.out_channels) {
      const std::int64_t columns = problem.group_out_channels();
      for (std::int64_t group = 1; group < rows * problem.groups; ++group) {
        std::memmove(sums + group * columns, sums + group * statement_.channels.group_out_channels,
                     columns * sizeof(*sums));
      }
    }
    std::array<std::int32_t, kStripRows> terms{};
    const std::int32_t shared_point = call.weights.zero_point;
    for (std::int64_t row = 0; row < rows && shared_point != 0; ++row) {
      terms[row] = static_cast<std::int32_t>(total_of(run, first_row + row, 0) * shared_point);
    }
    if (call.input_zero_point != 0 || shared_point != 0) {
      subtract_zero_points(sums, rows, problem.out_channels, call.input_zero_point, run.column_sums,
                           shared_point != 0 ? terms.data() : nullptr);
    }
    const std::int64_t columns = problem.group_out_channels();
    for (std::int64_t group = 0; group < problem.groups && call.corrections.are_due(); ++group) {
      for (std::int64_t row = 0; row < rows && problem.weight_zero_points; ++row) {
        terms[row] = static_cast<std::int32_t>(total_of(run, first_row + row, group));
      }
      correct(call.corrections,
              {sums + group * columns, problem.out_channels, run.band.first_pixel + first_row, rows,
               group * columns, columns, terms.data()});
    }
  }

  // What the inputs of a row of the band add up to, each less the call's zero point.
  [[nodiscard]] std::int64_t total_of(const BandRun& run, std::int64_t row,
                                      std::int64_t group) const {
    const KernelCall& call = run.call;
    if (!run.input.is_matrix)
      return total_of_window(problem, call, run.band.first_pixel + row, group);
    return add_up_codes(run.input.data + row * run.input.pixel_stride, problem.channels,
                        call.input_flip) -
           problem.channels * call.input_zero_point;
  }

  const Executor serial_ = Executor::serial();
  Bands bands_;
  Statement statement_;
  std::shared_ptr<const DnnlWeightLayout> weights_;
  DnnlPrimitive primitive_;
  std::optional<DnnlPrimitive> reorder_;  // For weights that come with the call.
  bool band_per_task_;
  int tasks_;

  ScratchPart<std::byte> task_scratch_;
  ScratchLayout band_scratch_;
  ScratchPart<std::uint8_t> turned_input_;
  ScratchPart<std::uint8_t> staged_input_;
  ScratchPart<std::byte> staged_output_;
  ScratchPart<std::byte> staged_residual_;
  ScratchPart<std::int32_t> sums_;
  ScratchPart<std::int32_t> digit_sums_;
  ScratchPart<std::int8_t> rearranged_weights_;
  ScratchPart<std::byte> packed_weights_;
  ScratchPart<std::int32_t> column_sums_;
  ScratchPart<std::byte> scratchpad_;
};

}  // namespace

std::shared_ptr<Kernel> make_onednn_kernel(const ContextState& context, const Problem& problem,
                                           const DnnlPlan& plan) {
  return std::make_shared<DnnlKernel>(context, problem, plan);
}

}  // namespace qfuse::detail
