#include "qfuse/convolution.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/convolution/convolution_state.h"
#include "primitives/convolution/filter.h"
#include "primitives/product/weights/byte_matrix.h"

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
  const auto step = [&](int axis) { return step_along(filter.shape, axis); };
  for (std::int64_t tap = 0; tap < plain.taps; ++tap) {
    const auto* first = static_cast<const std::uint8_t*>(filter.data) + tap * step(axes.height + 1);
    copy_dense({first, step(axes.input), step(axes.output)}, plain.channels, plain.columns,
               plain.data.data() + tap * plain.channels * plain.columns);
  }
  return plain;
}

}  // namespace

ConvolutionState::ConvolutionState(const Context& context, const Names& names,
                                   const ConstTensorView& weights,
                                   const ConvolutionOptions& options, Groups groups,
                                   Upsampling upsampling)
    : Product(context, names, copy_filter(names, weights, options),
              {options.activation, options.symmetric}),
      window_(window_of(weights.shape, options)),
      groups_(groups == Groups::kFromOptions ? std::optional(options.groups) : std::nullopt),
      group_channels_(weights.shape[axes_of(options.layout).input]),
      out_channels_(weights.shape[axes_of(options.layout).output]),
      upsampling_(upsampling) {}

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
        return std::make_shared<detail::ConvolutionState>(context, kNames, weights, options);
      })) {}

Shape Convolution::output_shape(const Shape& input) const {
  return detail::guarded(kNames.op, [&] { return state_->output_shape(input); });
}

void Convolution::run(const ConstTensorView& input, const TensorView& output,
                      const RunOptions& options) const {
  detail::guarded(kNames.op,
                  [&] { state_->run({input, output, options.residual}, options.workspace); });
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
