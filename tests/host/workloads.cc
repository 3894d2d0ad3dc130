#include "tests/host/workloads.h"

#include <array>
#include <cstring>
#include <memory>

#include "qfuse/attention.h"
#include "qfuse/tf.h"
#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

using enum DataType;
using Call = Workload::Call;

template <typename Function>
Call as_call(const Function& function) {
  Workload::is_allocating = true;
  Call call = function;
  Workload::is_allocating = false;
  return call;
}

enum class Entry : std::uint8_t { kRun, kPlan };

template <typename Op>
Call call_of(const Op& op, const Tester& tester, Entry entry) {
  const auto bind = [&](const auto& runner) -> Call {
    return as_call([runner, input = ConstTensorView(tester.input.view)](const TensorView& output) {
      runner.run(input, output);
    });
  };
  if (entry == Entry::kRun) return bind(op);
  return bind(op.plan(tester.input.view.spec(), {tester.spec.output_type, tester.output_shape}));
}

Workload product(const char* name, const Case& of_case, Entry entry = Entry::kRun) {
  const auto tester = std::make_shared<const Tester>(of_case, 1);
  const auto prepare = [tester, entry](const Context& context) -> Call {
    const Tester& t = *tester;
    if (t.spec.form == Form::kConvolution) {
      return call_of(Convolution(context, t.weights.view, t.convolution_options()), t, entry);
    }
    if (t.spec.form == Form::kMatMul) {
      return call_of(MatMul(context, t.weights.view, t.matmul_options()), t, entry);
    }
    return as_call([&t, context](const TensorView& output) {
      matmul(context, t.input.view, t.weights.view, output, t.matmul_options());
    });
  };
  const auto check = [tester, name](const Call& call) {
    return tester->check([&](const TensorView& output, const RunOptions&) { call(output); })
           << " in " << name;
  };
  return {name,
          {nullptr, of_case.output_type, tester->output_shape, tester->output_quantization},
          prepare,
          check};
}

Workload repeatable(const char* name, const TensorView& output,
                    const std::function<Call(const Context&)>& prepare) {
  Workload workload{name, output, prepare, {}};
  const GuardedTensor expected = workload.make_output();
  prepare(Context({.threading = Threading::kCallingThread, .route = Route::kHighway}))(
      expected.view);
  workload.check = [workload, expected](const Call& call) {
    const GuardedTensor actual = workload.make_output();
    call(actual.view);
    const std::size_t bytes = actual.size() * size_of(actual.view.type);
    return testing::AssertionResult(std::memcmp(actual.view.data, expected.view.data, bytes) == 0)
           << workload.name;
  };
  return workload;
}

template <typename Run>
Workload stateless(const char* name, const TensorView& output, const Run& run) {
  return repeatable(name, output, [run](const Context& context) -> Call {
    return as_call([run, context](const TensorView& to) { run(context, to); });
  });
}

// Repeats a stretch of random values, since filling it all is slow under a sanitizer.
GuardedTensor filled(DataType type, const Shape& shape, double low, double high, float scale = 1) {
  Random random(size_of(type));
  const GuardedTensor stretch(type, {4099});
  stretch.fill(random, low, high);
  GuardedTensor tensor(type, shape);
  const std::size_t bytes = tensor.size() * size_of(type);
  const std::size_t step = stretch.size() * size_of(type);
  for (std::size_t at = 0; at < bytes; at += step) {
    std::memcpy(static_cast<char*>(tensor.view.data) + at, stretch.view.data,
                std::min(step, bytes - at));
  }
  tensor.view.quantization.scale = scale;
  return tensor;
}

void store(Range range, const TensorView& output) {
  std::memcpy(output.data, &range, sizeof range);
}

void add_general_ops(std::vector<Workload>& all) {
  const Shape large{1, 96, 96, 128};
  const Shape small{1, 48, 48, 128};
  const GuardedTensor bytes = filled(kUInt8, large, 0, 255, 0.3F);
  const GuardedTensor few = filled(kUInt8, small, 0, 255, 0.3F);
  const GuardedTensor sums = filled(kInt32, small, -1e9, 1e9, 1e-7F);
  // Denormals, which a host's flush-to-zero would change.
  const GuardedTensor floats = filled(kFloat32, small, -1e-38, 1e-38);
  const Quantization codes{0.7F, 100};
  using C = const Context&;
  using V = const TensorView&;
  all.insert(all.end(),
             {stateless("clip", {nullptr, kInt32, small},
                        [=](C c, V to) { clip(c, sums.view, to, {.min = -5, .max = 1 << 28}); }),
              stateless("quantize", {nullptr, kInt8, small, {1e-40F}},
                        [=](C c, V to) { quantize(c, floats.view, to); }),
              stateless("quantize_dynamic", {nullptr, kUInt8, small},
                        [=](C c, V to) { (void)quantize_dynamic(c, floats.view, to); }),
              stateless("dequantize", {nullptr, kFloat32, small},
                        [=](C c, V to) { dequantize(c, sums.view, to); }),
              stateless("requantize", {nullptr, kUInt8, small, codes},
                        [=](C c, V to) { requantize(c, sums.view, to); }),
              stateless("add", {nullptr, kUInt8, small, codes},
                        [=](C c, V to) { add(c, few.view, few.view, to); }),
              stateless("concat", {nullptr, kUInt8, {1, 96, 96, 256}, bytes.view.quantization},
                        [=](C c, V to) {
                          concat(c, std::array<ConstTensorView, 2>{bytes.view, bytes.view}, 3, to);
                        }),
              stateless("max_pool", {nullptr, kUInt8, {1, 46, 46, 128}},
                        [=](C c, V to) { max_pool(c, few.view, to, {.window = {3, 3}}); }),
              stateless("average_pool", {nullptr, kUInt8, {1, 46, 46, 128}, few.view.quantization},
                        [=](C c, V to) { average_pool(c, few.view, to, {.window = {3, 3}}); })});
}

