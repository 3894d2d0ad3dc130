// Transposed convolution against its definition: each input pixel adds to the output.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "qfuse/qfuse.h"
#include "tests/product/reference.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

struct TransposedCase {
  Shape input{};
  Size2D window{};
  int64_t group_outputs = 1;
  TransposedConvolutionOptions options{};
  /// The weights lie within so many codes of their zero point.
  int reach = 255;
};

class TransposedTester {
 public:
  TransposedTester(const TransposedCase& of_case, Random& random)
      : case_(of_case),
        outputs_(case_.group_outputs * case_.options.groups),
        input_(random.pick({kUInt8, kInt8}), case_.input),
        weights_(random.pick({kUInt8, kInt8}), filter_shape()),
        output_type_(random.pick({kUInt8, kInt8, kInt32, kFloat32})) {
    input_.fill(random);
    const auto any_code = [&](DataType type) {
      return static_cast<std::int32_t>(random.integer(0, 255) - (type == kInt8 ? 128 : 0));
    };
    input_.view.quantization = {.scale = 0.02F, .zero_point = any_code(input_.view.type)};
    const int middle = weights_.view.type == kUInt8 ? 128 : 0;
    const bool lopsided = case_.reach == 255 && random.one_in(3);
    weights_.fill(random, middle - std::min(case_.reach, 128), middle + std::min(case_.reach, 127));
    for (int64_t i = 0; i < case_.group_outputs; ++i) {
      scales_.push_back(static_cast<float>(random.real(0.5, 2) / 3000));
      zero_points_.push_back(lopsided ? any_code(weights_.view.type) : middle);
    }
    weights_.view.quantization = {.scales = scales_, .zero_points = zero_points_};
    if (output_type_ == kUInt8 || output_type_ == kInt8)
      quantization_ = {.scale = 0.03F, .zero_point = any_code(output_type_)};
    if (!random.one_in(3)) {
      bias_.emplace(random.pick({kFloat32, kInt32}), Shape{outputs_}).fill(random, -3, 3);
      case_.options.bias = bias_->view;
    }
    if (output_type_ != kInt32 && random.one_in(3)) {
      residual_.emplace(random.pick({kUInt8, kFloat32}), output_shape()).fill(random, 0, 100);
      residual_->view.quantization = {.scale = 0.01F, .zero_point = 7};
    }
    std::vector<float> all_scales(outputs_);
    for (int64_t i = 0; i < outputs_; ++i) all_scales[i] = scales_[i % case_.group_outputs];
    allowed_ = finish_sums(sums(), {0.02F,
                                    {.scales = all_scales},
                                    bias_,
                                    residual_,
                                    case_.options.activation,
                                    output_type_,
                                    quantization_,
                                    outputs_});
  }

  void expect_right(const Context& context) const { expect_right(op(context)); }
  [[nodiscard]] TransposedConvolution op(const Context& context) const {
    return {context, weights_.view, case_.options};
  }

  void expect_right(const TransposedConvolution& layer) const {
    ASSERT_EQ(layer.output_shape(case_.input), output_shape());
    GuardedTensor output(output_type_, output_shape());
    output.view.quantization = quantization_;
    RunOptions options;
    if (residual_) options.residual = residual_->view;
    if (residual_ && residual_->view.type == output_type_ && output.size() > 0) {
      options.residual->data = std::memcpy(output.view.data, residual_->view.data,
                                           output.size() * size_of(output_type_));
    }
    layer.run(input_.view, output.view, options);
    for (int64_t i = 0; i < output.size(); ++i) {
      ASSERT_TRUE(output.at(i) >= allowed_[i].low && output.at(i) <= allowed_[i].high)
          << "element " << i << " of " << to_string(output_shape()) << " is " << output.at(i)
          << ", expected " << allowed_[i].low;
    }
  }

 private:
  [[nodiscard]] Shape filter_shape() const {
    const auto [height, width] = case_.window;
    const int64_t inputs = case_.input[3];
    const FilterLayout layout = case_.options.layout;
    return layout == FilterLayout::kHWIO   ? Shape{height, width, case_.group_outputs, inputs}
           : layout == FilterLayout::kOIHW ? Shape{inputs, case_.group_outputs, height, width}
                                           : Shape{inputs, height, width, case_.group_outputs};
  }

