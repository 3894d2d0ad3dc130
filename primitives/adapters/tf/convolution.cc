#include "qfuse/tf/convolution.h"

#include <algorithm>
#include <array>
#include <vector>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/prepared.h"
#include "primitives/adapters/tf/product_ranges.h"
#include "primitives/convolution/convolution_state.h"

namespace qfuse::tf {
namespace detail {
namespace {

using enum DataType;

/// What an op's name stands for.
struct Variant {
  std::string_view name;
  DataType output;
  bool depthwise = false;
  bool bias = true;
  bool relu = false;
  bool signed_input = false;
  bool padding_list = true;
  std::optional<DataType> summand{};
};

// In the order of ConvOp.
constexpr std::array<Variant, 11> kVariants{{
    {.name = "QuantizedDepthwiseConv2D",
     .output = kInt32,
     .depthwise = true,
     .bias = false,
     .padding_list = false},
    {.name = "QuantizedDepthwiseConv2DWithBias",
     .output = kInt32,
     .depthwise = true,
     .padding_list = false},
    {.name = "QuantizedDepthwiseConv2DWithBiasAndRelu",
     .output = kInt32,
     .depthwise = true,
     .relu = true},
    {.name = "QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize",
     .output = kUInt8,
     .depthwise = true,
     .relu = true},
    {.name = "QuantizedConv2DPerChannel", .output = kInt32, .bias = false, .padding_list = false},
    {.name = "QuantizedConv2DWithBias", .output = kInt32, .signed_input = true},
    {.name = "QuantizedConv2DWithBiasAndRelu",
     .output = kInt32,
     .relu = true,
     .signed_input = true},
    {.name = "QuantizedConv2DWithBiasAndRequantize", .output = kInt8, .signed_input = true},
    {.name = "QuantizedConv2DWithBiasAndReluAndRequantize",
     .output = kUInt8,
     .relu = true,
     .signed_input = true},
    {.name = "QuantizedConv2DWithBiasSumAndReluAndRequantize",
     .output = kUInt8,
     .relu = true,
     .summand = kUInt8},
    {.name = "QuantizedConv2DWithBiasSignedSumAndReluAndRequantize",
     .output = kUInt8,
     .relu = true,
     .summand = kInt8},
}};

void check_given(std::string_view name, bool given, bool taken) {
  if (given && !taken) fail(name, "is given, but this op has none");
  if (!given && taken) fail(name, "is missing, and this op needs it");
}

qfuse::Padding padding_of(const Variant& variant, const ConvAttributes& attributes) {
  if (attributes.padding != Padding::kValid && attributes.padding != Padding::kSame) {
    fail("padding", "is {}, expected a value of Padding", static_cast<int>(attributes.padding));
  }
  const std::vector<std::int64_t>& list = attributes.padding_list;
  const qfuse::Padding unlisted{.keep_size = attributes.padding == Padding::kSame};
  if (list.empty()) return unlisted;
  check_given("padding_list", true, variant.padding_list);
  if (list.size() != 8) fail("padding_list", "has {} elements, expected 8", list.size());
  if (list[0] != 0 || list[1] != 0 || list[6] != 0 || list[7] != 0) {
    fail("padding_list", "is {}, expected 0 for batch and channels", to_string(Shape(list)));
  }
  // TensorFlow takes a list of zeros for no list, so SAME still pads.
  if (std::ranges::count(list, 0) == std::ssize(list)) return unlisted;
  return {list[2], list[3], list[4], list[5]};
}

std::vector<float> filter_steps(const ConvWeights& weights, std::int64_t out_channels) {
  const std::span<const float> mins = finite_values("min_filter", weights.min_filter);
  const Shape shape = weights.min_filter.tensor().shape;
  if (shape.rank() > 1 || (mins.size() != 1 && std::ssize(mins) != out_channels)) {
    fail("min_filter", "has shape {}, expected [], [1] or [{}] (one per output channel)",
         to_string(shape), out_channels);
  }
  const std::span<const float> maxes = finite_values("max_filter", weights.max_filter, shape);
  std::vector<float> steps(mins.size());
  for (std::size_t i = 0; i < steps.size(); ++i)
    steps[i] = symmetric_step({mins[i], maxes[i]}, kInt8);
  return steps;
}

}  // namespace

class ConvState {
 public:
  ConvState(const Variant& of_variant, const Context& context, const ConvWeights& weights,
            const ConvAttributes& attributes)
      : variant(of_variant) {
    const Shape& shape = weights.filter.shape;
    check_rank("filter", shape, 4);
    check_supported_type("filter", weights.filter.type, {kInt8});
    check_dense({"filter", weights.filter}, {kInt8});
    check_given("bias", weights.bias.has_value(), variant.bias);
    if (weights.bias && variant.output == kInt32)
      check_supported_type("bias", weights.bias->type, {kFloat32});

    // [KH, KW, C, M] is the same memory as C groups of one channel, with M outputs each.
    ConstTensorView filter{
        weights.filter.data, kInt8,
        variant.depthwise ? Shape{shape[0], shape[1], 1, shape[2] * shape[3]} : shape};
    steps_ = filter_steps(weights, filter.shape[3]);
    if (steps_.size() == 1) {
      filter.quantization.scale = steps_[0];
    } else {
      filter.quantization.scales = steps_;
    }
    const Names names{.op = variant.name,
                      .weights = "filter",
                      .residual = "summand",
                      .padding = "padding_list",
                      .blamed_for_depth = "filter",
                      .scales = {"max_input", "max_freezed_output", "max_summand"}};
    const ConvolutionOptions options{
        .bias = weights.bias,
        .activation = variant.relu ? Activation::relu() : Activation::none(),
        .strides = spatial_pair("strides", attributes.strides),
        .dilations = spatial_pair("dilations", attributes.dilations),
        .padding = padding_of(variant, attributes),
        .groups = variant.depthwise ? shape[2] : 1,
        .symmetric = true};
    using Groups = ConvolutionState::Groups;
    convolution =
        make_op<ConvolutionState>(context, names, filter, options,
                                  variant.depthwise ? Groups::kFromOptions : Groups::kFromInput);
  }

