#include "tests/product/tester.h"

#include <algorithm>
#include <cmath>

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

void choose_fusions(Random& random, Case& c) {
  c.input_type = random.pick({kUInt8, kUInt8, kInt8});
  c.output_type = random.pick({kUInt8, kUInt8, kInt8, kInt32, kFloat32});
  c.bias = random.pick<std::optional<DataType>>({std::nullopt, kFloat32, kInt32});
  if (random.one_in(3)) c.residual = random.pick({kUInt8, kInt8, kFloat32});
  c.activation = random.pick({Activation::none(), Activation::relu(), Activation::relu6(),
                              Activation::clip(-1.25F, 0.75F), Activation::gelu(),
                              Activation::hard_swish(), Activation::sigmoid(), Activation::tanh()});
  c.symmetric = random.one_in(4);
  c.seven_bit_weights = random.one_in(3);
  c.weight_reach = random.pick({64, 64, 42, 18, 9});
  c.per_channel_weights = !random.one_in(3);
  c.per_channel_output = random.one_in(8);
  c.residual_in_place = c.residual == c.output_type && random.one_in(2);
}

Case random_window(Random& random, int64_t channels, int64_t groups, int64_t group_outputs,
                   int64_t largest_side) {
  Case c;
  choose_fusions(random, c);
  const int64_t height = random.pick<int64_t>({1, 1, 2, 3, 3, 3, 5, 7});
  const int64_t width = random.one_in(3) ? random.integer(1, 7) : height;
  const auto sometimes = [&](int one_in) {
    return random.one_in(one_in) ? Size2D{random.integer(1, 3), random.integer(1, 4)} : Size2D{};
  };
  c.strides = random.one_in(4) ? Size2D{2, 2} : sometimes(4);
  c.dilations = sometimes(4);
  if (random.one_in(2)) {
    c.padding = Padding::same();
  } else if (!random.one_in(3)) {
    // At times wider than the window, and than the image.
    const int64_t most = random.one_in(4) ? 11 : 2;
    c.padding = {random.integer(0, most), random.integer(0, most), random.integer(0, most),
                 random.integer(0, most)};
  }
  const auto side = [&](int64_t span, int64_t border) {
    return std::max(random.integer(1, largest_side), c.padding.keep_size ? 1 : span - border);
  };
  c.input = {random.pick<int64_t>({1, 1, 2, 3}),
             side((height - 1) * c.dilations.height + 1, c.padding.top + c.padding.bottom),
             side((width - 1) * c.dilations.width + 1, c.padding.left + c.padding.right),
             channels * groups};
  c.groups = groups;
  c.layout = random.pick({FilterLayout::kHWIO, FilterLayout::kOIHW, FilterLayout::kOHWI});
  const int64_t outputs = groups * group_outputs;
  c.weights = c.layout == FilterLayout::kHWIO   ? Shape{height, width, channels, outputs}
              : c.layout == FilterLayout::kOIHW ? Shape{outputs, channels, height, width}
                                                : Shape{outputs, height, width, channels};
  return c;
}

Shape matmul_shape(const Case& c) {
  Shape shape = c.input.rank() >= c.weights.rank() ? c.input : c.weights;
  for (int back = 3; back <= std::min(c.input.rank(), c.weights.rank()); ++back) {
    shape[shape.rank() - back] =
        std::max(c.input[c.input.rank() - back], c.weights[c.weights.rank() - back]);
  }
  shape[shape.rank() - 2] = c.input[c.input.rank() - (c.transpose_input ? 1 : 2)];
  shape[shape.rank() - 1] = c.weights[c.weights.rank() - (c.transpose_weights ? 2 : 1)];
  return shape;
}

testing::AssertionResult with_last_kernel(const Context& context, testing::AssertionResult result) {
  if (!result && context.cache_stats().entries > 0) {
    const CacheEntryInfo last = context.cache_entries().front();
    result << "\n  " << last.key << "\n  " << last.implementation;
  }
  return result;
}

}  // namespace

Case random_convolution(Random& random) {
  if (random.one_in(10)) {
    return random_window(random, random.integer(20, 70), 1, random.integer(50, 100), 13);
  }
  if (random.one_in(10))
    return random_window(random, random.integer(2, 8), 1, random.integer(1, 33), 40);
  const int64_t groups = random.pick<int64_t>({1, 1, 1, 2, 3, 7});
  return random_window(random, random.pick<int64_t>({2, 3, 4, 5, 8, 16, 17}), groups,
                       random.pick<int64_t>({1, 2, 4, 7, 8, 16, 19, 32}), 10);
}