  [[nodiscard]] int64_t weight(int64_t tap, int64_t input, int64_t output) const {
    const int64_t taps = case_.window.height * case_.window.width;
    const int64_t outputs = case_.group_outputs;
    const FilterLayout layout = case_.options.layout;
    const int64_t index = layout == FilterLayout::kHWIO
                              ? (tap * outputs + output) * case_.input[3] + input
                          : layout == FilterLayout::kOIHW ? (input * outputs + output) * taps + tap
                                                          : (input * taps + tap) * outputs + output;
    return static_cast<int64_t>(weights_.at(index)) - zero_points_[output];
  }

  [[nodiscard]] Size2D span() const {
    const Size2D dilations = case_.options.dilations;
    return {(case_.window.height - 1) * dilations.height + 1,
            (case_.window.width - 1) * dilations.width + 1};
  }

  [[nodiscard]] Shape output_shape() const {
    const Shape& in = case_.input;
    const TransposedConvolutionOptions& o = case_.options;
    if (o.padding.keep_size)
      return {in[0], in[1] * o.strides.height, in[2] * o.strides.width, outputs_};
    return {in[0],
            (in[1] - 1) * o.strides.height + span().height - o.padding.top - o.padding.bottom +
                o.output_padding.height,
            (in[2] - 1) * o.strides.width + span().width - o.padding.left - o.padding.right +
                o.output_padding.width,
            outputs_};
  }

  [[nodiscard]] std::vector<ExactSum> sums() const {
    const Shape& in = case_.input;
    const Shape out = output_shape();
    const TransposedConvolutionOptions& o = case_.options;
    const int64_t top = o.padding.keep_size
                            ? std::max<int64_t>(span().height - o.strides.height, 0) / 2
                            : o.padding.top;
    const int64_t left = o.padding.keep_size
                             ? std::max<int64_t>(span().width - o.strides.width, 0) / 2
                             : o.padding.left;
    std::vector<ExactSum> result(out.elements());
    for (int64_t i = 0; i < input_.size(); ++i) {
      const int64_t pixel = i / in[3];
      const int64_t value =
          static_cast<int64_t>(input_.at(i)) - input_.view.quantization.zero_point;
      const int64_t first = i % in[3] / (in[3] / o.groups) * case_.group_outputs;
      for (int64_t tap = 0; tap < case_.window.height * case_.window.width; ++tap) {
        const int64_t y = pixel / in[2] % in[1] * o.strides.height +
                          tap / case_.window.width * o.dilations.height - top;
        const int64_t x =
            pixel % in[2] * o.strides.width + tap % case_.window.width * o.dilations.width - left;
        if (y < 0 || y >= out[1] || x < 0 || x >= out[2]) continue;
        ExactSum* sum =
            &result[((pixel / in[2] / in[1] * out[1] + y) * out[2] + x) * outputs_ + first];
        for (int64_t output = 0; output < case_.group_outputs; ++output) {
          sum[output].value += value * weight(tap, i % in[3], output);
        }
      }
    }
    // A kernel may add the zero point's share apart, for the border's taps too.
    const Size2D taps{span().height / o.strides.height + 1, span().width / o.strides.width + 1};
    for (ExactSum& sum : result)
      sum.terms = 255. * 128 * static_cast<double>(taps.height * taps.width * in[3]);
    return result;
  }

  TransposedCase case_;
  int64_t outputs_;
  GuardedTensor input_;
  GuardedTensor weights_;
  DataType output_type_;
  Quantization quantization_;
  std::vector<float> scales_;
  std::vector<std::int32_t> zero_points_;
  std::optional<GuardedTensor> bias_;
  std::optional<GuardedTensor> residual_;
  std::vector<Interval> allowed_;
};

