#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstring>
#include <limits>
#include <string>

#include "qfuse/qfuse.h"
#include "qfuse/tf.h"
#include "tests/elementwise/cases.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

// What holds for a call of any op without weights. Each op is listed once with valid arguments,
// which the tests spoil one at a time.

namespace qfuse::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
constexpr std::array<float, 4> kOnes = {1, 1, 1, 1};
constexpr std::array<float, 4> kMinusOnes = {-1, -1, -1, -1};
constexpr std::array<std::int32_t, 4> kZeros = {};

// Every op's arguments. Each op uses some.
struct Arguments {
  Context context{{.route = Route::kHighway}};
  ConstTensorView input{};
  TensorView output{};
  std::array<tf::Floats, 4> floats{};
  ClipOptions clip{.min = 1};
  PoolOptions pool{};
  tf::PoolAttributes tf_pool{};
  tf::QuantizeAttributes quantize{};
  Activation activation{};
  std::int64_t axis = 0;
  ConstTensorView zero = view(kZeros.data(), {});

  [[nodiscard]] tf::UniformQuantization uniform(int index = 0) const {
    return {floats.at(index), zero, quantize.axis};
  }
};

struct Op {
  const char* name;
  DataType from;
  // Nothing for the ops that only return a range.
  std::optional<DataType> to;
  void (*call)(const Arguments&);
  // TensorFlow's float inputs, in the order of Arguments::floats, with valid values.
  std::vector<std::pair<const char*, tf::Floats>> floats{};
  const char* input = "input";
  const char* output = "output";
};

