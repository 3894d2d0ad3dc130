#include "primitives/convolution/cell_filters.h"

#include <cstring>
#include <limits>
#include <optional>

#include "lib/support/integers.h"
#include "primitives/convolution/filter.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

// With groups, each pixel of a cell is an op of its own.
constexpr std::int64_t kMostParts = 4096;

/// The caller's checked filter and bias, by output channel.
struct GivenFilter {
  /// The index into the weights' scales and zero points.
  [[nodiscard]] std::int64_t scale_index(std::int64_t channel) const {
    const std::int64_t group_outputs = weights.shape[axes.input];
    return scales_follow_groups ? channel / group_outputs : channel % group_outputs;
  }

  const ConstTensorView& weights;
  const TransposedConvolutionOptions& options;
  FilterAxes axes;
  bool scales_follow_groups = false;
};

// The part's filter in HWIO. A weight that the filter lacks is the column's zero point.
std::vector<std::uint8_t> gather_filter(const GivenFilter& given, const CellFilters& cell,
                                        const CellPart& part, const Shape& shape,
                                        const std::vector<std::int32_t>& zero_points) {
  const auto step = [&](int axis) { return step_along(given.weights.shape, axis); };
  const std::int64_t input_step = step(given.axes.output);
  const std::int64_t output_step = step(given.axes.input);
  const std::int64_t group_outputs = given.weights.shape[given.axes.input];
  std::vector<std::uint8_t> filter(shape.elements());
  for (std::int64_t tap = 0; tap < shape[0] * shape[1]; ++tap) {
    for (std::int64_t column = 0; column < shape[3]; ++column) {
      const std::int64_t pixel = column / cell.out_channels;
      const std::int64_t channel = column % cell.out_channels;
      const std::int64_t y =
          cell.y.filter_index(tap / shape[1], part.top + pixel / part.pixels.width);
      const std::int64_t x =
          cell.x.filter_index(tap % shape[1], part.left + pixel % part.pixels.width);
      const std::int64_t first = y * step(given.axes.height) + x * step(given.axes.height + 1) +
                                 channel / group_outputs * shape[2] * input_step +
                                 channel % group_outputs * output_step;
      for (std::int64_t input = 0; input < shape[2]; ++input) {
        filter[(tap * shape[2] + input) * shape[3] + column] =
            y < 0 || x < 0
                ? static_cast<std::uint8_t>(zero_points[column])
                : static_cast<const std::uint8_t*>(given.weights.data)[first + input * input_step];
      }
    }
  }
  return filter;
}

void make_convolution(const Context& context, const Names& names, const GivenFilter& given,
                      const CellFilters& cell, CellPart& part) {
  const TransposedConvolutionOptions& options = given.options;
  const std::int64_t columns = part.pixels.height * part.pixels.width * cell.out_channels;
  std::vector<float> scales(columns);
  std::vector<std::int32_t> zero_points(columns);
  std::vector<std::int32_t> bias(columns);  // The bits of either type.
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t channel = column % cell.out_channels;
    scales[column] = scale_at(given.weights.quantization, given.scale_index(channel));
    zero_points[column] = zero_point_at(given.weights.quantization, given.scale_index(channel));
    if (!options.bias) continue;
    std::memcpy(&bias[column], static_cast<const std::int32_t*>(options.bias->data) + channel,
                sizeof(float));
  }
  const Shape shape{cell.y.taps(), cell.x.taps(), cell.channels / options.groups, columns};
  const std::vector<std::uint8_t> filter = gather_filter(given, cell, part, shape, zero_points);

  ConvolutionOptions convolution{.activation = options.activation,
                                 .dilations = {cell.y.tap_step(), cell.x.tap_step()},
                                 .groups = options.groups,
                                 .name = options.name};
  if (options.bias) convolution.bias = {bias.data(), options.bias->type, {columns}};
  Upsampling upsampling;
  if (columns > cell.out_channels && cell.y.tap_step() * cell.x.tap_step() == 1 &&
      std::max(cell.y.stride, cell.x.stride) <= std::numeric_limits<std::uint8_t>::max()) {
    upsampling = {static_cast<std::uint8_t>(cell.y.stride),
                  static_cast<std::uint8_t>(cell.x.stride)};
  }
  part.convolution = std::make_shared<ConvolutionState>(
      context, names,
      ConstTensorView{
          filter.data(), given.weights.type, shape, {.scales = scales, .zero_points = zero_points}},
      convolution, ConvolutionState::Groups::kFromOptions, upsampling);
}