TransposedCase random_case(Random& random) {
  const auto size = [&](int64_t least, int64_t most) {
    return Size2D{random.integer(least, most), random.integer(least, most)};
  };
  TransposedCase c{.window = size(1, 5),
                   .group_outputs = random.pick<int64_t>({1, 2, 3, 8, 16, 21}),
                   .reach = random.pick({63, 255})};
  TransposedConvolutionOptions& o = c.options;
  o.strides = random.one_in(3) ? Size2D{2, 2} : size(1, 4);
  if (random.one_in(4)) o.dilations = size(1, 3);
  o.groups = random.pick<int64_t>({1, 1, 1, 2, 9});
  o.layout = random.pick({FilterLayout::kHWIO, FilterLayout::kOIHW, FilterLayout::kOHWI});
  o.activation = random.pick({Activation::none(), Activation::relu(), Activation::hard_swish()});
  c.input = {random.pick<int64_t>({0, 1, 1, 1, 1, 1, 2, 3}), random.integer(1, 7),
             random.integer(1, 9), o.groups * random.pick<int64_t>({1, 2, 3, 8, 19})};
  if (random.one_in(5)) {
    o.padding = Padding::same();
    return c;
  }
  const auto side = [&](int64_t pixels) { return random.integer(0, (pixels - 1) / 2); };
  const int64_t height = c.input[1] + c.window.height - 1;
  const int64_t width = c.input[2] + c.window.width - 1;
  o.padding = {side(height), side(height), side(width), side(width)};
  if (random.one_in(3)) o.output_padding = size(0, 4);
  return c;
}

TEST(TransposedConvolution, MatchesItsDefinitionOnEachRoute) {
  const std::array contexts{Context({.threads = 1}),
                            Context({.threads = 2, .route = Route::kOneDnn, .strict = true}),
                            Context({.threads = 2, .route = Route::kHighway})};
  for (int i = 0; i < 200 && !HasFailure(); ++i) {
    if (!is_selected(i)) continue;
    SCOPED_TRACE("case " + std::to_string(i) + ", QFUSE_TEST_SEED=" + std::to_string(base_seed()));
    Random random(i);
    const TransposedTester tester(random_case(random), random);
    for (const Context& context : contexts) tester.expect_right(context);
  }
}

TEST(TransposedConvolution, IsRightAcrossTiles) {
  Random random(1);
  const std::vector<TransposedCase> cases{
      {{1, 1, 2500, 8}, {1, 16}, 24, {.strides = {1, 8}, .padding = {0, 0, 4, 4}}},
      {{1, 61, 43, 4}, {4, 4}, 40, {.strides = {2, 2}, .padding = {1, 1, 1, 1}}, 63},
      {{37, 5, 5, 3}, {2, 2}, 90, {.strides = {2, 2}}, 63},
      {{2, 50, 60, 96}, {3, 3}, 1, {.strides = {2, 2}, .groups = 96}}};
  for (const TransposedCase& each : cases) {
    const TransposedTester tester(each, random);
    for (const Context& context : contexts_on_1_2_and_5_threads()) tester.expect_right(context);
    tester.expect_right(Context({.threads = 2, .route = Route::kOneDnn}));
  }
}

#if defined(__x86_64__)
TEST(TransposedConvolution, RunsOnOneDnnsDeconvolutionWhereThatIsExact) {
  Random random(2);
  const auto runs_on_it = [&](const TransposedCase& each) {
    std::string name;
    TransposedTester(each, random)
        .expect_right(Context({.route = Route::kOneDnn, .observer = [&](const Event& event) {
                                 name = event.implementation;
                               }}));
    return name.starts_with("deconvolution+epilogue via ");
  };
  EXPECT_TRUE(runs_on_it({{1, 6, 7, 32}, {4, 4}, 16, {.strides = {2, 2}}, 63}));
  EXPECT_TRUE(runs_on_it({{2, 3, 5, 6}, {2, 2}, 3, {.strides = {2, 2}}, 63}));
  EXPECT_TRUE(runs_on_it({{1, 1, 20, 18}, {1, 7}, 21, {.strides = {1, 3}}, 63}));
  EXPECT_EQ(runs_on_it({{1, 6, 7, 32}, {3, 3}, 16, {.strides = {2, 2}}, 128}),
            system_info().dot_products);
  // Sums like these pass 2^24.
  EXPECT_FALSE(runs_on_it({{1, 2, 2, 1200}, {4, 4}, 2, {.strides = {2, 2}}, 63}));
}
#endif