const std::vector<Op>& ops() {
  using A = const Arguments&;
  const tf::Floats mins = std::span<const float>(kMinusOnes);
  const tf::Floats maxes = std::span<const float>(kOnes);
  // clang-format off
  static const std::vector<Op> all = {
      {"clip", kS32, kS32, [](A a) { clip(a.context, a.input, a.output, a.clip); }},
      {"relu_x", kS8, kS8, [](A a) { relu_x(a.context, a.input, a.output, a.activation.high); }},
      {"value_range", kS32, {}, [](A a) { (void)value_range(a.context, a.input); }},
      {"quantize", kF32, kU8, [](A a) { quantize(a.context, a.input, a.output); }},
      {"quantize_dynamic", kF32, kU8,
       [](A a) { (void)quantize_dynamic(a.context, a.input, a.output); }},
      {"dequantize", kS32, kF32, [](A a) { dequantize(a.context, a.input, a.output); }},
      {"requantize", kS8, kU8, [](A a) { requantize(a.context, a.input, a.output); }},
      {"max_pool", kU8, kU8, [](A a) { max_pool(a.context, a.input, a.output, a.pool); }},
      {"average_pool", kU8, kS8, [](A a) { average_pool(a.context, a.input, a.output, a.pool); }},
      {"add", kU8, kS8,
       [](A a) { add(a.context, a.input, {kOnes.data(), kS8, {4}}, a.output, {a.activation}); },
       {}, "a"},
      {"concat", kS8, kU8,
       [](A a) { concat(a.context, {&a.input, 1}, static_cast<int>(a.axis), a.output); },
       {}, "inputs:0"},
      {"QuantizedReluX", kU8, kU8,
       [](A a) { tf::quantized_relu_x(a.context, a.input, a.activation.high, a.floats[0],
                                      a.floats[1], a.output); },
       {{"min_features", -1.F}, {"max_features", 1.F}}, "features", "activations"},
      {"UniformQuantizedClipByValue", kS32, kS32,
       [](A a) { tf::uniform_quantized_clip_by_value(a.context, a.input, view(kZeros.data(), {}),
                     view(kZeros.data(), {}), {1.F, a.zero, a.quantize.axis}, a.output); },
       {}, "operand"},
      {"RequantizationRangePerChannel", kS32, {},
       [](A a) { (void)tf::requantization_range_per_channel(a.context, a.input, a.floats[0],
                                                            a.floats[1], 6); },
       {{"input_min", mins}, {"input_max", maxes}}},
      {"RequantizationRange", kS32, {},
       [](A a) { (void)tf::requantization_range(a.context, a.input, a.floats[0], a.floats[1]); },
       {{"input_min", -1.F}, {"input_max", 1.F}}},
      {"RequantizePerChannel", kS32, kU8,
       [](A a) { tf::requantize_per_channel(a.context, a.input, a.floats[0], a.floats[1],
                                            a.floats[2], a.floats[3], a.output); },
       {{"input_min", mins}, {"input_max", maxes}, {"requested_output_min", 0.F},
        {"requested_output_max", 1.F}}},
      {"Requantize", kS32, kS8,
       [](A a) { tf::requantize(a.context, a.input, a.floats[0], a.floats[1], a.floats[2],
                                a.floats[3], a.output); },
       {{"input_min", -1.F}, {"input_max", 1.F}, {"requested_output_min", -1.F},
        {"requested_output_max", 1.F}}},
      {"QuantizeV2", kF32, kS8,
       [](A a) { tf::quantize_v2(a.context, a.input, a.floats[0], a.floats[1], a.quantize,
                                 {a.output}); },
       {{"min_range", -1.F}, {"max_range", 1.F}}},
      {"Dequantize", kS8, kF32,
       [](A a) { tf::dequantize(a.context, a.input, a.floats[0], a.floats[1],
                                {a.quantize.mode, false, a.quantize.axis}, a.output); },
       {{"min_range", -1.F}, {"max_range", 1.F}}},
      {"QuantizedMaxPool", kS8, kS8,
       [](A a) { tf::quantized_max_pool(a.context, a.input, a.floats[0], a.floats[1], a.tf_pool,
                                        a.output); },
       {{"min_input", -1.F}, {"max_input", 1.F}}},
      {"QuantizedConcat", kU8, kU8,
       [](A a) { tf::quantized_concat(a.context, a.axis, {&a.input, 1}, {&a.floats[0], 1},
                                      {&a.floats[1], 1}, a.output); },
       {{"input_mins:0", 0.5F}, {"input_maxes:0", 1.F}}, "values:0"},
      {"UniformQuantize", kF32, kS32,
       [](A a) { tf::uniform_quantize(a.context, a.input, a.uniform(), a.output); },
       {{"scales", 1.F}}},
      {"UniformDequantize", kS8, kF32,
       [](A a) { tf::uniform_dequantize(a.context, a.input, a.uniform(), a.output); },
       {{"scales", 1.F}}},
      {"UniformRequantize", kS32, kS8,
       [](A a) { tf::uniform_requantize(a.context, a.input, a.uniform(), a.uniform(1), a.output); },
       {{"input_scales", 1.F}, {"output_scales", 3.F}}}};
  // clang-format on
  return all;
}

struct Call {
  explicit Call(const Op& op, const Shape& shape = {2, 3, 5, 4})
      : input(op.from, shape), output(op.to.value_or(kU8), shape) {
    Random random(1);
    op.from == kF32 ? input.fill(random, -9, 9) : input.fill(random);
    arguments.input = input.view;
    arguments.output = output.view;
    for (std::size_t i = 0; i < op.floats.size(); ++i) arguments.floats.at(i) = op.floats[i].second;
  }

  GuardedTensor input;
  GuardedTensor output;
  Arguments arguments;
};

using Spoil = std::function<void(Arguments&)>;

void expect_refused(std::string_view name, std::string_view argument, std::string_view words,
                    const Spoil& spoil) {
  const auto op = std::ranges::find(ops(), name, &Op::name);
  ASSERT_NE(op, ops().end()) << name;
  Call call(*op);
  call.arguments.context = Context({.route = Route::kOneDnn});
  spoil(call.arguments);
  EXPECT_TRUE(refused(argument, words, [&] { op->call(call.arguments); }))
      << name << ", expected " << argument << " and '" << words << "'";
  EXPECT_TRUE(call.output.untouched()) << name;
  EXPECT_EQ(call.arguments.context.cache_stats().misses, 0U) << name;
}