Case random_depthwise(Random& random) {
  const int64_t multiplier = random.pick<int64_t>({1, 1, 1, 2, 3, 4, 8, 19});
  if (random.one_in(12))
    return random_window(random, 1, random.integer(1, 24) / multiplier + 1, multiplier, 90);
  if (random.one_in(12)) return random_window(random, 1, random.integer(130, 300), 1, 20);
  return random_window(random, 1, random.integer(1, 40) / multiplier + 1, multiplier, 12);
}

Case random_3x3(Random& random) {
  Case c;
  choose_fusions(random, c);
  const bool deep = random.one_in(6);
  const int64_t channels = deep ? random.integer(60, 140) : random.integer(2, 35);
  c.groups = deep ? 1 : random.pick<int64_t>({1, 1, 1, 2, 3});
  c.weights = {3, 3, channels, c.groups * random.pick<int64_t>({random.integer(1, 50), 16, 32})};
  c.padding = Padding::same();
  if (random.one_in(2)) {
    c.padding = {random.integer(0, 7), random.integer(0, 2), random.integer(0, 7),
                 random.integer(0, 2)};
  }
  const int64_t least = c.padding.keep_size ? 1 : 3;
  const int64_t most = !deep && random.one_in(6) ? 27 : 9;
  c.input = {random.integer(1, 2), random.integer(least, most), random.integer(least, most),
             c.groups * channels};
  return c;
}

Case random_narrow(Random& random) {
  const int64_t groups = random.pick<int64_t>({1, 1, 1, 3, 8, 13});
  const int64_t channels = random.pick<int64_t>({1, 1, 2, 3, 4, 8, groups == 1 ? 37 : 2});
  Case c = random_window(random, channels, groups, random.integer(1, 5), groups == 1 ? 45 : 12);
  if (!random.one_in(3)) return c;
  c.layout = FilterLayout::kHWIO;
  c.weights = {random.integer(2, 33), 1, channels, groups * random.pick<int64_t>({1, 2, 20})};
  c.input = {c.input[0], random.integer(1, 150), random.pick<int64_t>({1, 1, 2, 5}), c.input[3]};
  c.strides = {random.pick<int64_t>({1, 1, 7}), 1};
  c.padding = Padding::same();
  return c;
}

Case random_decoding(Random& random) {
  Case c{.form = Form::kOneCallMatMul};
  choose_fusions(random, c);
  const int64_t heads = random.integer(1, 3);
  const int64_t depth = random.pick<int64_t>({64, random.integer(1, 40), random.integer(200, 400)});
  const int64_t columns =
      random.pick<int64_t>({64, random.integer(1, 40), random.integer(60, 300)});
  c.input = {heads, random.pick<int64_t>({1, 1, 2, 5}), depth};
  c.transpose_weights = random.one_in(2);
  c.weights = c.transpose_weights ? Shape{heads, columns, depth} : Shape{heads, depth, columns};
  c.weight_type = random.pick({kInt8, kUInt8});
  if (random.one_in(3)) c.weight_gap = random.integer(1, 20);
  return c;
}

Case random_matmul(Random& random) {
  Case c{.form = random.one_in(3) ? Form::kOneCallMatMul : Form::kMatMul};
  choose_fusions(random, c);
  const bool large = random.one_in(5);
  const int64_t depth =
      random.one_in(8) ? random.integer(500, 1100) : random.integer(1, large ? 200 : 70);
  const int64_t rows = random.integer(1, large && depth < 500 ? 280 : random.pick({1, 9, 30}));
  const int64_t columns = random.integer(1, large ? 200 : 70);
  c.transpose_input = random.one_in(4);
  c.transpose_weights = random.one_in(3);
  std::vector<int64_t> input;
  std::vector<int64_t> weights;
  if (!large && random.one_in(2)) {
    input = random.pick<std::vector<int64_t>>({{}, {3}, {2, 3}, {2, 1}});
    if (c.form == Form::kOneCallMatMul) {
      weights = random.pick<std::vector<int64_t>>({{}, {1}, {3}, {2, 3}, {2, 1}});
    }
  }
  input.insert(input.end(), {c.transpose_input ? depth : rows, c.transpose_input ? rows : depth});
  weights.insert(weights.end(),
                 {c.transpose_weights ? columns : depth, c.transpose_weights ? depth : columns});
  c.input = Shape(input);
  c.weights = Shape(weights);
  if (c.form == Form::kOneCallMatMul) c.weight_type = random.pick({kInt8, kUInt8});
  for (int64_t* gap : {&c.input_gap, &c.weight_gap, &c.output_gap, &c.residual_gap}) {
    if (random.one_in(5)) *gap = random.integer(1, 20);
  }
  return c;
}

