#include <optional>
#include <vector>

#include "qfuse/tf/matmul.h"
#include "tools/hosts/tensorflow/general/ops.h"
#include "tools/hosts/tensorflow/general/window.h"

namespace qfuse::tensorflow::general {
namespace {

double symmetric_step(Range range, DataType type) { return magnitude(range) / highest(type); }

/// What follows the sum of a convolution or matmul.
class Epilogue {
 public:
  Epilogue(OpName op, Call& call, std::string_view type_attribute, std::int64_t channels)
      : type(call.output_type(type_attribute, "output")), has_relu_(op.has("Relu")) {
    if (call.has_input("bias")) bias_.emplace(call, "bias").expect_shape({channels});
    if (call.has_input("min_freezed_output")) {
      freezed = Ranges(call, "min_freezed_output", "max_freezed_output").only();
    }
  }

  [[nodiscard]] bool has_real_bias() const { return bias_ && bias_->type() == DataType::kFloat32; }

  /// One `unit` is the real value of a sum of 1, and `real` is added to the sum's value.
  [[nodiscard]] double finish(std::int64_t channel, double sum, double unit, double real) const {
    if (bias_) (has_real_bias() ? real : sum) += (*bias_)[channel];
    // A qint32 output counts units, so its sum stands even if the unit is 0 or infinite.
    double value = type != DataType::kInt32 ? sum * unit + real
                   : real == 0              ? sum
                                            : sum + real / unit;
    if (has_relu_) value = std::max(value, 0.0);
    return size_of(type) == 1 ? value / symmetric_step(freezed, type) : value;
  }

  const DataType type;
  Range freezed;

 private:
  bool has_relu_;
  std::optional<Input> bias_;
};

/// The places of an image's axes, in its shape and in the attributes.
struct ImageAxes {
  explicit ImageAxes(Call& call) {
    enum class Format : std::uint8_t { kNhwc, kNchw };
    if (call.choice<Format>("data_format", {"NHWC", "NCHW"}, Format::kNhwc) == Format::kNchw) {
      height = 2;
      channels = 1;
    }
  }

  /// A list with `per_axis` values for each axis, which are `neutral` for batch and channels.
  void check(std::string_view name, const std::vector<std::int64_t>& list, int per_axis,
             std::int64_t neutral) const {
    bool fits = std::ssize(list) == std::int64_t{4} * per_axis;
    for (int i = 0; fits && i < per_axis; ++i) {
      fits = list[i] == neutral && list[channels * per_axis + i] == neutral;
    }
    if (!fits) {
      refuse(name, "is {}, expected {} values with {} for the batch and the channels",
             to_string(Shape(list)), 4 * per_axis, neutral);
    }
  }

  /// Along the height (0) or the width (1).
  Window window(Call& call, const Input& input, const Input& filter, int side) const {
    const std::vector<std::int64_t> strides = call.integers("strides");
    const std::vector<std::int64_t> dilations = call.integers("dilations");
    const auto paddings = call.integers("padding_list", std::vector<std::int64_t>());
    check("strides", strides, 1, 1);
    check("dilations", dilations, 1, 1);
    const std::size_t axis = height + side;
    Window::Settings settings{"filter", filter.shape()[side], strides[axis], dilations[axis]};
    if (std::ranges::count(paddings, 0) != std::ssize(paddings)) {
      check("padding_list", paddings, 2, 0);
      settings.padding = {paddings[2 * axis], paddings[2 * axis + 1]};
    }
    return {call, input.shape()[height + side], settings};
  }

  [[nodiscard]] std::int64_t offset(const Shape& image, std::int64_t batch, std::int64_t y,
                                    std::int64_t x, std::int64_t channel) const {
    return channels == 3 ? ((batch * image[1] + y) * image[2] + x) * image[3] + channel
                         : ((batch * image[1] + channel) * image[2] + y) * image[3] + x;
  }

  int height = 1;
  int channels = 3;
};

/// How a filter's output channels read the input's.
struct Groups {
  Groups(bool is_depthwise, std::int64_t channels, const Shape& filter)
      : depth(is_depthwise ? 1 : filter[2]), outputs(filter[3]) {
    count = depth > 0 ? std::max<std::int64_t>(channels / depth, is_depthwise ? 0 : 1) : 1;
    if (is_depthwise ? channels != filter[2] || __builtin_mul_overflow(channels, outputs, &outputs)
                     : channels != count * depth || outputs % count != 0) {
      refuse("filter", "has shape {}, which does not fit the {} channels of input",
             to_string(filter), channels);
    }
  }

  [[nodiscard]] std::int64_t first_channel(std::int64_t output) const {
    return output / (outputs / count) * depth;
  }