  [[nodiscard]] Range run(const ConvInputs& inputs, const ConvOutputs& outputs) const {
    const DataType input_type = inputs.input.type;
    check_supported_type("input", input_type,
                         variant.signed_input ? DataTypes{kUInt8, kInt8} : DataTypes{kUInt8});
    check_supported_type("out_type", outputs.output.type, {variant.output});
    const float input_step = symmetric_step(
        finite_range("min_input", inputs.min_input, "max_input", inputs.max_input), input_type);
    const bool requantizes = variant.output != kInt32;
    check_range_output("min_output", outputs.min_output);
    check_range_output("max_output", outputs.max_output);
    const Range range = requantizes
                            ? freezed_range(inputs.min_freezed_output, inputs.max_freezed_output)
                            : accumulator_range(input_step, std::ranges::max(steps_));

    convolution->run({with_scale(inputs.input, input_step),
                      with_scale(outputs.output, symmetric_step(range, variant.output)),
                      summand_of(inputs, outputs.output)},
                     {});
    for (std::size_t i = 0; i < outputs.min_output.size(); ++i) {
      outputs.min_output[i] = accumulator_range(input_step, steps_[i]).min;
    }
    for (std::size_t i = 0; i < outputs.max_output.size(); ++i) {
      outputs.max_output[i] = accumulator_range(input_step, steps_[i]).max;
    }
    return range;
  }

  const Variant& variant;
  std::shared_ptr<const ConvolutionState> convolution;

 private:
  void check_range_output(std::string_view name, std::span<float> values) const {
    if (values.empty()) return;
    if (variant.output != kInt32)
      fail(name, "is given, but only a qint32 output has it per channel");
    if (values.size() != steps_.size()) {
      fail(name, "has {} elements, expected {} like min_filter", values.size(), steps_.size());
    }
    check_pointer({name, view(values.data(), {std::ssize(values)})});
  }

  [[nodiscard]] std::optional<ConstTensorView> summand_of(const ConvInputs& inputs,
                                                          const TensorView& output) const {
    check_given("summand", inputs.summand.has_value(), variant.summand.has_value());
    if (!inputs.summand || !variant.summand) return std::nullopt;
    check_dense({"summand", *inputs.summand}, {*variant.summand});
    const float step = symmetric_step(
        finite_range("min_summand", inputs.min_summand, "max_summand", inputs.max_summand),
        *variant.summand);
    if (step > 0) return with_scale(*inputs.summand, step);
    // In a range of 0 every code stands for 0.
    check_shape_is("summand", inputs.summand->shape, output.shape);
    return std::nullopt;
  }

  std::vector<float> steps_;
};

}  // namespace detail

PreparedConv::PreparedConv(const Context& context, ConvOp op, const ConvWeights& weights,
                           const ConvAttributes& attributes)
    : state_(detail::prepare<detail::ConvState>("quantized_conv", detail::kVariants, op, "ConvOp",
                                                context, weights, attributes)) {}

TensorSpec PreparedConv::output_spec(const Shape& input) const {
  return detail::guarded(state_->variant.name, [&] {
    return TensorSpec{state_->variant.output, state_->convolution->output_shape(input)};
  });
}

Range PreparedConv::run(const ConvInputs& inputs, const ConvOutputs& outputs) const {
  return detail::guarded(state_->variant.name, [&] { return state_->run(inputs, outputs); });
}

std::vector<std::int8_t> PreparedConv::plain_weights() const {
  return detail::plain_weights_of(state_->variant.name, *state_->convolution);
}

Range quantized_conv(const Context& context, ConvOp op, const ConvInputs& inputs,
                     const ConvWeights& weights, const ConvAttributes& attributes,
                     const ConvOutputs& outputs) {
  return PreparedConv(context, op, weights, attributes).run(inputs, outputs);
}

}  // namespace qfuse::tf