Tester::Tester(const Case& of_case, std::uint64_t seed, Seeding seeding)
    : spec(of_case),
      random(seed, seeding),
      input(kUInt8, {}),
      weights(kInt8, {}),
      output_shape(spec.form == Form::kConvolution
                       ? convolution_shape(spec.input, spec.weights, convolution_options())
                       : matmul_shape(spec)),
      seed_(seed) {
  const int64_t channels = output_shape[output_shape.rank() - 1];
  input = make(spec.input_type, spec.input, spec.input_gap);
  input.fill(random);
  if (const int64_t reach = spec.input_reach; reach != 0) {
    const int64_t lowest = spec.input_type == kInt8 ? -128 : 0;
    const int64_t centre = lowest + random.integer(0, 255);
    for (int64_t i = 0; i < input.size(); ++i) {
      if (random.one_in(100)) continue;
      const int64_t code = centre + random.integer(-reach, reach);
      input.set(i, static_cast<double>(std::clamp(code, lowest, lowest + 255)));
    }
  }
  choose_quantization(input, 0.02);
  if (spec.symmetric) input.view.quantization.zero_point = 0;

  // Scales that put typical results near 1, where activations bend and outputs do not saturate.
  const int rank = spec.weights.rank();
  const int64_t depth = spec.form == Form::kConvolution
                            ? spec.weights.elements() / channels
                            : spec.weights[rank - (spec.transpose_weights ? 1 : 2)];
  const double weight_scale = 0.01 / std::sqrt(static_cast<double>(depth));
  weights = make(spec.weight_type, spec.weights, spec.weight_gap);
  spec.seven_bit_weights&& spec.weight_type == kInt8
      ? weights.fill(random, -spec.weight_reach, spec.weight_reach)
      : weights.fill(random);
  for (int64_t i = 0; i < weights.size() && spec.bell_shaped_weights; ++i) {
    weights.set(i, static_cast<double>(random.integer(-37, 37) + random.integer(-37, 37) +
                                       random.integer(-37, 37)));
  }
  choose_quantization(weights, weight_scale);
  const int middle = spec.weight_type == kUInt8 ? 128 : 0;
  if (spec.form != Form::kOneCallMatMul && spec.weight_zero_points == WeightZeroPoints::kNone) {
    weights.view.quantization.zero_point = middle;
  }
  for (int64_t c = 0; c < channels && spec.weight_zero_points == WeightZeroPoints::kPerChannel;
       ++c) {
    const int64_t point = spec.seven_bit_weights
                              ? random.integer(-60, 60)
                              : random.pick<int64_t>({-128, 127, random.integer(-128, 127)});
    weight_zero_points_.push_back(static_cast<int>(point) + middle);
  }
  weights.view.quantization.zero_points = weight_zero_points_;
  for (int64_t c = 0; c < channels && spec.per_channel_weights; ++c) {
    weight_scales_.push_back(static_cast<float>(weight_scale * random.real(0.5, 2)));
  }
  weights.view.quantization.scales = weight_scales_;

  if (spec.bias) {
    bias = make(*spec.bias, {channels}, 0);
    const double size = *spec.bias == kInt32 ? std::round(50 / weight_scale) : 1;
    bias->fill(random, -size, size);
  }
  if (spec.residual) {
    residual = make(*spec.residual, output_shape, spec.residual_gap);
    is_float(*spec.residual) ? residual->fill(random, -2, 2) : residual->fill(random);
    choose_quantization(*residual, 0.01);
  }

  const auto output_zero_point = [&] {
    if (spec.symmetric) return 0;
    return static_cast<int>(random.integer(0, 200)) - (spec.output_type == kUInt8 ? 0 : 128);
  };
  for (int64_t c = 0; c < channels && spec.per_channel_output; ++c) {
    output_scales_.push_back(static_cast<float>(random.real(0.02, 0.06)));
    output_zero_points_.push_back(output_zero_point());
  }
  output_quantization = {static_cast<float>(random.real(0.02, 0.06)), output_zero_point(),
                         output_scales_, output_zero_points_};
  update();
}

GuardedTensor Tester::make(DataType type, const Shape& shape, int64_t gap) const {
  return {type, shape, gap == 0 ? 0 : shape[shape.rank() - 1] + gap,
          seed_ % 4 == 3 ? GuardedTensor::Edge::kStart : GuardedTensor::Edge::kEnd};
}

void Tester::choose_quantization(GuardedTensor& tensor, double scale) {
  const int64_t code = random.pick<int64_t>({0, 255, 128, random.integer(0, 255)});
  tensor.view.quantization = {static_cast<float>(scale * random.real(0.5, 2)),
                              static_cast<int>(code) - (tensor.view.type == kInt8 ? 128 : 0)};
}

ConvolutionOptions Tester::convolution_options() const {
  return {bias ? std::optional<ConstTensorView>(bias->view) : std::nullopt,
          spec.activation,
          spec.strides,
          spec.dilations,
          spec.padding,
          spec.groups,
          spec.layout,
          spec.symmetric};
}