  std::int64_t depth;
  std::int64_t outputs;
  std::int64_t count = 1;
};

}  // namespace

void convolution(OpName op, Call& call) {
  const Input input(call, "input");
  const Input filter(call, "filter");
  input.expect_rank(4);
  filter.expect_rank(4);
  const ImageAxes axes(call);
  const Groups groups(op.has("Depthwise"), input.shape()[axes.channels], filter.shape());
  const Window rows = axes.window(call, input, filter, 0);
  const Window columns = axes.window(call, input, filter, 1);
  Shape shape = input.shape();
  shape[axes.height] = rows.outputs();
  shape[axes.height + 1] = columns.outputs();
  shape[axes.channels] = groups.outputs;

  const double input_step =
      symmetric_step(Ranges(call, "min_input", "max_input").only(), input.type());
  const Ranges filter_ranges(call, "min_filter", "max_filter");
  const bool is_per_channel = filter_ranges.mins.size() != 1;
  if (is_per_channel) filter_ranges.mins.expect_at_least(groups.outputs);
  filter_ranges.maxes.expect_size(filter_ranges.mins.size());
  const auto unit_of = [&](std::int64_t channel) {
    return input_step * symmetric_step(filter_ranges[is_per_channel ? channel : 0], filter.type());
  };
  const Epilogue epilogue(op, call, "out_type", groups.outputs);
  // This op's conformance cases demand two refusals.
  if (op.has("Depthwise") && op.has("Requantize")) {
    if (magnitude(epilogue.freezed) == 0) {
      refuse("max_freezed_output", "ends the range [0, 0], expected a magnitude above 0");
    }
    if (input.size() > 0 && (rows.outputs() == 0 || columns.outputs() == 0)) {
      refuse("filter", "has shape {}, expected one that fits in the padded input {}",
             to_string(filter.shape()), to_string(input.shape()));
    }
  }
  std::optional<Input> summand;
  double summand_step = 0;
  if (call.has_input("summand")) {
    summand.emplace(call, "summand").expect_size(shape.elements());
    summand_step =
        symmetric_step(Ranges(call, "min_summand", "max_summand").only(), summand->type());
  }

  const Slices batches("batch", 0, shape);
  const Slices ys("height", axes.height, shape);
  const Slices xs("width", axes.height + 1, shape);
  const Slices channels("channels", axes.channels, shape);
  const std::int64_t taps = filter.size() > 0 ? filter.shape()[0] * filter.shape()[1] : 0;
  fill_output(call, epilogue.type, shape, [&](std::int64_t index) {
    const std::int64_t batch = batches.of(index);
    const std::int64_t channel = channels.of(index);
    const std::int64_t first = groups.first_channel(channel);
    double sum = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t y = rows.position(ys.of(index), tap / filter.shape()[1]);
      const std::int64_t x = columns.position(xs.of(index), tap % filter.shape()[1]);
      if (!rows.is_inside(y) || !columns.is_inside(x)) continue;
      for (std::int64_t k = 0; k < groups.depth; ++k) {
        sum += input[axes.offset(input.shape(), batch, y, x, first + k)] *
               filter[(tap * groups.depth + k) * groups.outputs + channel];
      }
    }
    const double added = summand ? (*summand)[index] * summand_step : 0;
    return epilogue.finish(channel, sum, unit_of(channel), added);
  });
  if (epilogue.type != DataType::kInt32) {
    range_outputs(call, epilogue.freezed);
    return;
  }
  for (const double units : {-0x1p31, 0x1p31}) {
    fill_output(call, DataType::kFloat32, filter_ranges.mins.shape(),
                [&](std::int64_t channel) { return units * unit_of(channel); });
  }
}

void matmul(OpName op, Call& call) {
  const Input a(call, "a");
  const Input b(call, "b");
  a.expect_rank(2);
  b.expect_rank(2);
  const bool transposes_a = call.flag("transpose_a");
  const bool transposes_b = call.flag("transpose_b");
  const std::int64_t rows = a.shape()[transposes_a ? 1 : 0];
  const std::int64_t depth = a.shape()[transposes_a ? 0 : 1];
  const std::int64_t columns = b.shape()[transposes_b ? 0 : 1];
  b.expect_shape(transposes_b ? Shape{columns, depth} : Shape{depth, columns});

  const bool is_min_first =
      call.choice<tf::InputQuantMode>("input_quant_mode", {"MIN_FIRST", "SCALED"}) ==
      tf::InputQuantMode::kMinFirst;
  const Range range = Ranges(call, "min_a", "max_a").only();
  const double weight_step = symmetric_step(Ranges(call, "min_b", "max_b").only(), b.type());
  const double unit = weight_step * (is_min_first ? (double{range.max} - range.min) / 255
                                                  : symmetric_step(range, a.type()));
  const Epilogue epilogue(op, call, "Toutput", columns);
  // With a qint32 bias the caller has folded the minimum into it.
  const bool adds_minimum = is_min_first && epilogue.has_real_bias();
  // This op's conformance cases demand the refusal, and TensorFlow gives no finite value.
  if (op.has("Dequantize") && adds_minimum && range.min == range.max && range.min != 0) {
    refuse("max_a", "is {}, expected more than min_a ({}) with MIN_FIRST", range.max, range.min);
  }

  fill_output(call, epilogue.type, {rows, columns}, [&](std::int64_t index) {
    const std::int64_t row = index / columns;
    const std::int64_t column = index % columns;
    double sum = 0;
    double column_sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      const double weight = b[transposes_b ? column * depth + k : k * columns + column];
      sum += a[transposes_a ? k * rows + row : row * depth + k] * weight;
      column_sum += weight;
    }
    const double added = adds_minimum ? range.min * weight_step * column_sum : 0;
    return epilogue.finish(column, sum, unit, added);
  });
  const auto reach = static_cast<float>(0x1p31 * unit);
  if (epilogue.type == DataType::kInt32) range_outputs(call, {-reach, reach});
  if (epilogue.type == DataType::kUInt8) range_outputs(call, epilogue.freezed);
}

}  // namespace qfuse::tensorflow::general