void check_size(const Names& names, const CellFilters& cell, std::int64_t groups) {
  const std::int64_t pixels = cell.y.stride * cell.x.stride;
  if (groups > 1 && pixels > kMostParts) {
    unsupported("strides", "are {} by {}; with groups the limit of their product is {}",
                cell.y.stride, cell.x.stride, kMostParts);
  }
  const std::int64_t columns = capped_product({pixels, cell.out_channels});
  const std::int64_t depth = capped_product({cell.y.taps(), cell.x.taps(), cell.channels / groups});
  if (std::max(columns, depth) > limits::kMaxChannels ||
      depth * columns > limits::kMaxBufferBytes) {
    unsupported(names.weights,
                "spread over the strides to {} sums of {} products; the limits are {} of each, and "
                "{} bytes",
                columns, depth, limits::kMaxChannels, limits::kMaxBufferBytes);
  }
}

}  // namespace

CellFilters::CellFilters(const Context& context, const Names& names, const ConstTensorView& weights,
                         const TransposedConvolutionOptions& options) {
  const TensorArgument argument(names.weights, weights);
  GivenFilter given{weights, options, axes_of(options.layout)};
  const FilterAxes& axes = given.axes;
  check_filter(argument);
  y = {weights.shape[axes.height], options.strides.height, options.dilations.height};
  x = {weights.shape[axes.height + 1], options.strides.width, options.dilations.width};
  check_window({{y.window, x.window}, options.strides, options.dilations, options.padding},
               names.weights);
  channels = weights.shape[axes.output];
  if (options.groups < 1 || channels % options.groups != 0) {
    fail("groups", "is {}, expected a divisor of the {} input channels", options.groups, channels);
  }
  out_channels = options.groups * weights.shape[axes.input];
  const int axis = check_quantization(argument, ScaleUse::kFactor, axes.input).value_or(axes.input);
  given.scales_follow_groups = axis == axes.output && channels == options.groups;
  if (axis != axes.input && !given.scales_follow_groups) {
    unsupported(names.weights, "is quantized along axis {}, expected {} (its output channels)",
                axis, axes.input);
  }
  ChannelTerms unused;
  check_bias("bias", options.bias, out_channels, unused);
  check_size(names, *this, options.groups);

  divide_cell(options.groups > 1);
  for (CellPart& part : parts) make_convolution(context, names, given, *this, part);
}

CellFilters::CellFilters(const Context& context, const Names& names, const WeightArchive& archive,
                         const SavedOp& op)
    : channels(op.number("channels", 1, limits::kMaxChannels)),
      out_channels(op.number("out_channels", 1, limits::kMaxChannels)) {
  const Window window = saved_window(op);
  y = {window.size.height, window.strides.height, window.dilations.height};
  x = {window.size.width, window.strides.width, window.dilations.width};
  const bool has_groups = op.flag("has_groups");
  if (has_groups && y.stride * x.stride > kMostParts) op.fail_as_damaged("has_groups");
  divide_cell(has_groups);
  const SavedOp* next = &op;
  for (CellPart& part : parts) {
    if (++next == archive.ops().data() + archive.ops().size() || next->kind != kSavedPart)
      op.fail_as_damaged("parts");
    part.convolution = std::make_shared<ConvolutionState>(context, names, archive.share(*next));
  }
}

void CellFilters::divide_cell(bool has_groups) {
  const Size2D pixels = has_groups ? Size2D{1, 1} : Size2D{y.stride, x.stride};
  for (std::int64_t top = 0; top < y.stride; top += pixels.height) {
    for (std::int64_t left = 0; left < x.stride; left += pixels.width)
      parts.push_back({top, left, pixels, nullptr});
  }
}

void CellFilters::save(const Padding& padding, std::vector<OpToSave>& ops) const {
  save_window({{y.window, x.window}, {y.stride, x.stride}, {y.dilation, x.dilation}, padding},
              ops.back());
  ops.back().numbers.insert(
      {{"channels", channels}, {"out_channels", out_channels}, {"has_groups", parts.size() > 1}});
  for (const CellPart& part : parts) {
    part.convolution->save(ops);
    ops.back().kind = kSavedPart;
  }
}

}  // namespace qfuse::detail