TEST(TransposedConvolution, TakesAScaleForEachGroupAndWarmsUp) {
  const Context context;
  const std::array<std::int8_t, 4> filter{1, 2, 3, 4};
  const std::array<float, 2> scales{1, 10};
  const TransposedConvolution op(context,
                                 view(filter.data(), {2, 1, 1, 2}, {.scales = scales, .axis = 0}),
                                 {.strides = {1, 2}, .groups = 2, .layout = FilterLayout::kOIHW});
  const std::array<std::uint8_t, 2> pixel{5, 7};
  std::array<float, 4> output{};
  op.warm_up({kUInt8, {1, 1, 1, 2}}, {kFloat32, {1, 1, 2, 2}});
  const CacheStats warm = context.cache_stats();
  op.run(view(pixel.data(), {1, 1, 1, 2}), view(output.data(), {1, 1, 2, 2}));
  EXPECT_EQ(output, (std::array<float, 4>{5, 210, 10, 280}));
  EXPECT_EQ(context.cache_stats().misses, warm.misses);
  EXPECT_EQ(context.cache_stats().packs, warm.packs);
  EXPECT_GE(op.weight_bytes(), filter.size());
}

TEST(TransposedConvolution, RefusesBadCallsAndWritesNothing) {
  const Context context;
  const GuardedTensor filter(kInt8, {3, 3, 2, 4});
  const auto make = [&](const TransposedConvolutionOptions& options) {
    return TransposedConvolution(context, filter.view, options);
  };
  EXPECT_TRUE(
      refused("groups", "is 3, expected a divisor of the 4 input", [&] { make({.groups = 3}); }));
  EXPECT_TRUE(refused("strides", "has the size 0", [&] { make({.strides = {0, 1}}); }));
  EXPECT_TRUE(
      refused("output_padding", "has the size -1", [&] { make({.output_padding = {-1, 0}}); }));
  EXPECT_TRUE(refused("output_padding", "keep_size",
                      [&] { make({.padding = Padding::same(), .output_padding = {1, 0}}); }));
  EXPECT_TRUE(refused("bias", "has 4 elements, expected 2",
                      [&] { make({.bias = GuardedTensor(kInt32, {4}).view}); }));
  EXPECT_TRUE(is_unsupported("weights", [&] { make({.strides = {1 << 20, 1 << 20}}); }));
  EXPECT_TRUE(is_unsupported("strides", [&] { make({.strides = {100, 100}, .groups = 2}); }));
  EXPECT_TRUE(refused("padding", "cuts off 4 pixels",
                      [&] { (void)make({.padding = {2, 2, 0, 0}}).output_shape({1, 2, 2, 4}); }));

  const GuardedTensor input(kUInt8, {1, 2, 2, 4});
  const GuardedTensor output(kUInt8, {1, 4, 4, 2});
  const auto refuses = [&](std::string_view argument, std::string_view words, const auto& spoil) {
    ConstTensorView from = input.view;
    TensorView to = output.view;
    spoil(from, to);
    return refused(argument, words, [&] { make({}).run(from, to); });
  };
  EXPECT_TRUE(
      refuses("input", "has 2 channels, expected 4", [](auto& from, auto&) { from.shape[3] = 2; }));
  EXPECT_TRUE(
      refuses("input", "300", [](auto& from, auto&) { from.quantization.zero_point = 300; }));
  EXPECT_TRUE(refuses("input", "null", [](auto& from, auto&) { from.data = nullptr; }));
  EXPECT_TRUE(refuses("output", "[1, 4, 4, 2]", [](auto&, auto& to) { to.shape[1] = 3; }));
  EXPECT_TRUE(refuses("output", "scale", [](auto&, auto& to) { to.quantization.scale = 0; }));
  EXPECT_TRUE(refuses("output", "input", [](auto& from, auto& to) { from.data = to.data; }));
  EXPECT_TRUE(output.untouched());
}

}  // namespace
}  // namespace qfuse::test