const void* shifted(const void* data, std::size_t bytes) {
  return static_cast<const char*>(data) + bytes;
}

TEST(BadInput, Tensors) {
  for (const Op& op : ops()) {
    const auto input = [&](std::string_view words, const Spoil& spoil) {
      expect_refused(op.name, op.input, words, spoil);
    };
    for (int axis = 0; axis < 4; ++axis) {
      input("negative", [=](Arguments& a) { a.input.shape[axis] = -1; });
      input("limit", [=](Arguments& a) { a.input.shape[axis] = kHuge; });
    }
    input("limit", [](Arguments& a) { a.input.shape = {1 << 16, 1 << 16, 1 << 16, 1 << 16}; });
    input("null", [](Arguments& a) { a.input.data = nullptr; });
    input("row stride", [](Arguments& a) { a.input.row_stride = 5; });
    input("expected", [](Arguments& a) { std::memset(&a.input.type, 9, 1); });
    if (size_of(op.from) > 1) {
      input("aligned", [](Arguments& a) { a.input.data = shifted(a.input.data, 1); });
    }
    if (!op.to) {
      input("at least one", [](Arguments& a) { a.input.shape[0] = 0; });
      continue;
    }
    const auto output = [&](std::string_view words, const Spoil& spoil) {
      expect_refused(op.name, op.output, words, spoil);
    };
    for (const std::int64_t size : {std::int64_t{-1}, std::int64_t{0}, std::int64_t{3}, kHuge}) {
      output("shape", [=](Arguments& a) { a.output.shape[0] = size; });
    }
    output("shape", [](Arguments& a) { a.output.shape = {120}; });
    output("null", [](Arguments& a) { a.output.data = nullptr; });
    output("row stride", [](Arguments& a) { a.output.row_stride = 5; });
    output("overlaps", [](Arguments& a) { a.input.data = shifted(a.output.data, 4); });
  }
}

TEST(BadInput, TensorFlowsFloats) {
  for (const Op& op : ops()) {
    for (std::size_t i = 0; i < op.floats.size(); ++i) {
      const auto& [name, valid] = op.floats[i];
      const Shape shape = valid.tensor().shape;
      const auto expect = [&, name = name](std::string_view words, const tf::Floats& value) {
        expect_refused(op.name, name, words, [&](Arguments& a) { a.floats.at(i) = value; });
      };
      for (const float bad : {kNan, kInfinity, -kInfinity}) {
        const std::array<float, 4> values = {bad, 1, 1, 1};
        expect("finite", view(values.data(), shape));
      }
      expect("missing", {});
      expect("shape", view(kOnes.data(), {0}));
      expect("shape", view(kOnes.data(), {3}));
      expect("float32", view(kZeros.data(), shape));
      expect("null", ConstTensorView{.shape = shape});
    }
  }
}

TEST(BadInput, Quantization) {
  const auto sweep = [](const char* op, const char* name, auto tensor) {
    for (const float bad : {kNan, kInfinity, -1.F}) {
      expect_refused(op, name, "scale",
                     [=](Arguments& a) { (a.*tensor).quantization.scale = bad; });
    }
    expect_refused(op, name, "3 scales", [=](Arguments& a) {
      (a.*tensor).quantization.scales = std::span(kOnes).first(3);
    });
    expect_refused(op, name, "axis 4",
                   [=](Arguments& a) { (a.*tensor).quantization = {.scales = kOnes, .axis = 4}; });
  };
  for (const char* op : {"relu_x", "value_range", "dequantize", "requantize", "average_pool"}) {
    sweep(op, "input", &Arguments::input);
  }
  sweep("add", "a", &Arguments::input);
  sweep("concat", "inputs:0", &Arguments::input);
  for (const char* op : {"quantize", "requantize", "average_pool", "add", "concat"}) {
    sweep(op, "output", &Arguments::output);
    expect_refused(op, "output", "above 0", [](auto& a) { a.output.quantization.scale = 0; });
    expect_refused(op, "output", "256", [](auto& a) { a.output.quantization.zero_point = 256; });
  }
  for (const char* op : {"average_pool", "add", "concat"}) {
    expect_refused(op, "output", "one scale",
                   [](auto& a) { a.output.quantization.scales = kOnes; });
  }
  expect_refused("requantize", "output", "input's axis", [](Arguments& a) {
    a.input.quantization.scales = kOnes;
    a.output.quantization = {.scales = std::span(kOnes).first(2), .axis = 0};
  });
  expect_refused("add", "a", "limit", [](auto& a) { a.output.quantization.scale = 1e-40F; });
}