MatMulOptions Tester::matmul_options() const {
  return {convolution_options().bias, spec.activation, spec.transpose_input, spec.transpose_weights,
          spec.symmetric};
}

void Tester::update() {
  const std::vector<ExactSum> sums =
      spec.form == Form::kConvolution ? convolution_sums(input, weights, convolution_options())
                                      : matmul_sums(input, weights, output_shape, matmul_options());
  allowed_ = finish_sums(sums, {input.view.quantization.scale, weights.view.quantization, bias,
                                residual, spec.activation, spec.output_type, output_quantization,
                                output_shape[output_shape.rank() - 1]});
}

testing::AssertionResult Tester::check(
    const std::function<void(const TensorView&, const RunOptions&)>& run) const {
  GuardedTensor output = make(spec.output_type, output_shape, spec.output_gap);
  RunOptions options;
  if (residual) options.residual = residual->view;
  if (residual && options.residual && spec.residual_in_place) {
    for (int64_t i = 0; i < output.size(); ++i) output.set(i, residual->at(i));
    options.residual->data = output.view.data;
    options.residual->row_stride = output.view.row_stride;
  }
  output.view.quantization = output_quantization;
  const auto failure = [&] {
    return testing::AssertionFailure()
           << "seed " << seed_ << " (QFUSE_TEST_SEED=" << base_seed() << "), "
           << to_string(spec.input) << " by " << to_string(spec.weights) << ": ";
  };
  try {
    run(output.view, options);
  } catch (const Error& error) {
    return failure() << error.what();
  }
  for (int64_t i = 0; i < std::ssize(allowed_); ++i) {
    if (const double value = output.at(i);
        !(value >= allowed_[i].low && value <= allowed_[i].high)) {
      return failure() << "element " << i << " is " << value << ", expected " << allowed_[i].low
                       << " to " << allowed_[i].high;
    }
  }
  if (!output.gaps_untouched()) return failure() << "wrote between the rows";
  return testing::AssertionSuccess();
}

void Tester::run(const Context& context, const TensorView& output,
                 const RunOptions& options) const {
  if (spec.form == Form::kConvolution) {
    convolution(context, input.view, weights.view, output, convolution_options(), options);
  } else if (spec.form == Form::kMatMul) {
    MatMul(context, weights.view, matmul_options()).run(input.view, output, options);
  } else {
    matmul(context, input.view, weights.view, output, matmul_options(), options);
  }
}

testing::AssertionResult Tester::check(const Context& context) const {
  return with_last_kernel(context, check([&](const TensorView& output, const RunOptions& options) {
                            run(context, output, options);
                          }));
}

TensorSpec Tester::output_spec() const {
  const int64_t row = output_shape[output_shape.rank() - 1];
  return {spec.output_type, output_shape, spec.output_gap == 0 ? 0 : row + spec.output_gap};
}

PlanOptions Tester::plan_options() const {
  PlanOptions options{.per_channel_output = spec.per_channel_output};
  if (residual) options.residual = spec.residual_in_place ? output_spec() : residual->view.spec();
  return options;
}

Plan Tester::plan(const Context& context) const {
  if (spec.form == Form::kConvolution) {
    return Convolution(context, weights.view, convolution_options())
        .plan(input.view.spec(), output_spec(), plan_options());
  }
  return MatMul(context, weights.view, matmul_options())
      .plan(input.view.spec(), output_spec(), plan_options());
}

testing::AssertionResult Tester::check_in_own_workspace(const Context& context) const {
  const auto run_in_workspace = [&](const TensorView& output, RunOptions options) {
    const std::optional<Plan> planned =
        spec.form == Form::kOneCallMatMul ? std::nullopt : std::optional(plan(context));
    const std::size_t bytes =
        planned ? planned->workspace_bytes()
                : matmul_workspace_bytes(context, input.view.spec(), weights.view.spec(),
                                         output_spec(), matmul_options(), plan_options());
    const GuardedTensor memory(kUInt8, {static_cast<int64_t>(bytes)});
    options.workspace = {static_cast<std::byte*>(memory.view.data), bytes};
    planned ? planned->run(input.view, output, options) : run(context, output, options);
  };
  return with_last_kernel(context, check(run_in_workspace));
}

void for_random_cases(Case (*generate)(Random&), int count,
                      const std::function<void(const Tester&)>& visit) {
  for (int seed = 0; seed < count; ++seed) {
    if (!is_selected(seed)) continue;
    Random random(seed);
    visit(Tester(generate(random), seed));
  }
}

void check_random_cases(Case (*generate)(Random&), int count,
                        const std::vector<Context>& contexts) {
  for_random_cases(generate, count, [&](const Tester& tester) {
    for (const Context& context : contexts) EXPECT_TRUE(tester.check_in_own_workspace(context));
  });
}

}  // namespace qfuse::test
