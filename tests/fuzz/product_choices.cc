// Convolutions and matmuls with any sizes that the references can afford.

#include "tests/fuzz/product_choices.h"

#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "tests/fuzz/fuzz.h"
#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

constexpr int64_t kMostProducts = 60'000;

void choose_fusions(Choices& choices, Case& c) {
  c.input_type = choices.pick({kUInt8, kInt8});
  c.output_type = choices.pick({kUInt8, kInt8, kInt32, kFloat32});
  c.bias = choices.pick<std::optional<DataType>>({std::nullopt, kFloat32, kInt32});
  c.residual = choices.pick<std::optional<DataType>>({std::nullopt, kUInt8, kInt8, kFloat32});
  const float low = static_cast<float>(choices.byte() - 128) / 32;
  const float high = low + static_cast<float>(choices.byte()) / 32;
  c.activation = choices.pick({Activation::none(), Activation::relu(), Activation::clip(low, high),
                               Activation::gelu(), Activation::hard_swish()});
  c.symmetric = choices.flag();
  c.seven_bit_weights = choices.flag();
  c.per_channel_weights = choices.flag();
  c.per_channel_output = choices.flag();
  c.residual_in_place = choices.flag() && c.residual == c.output_type;
}

/// Takes sizes whose product stays within a budget.
class Sizes {
 public:
  explicit Sizes(Choices& choices) : choices_(choices) {}

  int64_t next() {
    const int64_t size = choices_.size(1, left_);
    left_ /= size;
    return size;
  }
  [[nodiscard]] int64_t left() const { return left_; }

 private:
  Choices& choices_;
  int64_t left_ = kMostProducts;
};

std::optional<Case> choose_convolution(Choices& choices) {
  Case c;
  Sizes sizes(choices);
  c.groups = sizes.next();
  const int64_t channels = sizes.next();
  const int64_t outputs = c.groups * sizes.next();
  const int64_t height = sizes.next();
  const int64_t width = sizes.next();
  c.layout = choices.pick({FilterLayout::kHWIO, FilterLayout::kOIHW, FilterLayout::kOHWI});
  c.weights = c.layout == FilterLayout::kHWIO   ? Shape{height, width, channels, outputs}
              : c.layout == FilterLayout::kOIHW ? Shape{outputs, channels, height, width}
                                                : Shape{outputs, height, width, channels};
  c.input = {choices.size(0, 3), choices.size(1, 5000), choices.size(1, 5000), channels * c.groups};
  c.strides = {choices.size(1), choices.size(1)};
  c.dilations = {choices.size(1), choices.size(1)};
  c.padding = {choices.size(0), choices.size(0), choices.size(0), choices.size(0)};
  if (choices.flag()) c.padding = Padding::same();

  const Shape output = convolution_shape(
      c.input, c.weights,
      {.strides = c.strides, .dilations = c.dilations, .padding = c.padding, .layout = c.layout});
  const int64_t pixels = std::max<int64_t>(output[0], 1) * output[1] * output[2];
  if (pixels == 0 || pixels > sizes.left() || c.input.elements() > kMostProducts) {
    return std::nullopt;
  }
  return c;
}

Case choose_matmul(Choices& choices, Form form) {
  Case c{.form = form, .transpose_input = choices.flag(), .transpose_weights = choices.flag()};
  Sizes sizes(choices);
  const int64_t rows = sizes.next();
  const int64_t depth = std::min<int64_t>(sizes.next(), 30'000);
  const int64_t columns = sizes.next();
  std::vector<int64_t> input{c.transpose_input ? depth : rows, c.transpose_input ? rows : depth};
  std::vector<int64_t> weights{c.transpose_weights ? columns : depth,
                               c.transpose_weights ? depth : columns};
  for (int axes = choices.byte() % 4; axes > 0; --axes) {
    const int64_t size = sizes.next();
    input.insert(input.begin(), choices.flag() ? 1 : size);
    if (form == Form::kOneCallMatMul) weights.insert(weights.begin(), choices.flag() ? 1 : size);
  }
  c.input = Shape(input);
  c.weights = Shape(weights);
  if (form == Form::kOneCallMatMul) c.weight_type = choices.pick({kInt8, kUInt8});
  for (int64_t* gap : {&c.input_gap, &c.weight_gap, &c.output_gap, &c.residual_gap}) {
    if (choices.flag()) *gap = choices.size(0, 70);
  }
  return c;
}

void vary_values(Choices& choices, Tester& tester) {
  const auto factor = [&] { return std::ldexp(1.F, choices.byte() % 61 - 30); };
  if (choices.flag()) tester.input.view.quantization.scale *= factor();
  if (choices.flag()) tester.output_quantization.scale *= factor();
  if (choices.flag() && tester.residual) tester.residual->view.quantization.scale *= factor();
  for (const GuardedTensor* tensor : {&tester.input, &tester.weights}) {
    const int code = choices.byte();
    const double value = code - (tensor->view.type == kInt8 ? 128 : 0);
    if (code % 255 == 0 && choices.flag()) tensor->fill(tester.random, value, value);
  }
  tester.update();
}

}  // namespace

void check_product(Choices& choices, const Context& context) {
  const Form form = choices.pick({Form::kConvolution, Form::kMatMul, Form::kOneCallMatMul});
  std::optional<Case> c =
      form == Form::kConvolution ? choose_convolution(choices) : choose_matmul(choices, form);
  if (!c) return;
  choose_fusions(choices, *c);
  Tester tester(*c, choices.byte());
  if (choices.flag()) vary_values(choices, tester);
  const testing::AssertionResult result = tester.check(context);
  require(result || std::strstr(result.message(), "route allows only oneDNN") != nullptr,
          result.message());
}

}  // namespace qfuse::test