TEST(BadInput, Windows) {
  for (const std::int64_t bad : {std::int64_t{0}, std::int64_t{-1}, kHuge}) {
    for (const char* op : {"max_pool", "average_pool"}) {
      expect_refused(op, "window", "size", [=](auto& a) { a.pool.window.height = bad; });
      expect_refused(op, "strides", "size", [=](auto& a) { a.pool.strides.width = bad; });
      expect_refused(op, "padding", "size", [=](auto& a) { a.pool.padding.left = bad | 1; });
    }
    for (std::size_t i = 0; i < 4; ++i) {
      expect_refused("QuantizedMaxPool", "ksize", "", [=](auto& a) { a.tf_pool.ksize[i] = bad; });
      expect_refused("QuantizedMaxPool", "strides", "",
                     [=](auto& a) { a.tf_pool.strides[i] = bad; });
    }
  }
  expect_refused("max_pool", "window", "spans", [](auto& a) { a.pool.window.width = 6; });
  expect_refused("max_pool", "input", "rank 4", [](auto& a) { a.input.shape = {120}; });
  expect_refused("max_pool", "input", "empty", [](auto& a) { a.input.shape[1] = 0; });
  expect_refused("QuantizedMaxPool", "ksize", "3 values",
                 [](auto& a) { a.tf_pool.ksize.pop_back(); });
  expect_refused("average_pool", "window", "limit", [](Arguments& a) {
    a.input.shape = {1, 4097, 4096, 1};
    a.pool.window = {4097, 4096};
  });
}

TEST(BadInput, RulesOfOneOp) {
  expect_refused("clip", "mins", "3 values",
                 [](auto& a) { a.clip.mins = std::span(kZeros).first(3); });
  expect_refused("clip", "axis", "-5", [](auto& a) { a.clip = {.maxes = kZeros, .axis = -5}; });
  expect_refused("clip", "output", "overlaps maxes", [](Arguments& a) {
    a.clip.maxes = {static_cast<const std::int32_t*>(a.output.data), 4};
  });
  expect_refused("clip", "output", "int32", [](auto& a) { a.output.type = kU8; });
  expect_refused("max_pool", "output", "uint8", [](auto& a) { a.output.type = kS8; });
  expect_refused("QuantizedReluX", "out_type", "uint8", [](auto& a) { a.output.type = kS8; });
  for (const char* op : {"relu_x", "QuantizedReluX"}) {
    expect_refused(op, "max_value", "nan", [](auto& a) { a.activation.high = kNan; });
  }
  expect_refused("add", "activation", "clip", [](auto& a) { a.activation = Activation::gelu(); });
  expect_refused("add", "activation", "order", [](auto& a) { a.activation.low = kNan; });
  expect_refused("add", "b", "broadcasts", [](auto& a) { a.input.shape = {40, 3}; });
  expect_refused("concat", "axis", "4", [](auto& a) { a.axis = 4; });
  expect_refused("QuantizedConcat", "concat_dim", "-1", [](auto& a) { a.axis = -1; });
  expect_refused("quantize_dynamic", "input", "finite", [](Arguments& a) {
    a.input = view(&kInfinity, {});
    a.output.shape = {};
  });
  expect_refused("value_range", "input", "NaN", [](auto& a) { a.input = view(&kNan, {}); });

  const auto reversed = [](Arguments& a) { a.floats[1] = -2.F; };
  expect_refused("QuantizedReluX", "max_features", "at least", reversed);
  expect_refused("QuantizeV2", "max_range", "at least", reversed);
  expect_refused("QuantizedConcat", "input_maxes:0", "at least", reversed);
  expect_refused("QuantizeV2", "max_range", "step", [](auto& a) { a.floats = {-3e38F, 3e38F}; });
  expect_refused("QuantizeV2", "max_range", "step", [](Arguments& a) {
    a.floats = {0.F, 1e-44F};
    a.quantize.ensure_minimum_range = 0;
  });
  expect_refused("QuantizeV2", "ensure_minimum_range", "finite",
                 [](auto& a) { a.quantize.ensure_minimum_range = kNan; });
  expect_refused("RequantizePerChannel", "requested_output_max", "0",
                 [](auto& a) { a.floats[3] = 0.F; });
  expect_refused("UniformQuantize", "scales", "reciprocal", [](auto& a) { a.floats[0] = 1e-44F; });
  expect_refused("UniformQuantize", "zero_points", "int32", [](auto& a) { a.zero.type = kS8; });
  for (const std::int64_t bad : {std::int64_t{-2}, std::int64_t{4}, kHuge}) {
    const auto spoil = [=](Arguments& a) { a.quantize.axis = bad; };
    expect_refused("QuantizeV2", "axis", "per tensor", spoil);
    expect_refused("Dequantize", "axis", "per tensor", spoil);
    expect_refused("UniformQuantizedClipByValue", "quantization_axis", "per tensor", spoil);
    expect_refused("UniformRequantize", "input_quantization_axis", "per tensor", spoil);
  }
  EXPECT_TRUE(refused("inputs", "empty", [] { (void)concat_output_shape({}, 0); }));
  EXPECT_TRUE(refused("range", "order", [] { (void)quantization_for({1, 0}, kU8); }));
}