void add_attention(std::vector<Workload>& all) {
  const GuardedTensor tokens = filled(kFloat32, {1, 2, 600, 32}, -2, 2);
  const auto heads = [](const TensorView& view) {
    return HeadsView{view.data, view.type, {1, 2, view.shape[2], 32}};
  };
  const auto attend = [=](const Context& context, const TensorView& to) {
    const HeadsView cache = heads(tokens.view);
    HeadsView queries = cache;
    queries.shape[2] = to.shape[2];
    attention(context, queries, cache, cache, heads(to));
  };
  const auto append = [=](const Context& context, const TensorView& to) {
    append_to_cache(context, heads(tokens.view), heads(to), std::array<std::int64_t, 1>{0});
  };
  all.insert(all.end(),
             {stateless("attention in tiles", {nullptr, kFloat32, {1, 2, 40, 32}}, attend),
              stateless("attention in streams", {nullptr, kFloat32, {1, 2, 9, 32}}, attend),
              stateless("append_to_cache", {nullptr, kFloat16, tokens.view.shape}, append)});
}

// The ranges make every step a power of two, so that all routes round alike.
void add_tensorflow_ops(std::vector<Workload>& all) {
  const GuardedTensor image = filled(kUInt8, {1, 40, 40, 64}, 0, 255);
  const GuardedTensor filter = filled(kInt8, {3, 3, 64, 1}, -128, 127);
  const GuardedTensor a = filled(kUInt8, {200, 64}, 0, 255);
  const GuardedTensor b = filled(kInt8, {64, 64}, -128, 127);
  const GuardedTensor bias = filled(kInt32, {64}, -999, 999);
  const GuardedTensor zeros = filled(kInt32, {64}, 0, 0);
  const GuardedTensor sums = filled(kInt32, {1, 96, 96, 64}, -1e9, 1e9);
  const GuardedTensor mins = filled(kFloat32, {64}, -3, -1);
  const GuardedTensor maxes = filled(kFloat32, {64}, 1, 3);
  const tf::ConvAttributes attributes;
  const auto depthwise = [=](const Context& context) -> Call {
    const tf::PreparedConv op(context, tf::ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize,
                              {filter.view, bias.view, -127.F, 127.F}, attributes);
    return as_call(
        [=](const TensorView& to) { op.run({image.view, 0.F, 255.F, 0.F, 65280.F}, {to}); });
  };
  const auto dense = [=](const Context& context) -> Call {
    const tf::PreparedMatMul op(context, tf::MatMulOp::kWithBiasAndDequantize,
                                {b.view, bias.view, -127.F, 127.F});
    return as_call([=](const TensorView& to) { op.run({a.view, 0.F, 255.F}, to); });
  };
  using C = const Context&;
  using V = const TensorView&;
  all.insert(
      all.end(),
      {repeatable("tf depthwise", {nullptr, kUInt8, {1, 38, 38, 64}}, depthwise),
       repeatable("tf matmul", {nullptr, kFloat32, {200, 64}}, dense),
       stateless("tf range", {nullptr, kFloat32, {2}},
                 [=](C c, V to) {
                   store(
                       tf::requantization_range_per_channel(c, sums.view, mins.view, maxes.view, 6),
                       to);
                 }),
       stateless("tf relu_x", {nullptr, kUInt8, image.view.shape},
                 [=](C c, V to) { tf::quantized_relu_x(c, image.view, 1.3F, -1.F, 3.F, to); }),
       stateless("tf clip", {nullptr, kInt32, sums.view.shape}, [=](C c, V to) {
         tf::uniform_quantized_clip_by_value(c, sums.view, zeros.view, bias.view,
                                             {maxes.view, zeros.view, 3}, to);
       })});
}

}  // namespace

GuardedTensor Workload::make_output() const {
  GuardedTensor tensor(output.type, output.shape);
  tensor.view.quantization = output.quantization;
  return tensor;
}

testing::AssertionResult Workload::is_right_on(const Context& context) const {
  return check(prepare(context));
}

const std::vector<Workload>& products() {
  static const std::vector<Workload> all = {
      product("convolution", {.input = {1, 14, 14, 32},
                              .weights = {3, 3, 32, 48},
                              .input_type = kInt8,
                              .padding = Padding::same()}),
      product("depthwise plan",
              {.input = {1, 34, 34, 64},
               .weights = {3, 3, 1, 64},
               .activation = Activation::relu6(),
               .groups = 64},
              Entry::kPlan),
      product("matmul", {.form = Form::kMatMul,
                         .input = {128, 160},
                         .weights = {160, 128},
                         .output_type = kFloat32,
                         .activation = Activation::gelu(),
                         .seven_bit_weights = true}),
      product("one-call matmul", {.form = Form::kOneCallMatMul,
                                  .input = {2, 128, 96},
                                  .weights = {2, 128, 96},
                                  .output_type = kInt32,
                                  .weight_type = kUInt8,
                                  .transpose_input = true})};
  return all;
}

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all = [] {
    std::vector<Workload> list = products();
    add_general_ops(list);
    add_attention(list);
    add_tensorflow_ops(list);
    return list;
  }();
  return all;
}

void expect_all_right(const Context& context, const std::vector<Workload>& all) {
  for (const Workload& workload : all) EXPECT_TRUE(workload.is_right_on(context));
}

}  // namespace qfuse::test
