#include "qfuse/convolution.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/convolution/convolution_state.h"
#include "primitives/convolution/filter.h"
#include "primitives/product/weights/byte_matrix.h"
#include "qfuse/limits.h"

namespace qfuse {
namespace detail {
namespace {

Window window_of(const Shape& filter, const ConvolutionOptions& options) {
  const int height = axes_of(options.layout).height;
  return {
      {filter[height], filter[height + 1]}, options.strides, options.dilations, options.padding};
}

PlainWeights copy_filter(const Names& names, const ConstTensorView& filter,
                         const ConvolutionOptions& options) {
  const TensorArgument argument(names.weights, filter);
  const FilterAxes axes = axes_of(options.layout);
  check_filter(argument);
  const Window window = window_of(filter.shape, options);
  check_window(window, names.weights, names.padding);
  if (options.groups < 1 || filter.shape[axes.output] % options.groups != 0) {
    fail("groups", "is {}, expected a divisor of the {} output channels", options.groups,
         filter.shape[axes.output]);
  }

  PlainWeights plain(argument, axes.output, window.size.height * window.size.width, options.bias);
  plain.source = hash_of_tensor(argument, 100 * (1 + static_cast<int>(options.layout)));
  plain.fill = [&filter, axes](PlainWeights& to) {
    to.data = Buffer(to.plain_bytes());
    const auto step = [&](int axis) { return step_along(filter.shape, axis); };
    for (std::int64_t tap = 0; tap < to.taps; ++tap) {
      const auto* first =
          static_cast<const std::uint8_t*>(filter.data) + tap * step(axes.height + 1);
      copy_dense({first, step(axes.input), step(axes.output)}, to.channels, to.columns,
                 to.data.data() + tap * to.channels * to.columns);
    }
  };
  return plain;
}

}  // namespace

ConvolutionState::ConvolutionState(const Context& context, const Names& names,
                                   const ConstTensorView& weights,
                                   const ConvolutionOptions& options, Groups groups,
                                   Upsampling upsampling)
    : Product(context, names, copy_filter(names, weights, options),
              {options.activation, options.symmetric}, options.name),
      window_(window_of(weights.shape, options)),
      groups_(groups == Groups::kFromOptions ? std::optional(options.groups) : std::nullopt),
      group_channels_(weights.shape[axes_of(options.layout).input]),
      out_channels_(weights.shape[axes_of(options.layout).output]),
      upsampling_(upsampling) {}

ConvolutionState::ConvolutionState(const Context& context, const Names& names,
                                   const std::shared_ptr<const SavedOp>& op)
    : Product(context, names, saved_weights(op), {saved_activation(*op), op->flag("symmetric")},
              op->name),
      window_(saved_window(*op)),
      groups_(op->number("groups", 1, limits::kMaxChannels)),
      group_channels_(op->number("channels", 1, limits::kMaxChannels)),
      out_channels_(op->number("columns", 1, limits::kMaxChannels)),
      upsampling_{static_cast<std::uint8_t>(op->number("upsampling_rows", 0, 255)),
                  static_cast<std::uint8_t>(op->number("upsampling_columns", 0, 255))} {
  const std::int64_t cell = std::int64_t{upsampling_.rows} * upsampling_.columns;
  const bool fits_cell = op->kind == kSavedPart && cell > 0 && out_channels_ % cell == 0;
  if (op->number("taps", 1, limits::kMaxChannels) != window_.size.height * window_.size.width ||
      out_channels_ % groups_.value_or(1) != 0 || op->flag("gated") || saved_blocks(*op) ||
      (upsampling_ && !fits_cell)) {
    op->fail_as_damaged("columns");
  }
}

void ConvolutionState::save(std::vector<OpToSave>& ops) const {
  OpToSave& op = ops.emplace_back(to_save(saved_kind(OpKind::kConvolution)));
  save_window(window_, op);
  op.numbers.insert({{"groups", groups_.value_or(0)},
                     {"upsampling_rows", upsampling_.rows},
                     {"upsampling_columns", upsampling_.columns}});
}

Shape ConvolutionState::shape_problem(const Shape& input, Problem& problem) const {
  const WindowGeometry geometry = place_window(window_, names().weights, input, names().input);
  const std::int64_t groups =
      groups_ ? *groups_ : std::max<std::int64_t>(input[3] / group_channels_, 1);
  if (input[3] != groups * group_channels_) {
    fail(names().blamed_for_depth,
         "does not fit: {} has {} channels, and {} takes {} ({} for each of {} groups)",
         names().input, input[3], names().weights, groups * group_channels_, group_channels_,
         groups);
  }
  if (!groups_ && out_channels_ % groups != 0) {
    fail(names().weights, "has {} output channels, expected a multiple of the {} groups in {}",
         out_channels_, groups, names().input);
  }
  problem.kind = ProductKind::kConvolution;
  problem.batch = input[0];
  problem.y = geometry.y;
  problem.x = geometry.x;
  problem.channels = input[3];
  problem.out_channels = out_channels_;
  problem.groups = groups;
  problem.upsampling = upsampling_;
  Shape output{input[0], geometry.y.output, geometry.x.output, out_channels_};
  check_shape(names().output, output);
  return output;
}

}  // namespace detail

namespace {
constexpr detail::Names kNames{.op = "convolution"};
}

Convolution::Convolution(const Context& context, const ConstTensorView& weights,
                         const ConvolutionOptions& options)
    : state_(detail::guarded(kNames.op, [&] {
        return detail::make_op<detail::ConvolutionState>(context, kNames, weights, options);
      })) {}

Shape Convolution::output_shape(const Shape& input) const {
  return detail::guarded(kNames.op, [&] { return state_->output_shape(input); });
}

void Convolution::run(const ConstTensorView& input, const TensorView& output,
                      const RunOptions& options) const {
  detail::guarded(kNames.op, [&] {
    state_->run(detail::operands_of(input, output, options), options.workspace);
  });
}

Plan Convolution::plan(const TensorSpec& input, const TensorSpec& output,
                       const PlanOptions& options) const {
  return detail::guarded(kNames.op, [&] { return state_->plan(input, output, options); });
}

std::size_t Convolution::weight_bytes() const { return state_->weight_bytes(); }

void convolution(const Context& context, const ConstTensorView& input,
                 const ConstTensorView& weights, const TensorView& output,
                 const ConvolutionOptions& options, const RunOptions& run_options) {
  Convolution(context, weights, options).run(input, output, run_options);
}

}  // namespace qfuse