TEST(EveryOp, TakesAnEmptyBatchWithoutData) {
  for (const Op& op : ops()) {
    if (!op.to) continue;
    Call call(op, {0, 3, 5, 4});
    call.arguments.input.data = call.arguments.output.data = nullptr;
    EXPECT_NO_THROW(op.call(call.arguments)) << op.name;
  }
}

TEST(EveryOp, RecordsOneRunThatNamesItsKernel) {
  for (const Op& op : ops()) {
    Call call(op);
    std::vector<std::string> seen;
    call.arguments.context =
        Context({.route = Route::kHighway,
                 .observer = [&](const Event& event) { seen.emplace_back(event.implementation); }});
    op.call(call.arguments);
    ASSERT_EQ(seen.size(), 1U) << op.name;
    EXPECT_TRUE(seen[0].ends_with(" via highway:" + system_info().highway_target)) << seen[0];
  }
}

TEST(EveryOp, UsesThreadsOnlyForLargeTensors) {
  for (const Op& op : ops()) {
    for (const std::int64_t height : {10, 1500}) {
      Call call(op, {1, height, 100, 4});
      int loops = 0;
      call.arguments.context = Context({.threads = 2,
                                        .threading = Threading::kHostCallback,
                                        .parallel_for =
                                            [&](int count, void (*task)(void*, int), void* data) {
                                              ++loops;
                                              run_on_new_threads(count, task, data);
                                            },
                                        .route = Route::kHighway});
      op.call(call.arguments);
      // The ops that only move bytes need more than this to be worth a second thread.
      const bool moves_bytes = size_of(op.from) == 1 && op.to != kF32;
      if (height == 10 || !moves_bytes) {
        EXPECT_EQ(loops > 0, height > 10) << op.name;
      }
    }
  }
}

TEST(EveryOp, IgnoresTheHostsRoundingMode) {
  for (const Op& op : ops()) {
    const Call usual(op);
    const Call upward(op);
    op.call(usual.arguments);
    std::fesetround(FE_UPWARD);
    op.call(upward.arguments);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    expect_elements(upward.output, [&](std::int64_t i) { return usual.output.at(i); });
  }
}

}  // namespace
}  // namespace qfuse::test
