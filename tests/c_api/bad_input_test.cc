// Calls every C function with each argument spoiled in each way.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>
#include <sstream>
#include <string>

#include "tests/c_api/fixtures.h"
#include "tests/c_api/spoiler.h"

// Inside the arguments, `s` is the Spoiler.
#define SWEEP(function, ...) \
  sweep(#function, [&](Spoiler& s, qfuse_error* error) { return function(__VA_ARGS__, error); })

namespace qfuse::test {
namespace {

class BadInput : public testing::Test {
 protected:
  using Call = std::function<qfuse_status(Spoiler&, qfuse_error*)>;

  void sweep(const char* function, const Call& call) {
    swept.insert(function);
    for (int way = 0;; ++way) {
      std::ranges::fill(image_out.values, kUnwritten);
      std::ranges::fill(real_out.values, kUnwritten);
      std::ranges::fill(sums_out.values, kUnwritten);
      const qfuse_cache_stats before = context.stats();
      Spoiler spoiler(way), again(way);
      qfuse_error error{};
      const qfuse_status status = call(spoiler, &error);
      if (spoiler.blamed.empty()) {
        EXPECT_EQ(status, QFUSE_OK) << function << ": " << error.message;
        EXPECT_GT(way, 0) << function;
        return;
      }
      SCOPED_TRACE(testing::Message() << function << " with " << spoiler.blamed << " "
                                      << spoiler.how << ", way " << way << ": " << error.message);
      EXPECT_TRUE(status == QFUSE_INVALID_ARGUMENT || status == QFUSE_UNSUPPORTED) << status;
      EXPECT_EQ(error.argument, spoiler.blamed);
      EXPECT_NE(std::strstr(error.message, spoiler.blamed.c_str()), nullptr);
      EXPECT_EQ(call(again, nullptr), status);
      EXPECT_TRUE(unwritten(image_out) && unwritten(real_out) && unwritten(sums_out));
      EXPECT_EQ(context.stats().misses, before.misses);
      EXPECT_EQ(context.stats().entries, before.entries);
    }
  }

  const qfuse_context* in(Spoiler& s) const { return s.pointer("context", context.handle); }

  /// Where a new handle goes.
  template <typename Owned>
  static auto into(Spoiler& s, const char* name, Owned& owner) {
    owner.reset();
    return s.pointer(name, &owner.handle);
  }

  static qfuse_activation activation(Spoiler& s) {
    return {s.number<qfuse_activation_kind>("activation", QFUSE_ACTIVATION_RELU), 0, 0};
  }

  static qfuse_size_2d size(Spoiler& s, const char* name) {
    return {s.number<std::int64_t>(name, 1), s.spoil(name, "half zero") ? 0 : 1};
  }

  static qfuse_padding padding(Spoiler& s) {
    return {s.number<std::int64_t>("padding", 0), 0, 0, 0, 0};
  }

  const qfuse_run_options* run_options(Spoiler& s, const qfuse_tensor* like) {
    qfuse_run_options options{};
    options.residual = s.optional("residual", s.keep(s.contents("residual", *like)));
    if (s.spoil("workspace", "null")) options.workspace_bytes = 1 << 20;
    return s.options("run_options", options);
  }

  const qfuse_run_options* plan_options(Spoiler& s, const qfuse_tensor* like) {
    qfuse_run_options options{};
    options.residual = s.keep(s.contents("residual", *like, Spoiler::Reads::kSpec));
    return s.options("run_options", options);
  }

  void sweep_context();
  void sweep_convolution();
  void sweep_matmul();
  void sweep_files();
  void sweep_attention();
  void sweep_floats();
  void sweep_ops();
  void sweep_quantizers();
  void sweep_tensorflow();

  static constexpr int kUnwritten = 77;
  template <typename T>
  static bool unwritten(const Tensor<T>& tensor) {
    return std::ranges::all_of(tensor.values, [](T value) { return value == kUnwritten; });
  }

  OwnedContext context;
  const U8 image{{1, 2, 2, 2}}, matrix{{4, 2}};
  const F32 real{{1, 2, 2, 2}}, pair{{2}, {1, 1}};
  const I32 sums{{1, 2, 2, 2}};
  const I8 weights{{2, 2}};
  U8 image_out{{1, 2, 2, 2}};
  F32 real_out{{1, 2, 2, 2}};
  I32 sums_out{{1, 2, 2, 2}};
  std::size_t bytes = 0;
  qfuse_range range{};
  std::set<std::string> swept;
};

void BadInput::sweep_context() {
  const auto options = [](Spoiler& s) {
    qfuse_context_options result{};
    result.threads = s.number("threads", 0);
    result.threading = s.number<qfuse_threading>("threading", 0);
    if (s.spoil("parallel_for", "null")) result.threading = QFUSE_THREADING_HOST_CALLBACK;
    result.route = s.number<qfuse_route>("route", 0);
    return s.options("options", result);
  };
  const qfuse_cache_visitor visit = [](void*, const qfuse_cache_entry*) {};
  OwnedContext made;
  std::int32_t threads = 0;
  SWEEP(qfuse_get_system_info, s.sized("info", qfuse_system_info{}, true));
  SWEEP(qfuse_context_create, options(s), into(s, "context", made));
  SWEEP(qfuse_context_threads, in(s), s.pointer("threads", &threads));
  SWEEP(qfuse_context_cache_stats, in(s), s.sized("stats", qfuse_cache_stats{}, true));
  SWEEP(qfuse_context_cache_entries, in(s), s.spoil("visit", "null") ? nullptr : visit, nullptr);
  SWEEP(qfuse_context_clear_cache, in(s));
  const auto work = [](Spoiler& s) { return s.spoil("work", "null") ? nullptr : +[](void*) {}; };
  SWEEP(qfuse_context_hold_threads, in(s), work(s), nullptr);
  SWEEP(
      qfuse_context_parallel_for, in(s), s.spoil("count", "negative") ? -1 : 2,
      s.spoil("task", "null") ? nullptr : +[](void*, int) {}, nullptr);
  Owner<qfuse_thread_group, qfuse_thread_group_destroy> group;
  SWEEP(qfuse_thread_group_create, in(s), s.number("threads", 1), into(s, "group", group));
  SWEEP(qfuse_thread_group_run, s.pointer("group", group.handle), s.number("index", 0), work(s),
        nullptr);
  SWEEP(qfuse_context_resize_cache, in(s), 100, 1 << 26);
  std::int32_t previous = 0;
  SWEEP(qfuse_set_onednn_cache_capacity, s.spoil("primitives", "negative") ? -1 : 1024,
        s.optional("previous", &previous));
}

void BadInput::sweep_files() {
  auto options = sized<qfuse_context_options>();
  options.keep_totals = 1;
  const OwnedContext counting(&options);
  const auto with_totals = [&](Spoiler& s) { return s.pointer("context", counting.handle); };
  const auto text = [](Spoiler& s, const char* name, const char* good) {
    return s.spoil(name, "null") ? nullptr : good;
  };
  const std::string written = testing::TempDir() + "qfuse-c-sweep-" + std::to_string(getpid());
  SWEEP(
      qfuse_context_totals, with_totals(s),
      s.spoil("visit", "null") ? nullptr : +[](void*, const qfuse_event_total*) {}, nullptr);
  SWEEP(qfuse_context_write_totals, with_totals(s), text(s, "path", written.c_str()));
  SWEEP(qfuse_context_save_weights, in(s), text(s, "path", written.c_str()), nullptr);
  std::filesystem::remove(written);

  const char* path = QFUSE_TESTS_DIR "/warm/version-1.weights";
  const std::string whole = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  Owner<qfuse_weight_file, qfuse_weight_file_destroy> file;
  SWEEP(qfuse_weight_file_open_buffer, text(s, "buffer", whole.data()), whole.size(),
        text(s, "model", "sample"), into(s, "file", file));
  SWEEP(qfuse_weight_file_open, text(s, "path", path), text(s, "model", "sample"),
        into(s, "file", file));
  const auto from = [&](Spoiler& s) { return s.pointer("file", file.handle); };
  SWEEP(
      qfuse_weight_file_ops, from(s),
      s.spoil("visit", "null") ? nullptr : +[](void*, const char*, qfuse_op_kind) {}, nullptr);
  OwnedMatMul matmul;
  OwnedConvolution convolution;
  Owner<qfuse_transposed_convolution, qfuse_transposed_convolution_destroy> transposed;
  SWEEP(qfuse_weight_file_matmul, from(s), in(s), text(s, "name", "matmul"), into(s, "op", matmul));
  SWEEP(qfuse_weight_file_convolution, from(s), in(s), text(s, "name", "convolution"),
        into(s, "op", convolution));
  SWEEP(qfuse_weight_file_transposed_convolution, from(s), in(s), text(s, "name", "transposed"),
        into(s, "op", transposed));
}

void BadInput::sweep_convolution() {
  const I8 filter({1, 1, 2, 2});
  const auto options_like = [&](Spoiler& s, auto result) {
    result.bias = s.optional("bias", s.keep(s.contents("bias", pair.c)));
    result.activation = activation(s);
    result.layout = s.number<qfuse_filter_layout>("layout", 0);
    result.strides = size(s, "strides");
    result.dilations = size(s, "dilations");
    result.padding = padding(s);
    result.groups = s.number<std::int64_t>("groups", 1);
    return s.options("options", result);
  };
  const auto options = [&](Spoiler& s) { return options_like(s, qfuse_convolution_options{}); };
  OwnedConvolution op;
  OwnedPlan plan;
  SWEEP(qfuse_convolution_once, in(s), s.quantized("input", image), s.quantized("weights", filter),
        s.quantized("output", image_out), options(s), run_options(s, image));
  SWEEP(qfuse_convolution_create, in(s), s.quantized("weights", filter), options(s),
        into(s, "op", op));
  SWEEP(qfuse_convolution_output_shape, s.pointer("op", op.handle), s.shape_of("input", image),
        s.shape());
  SWEEP(qfuse_convolution_weight_bytes, s.pointer("op", op.handle), s.pointer("bytes", &bytes));
  EXPECT_OK(qfuse_context_clear_cache, context);
  SWEEP(qfuse_convolution_run, s.pointer("op", op.handle), s.quantized("input", image),
        s.quantized("output", image_out), run_options(s, image));
  SWEEP(qfuse_convolution_plan, s.pointer("op", op.handle), s.spec_of("input", image),
        s.spec_of("output", image_out), plan_options(s, image), into(s, "plan", plan));
  SWEEP(qfuse_plan_get_info, s.pointer("plan", plan.handle),
        s.sized("info", qfuse_plan_info{}, true));
  SWEEP(qfuse_plan_run, s.pointer("plan", plan.handle), s.quantized("input", image),
        s.quantized("output", image_out), run_options(s, image));

  Owner<qfuse_transposed_convolution, qfuse_transposed_convolution_destroy> transposed;
  const auto that = [&](Spoiler& s) { return s.pointer("op", transposed.handle); };
  SWEEP(qfuse_transposed_convolution_create, in(s), s.quantized("weights", filter),
        options_like(s, qfuse_transposed_convolution_options{}), into(s, "op", transposed));
  SWEEP(qfuse_transposed_convolution_output_shape, that(s), s.shape_of("input", image), s.shape());
  SWEEP(qfuse_transposed_convolution_weight_bytes, that(s), s.pointer("bytes", &bytes));
  SWEEP(qfuse_transposed_convolution_run, that(s), s.quantized("input", image),
        s.quantized("output", image_out), run_options(s, image));
  SWEEP(qfuse_transposed_convolution_warm_up, that(s), s.spec_of("input", image),
        s.spec_of("output", image_out), plan_options(s, image));
}

void BadInput::sweep_matmul() {
  const auto options = [&](Spoiler& s, bool reads_bias = true) {
    qfuse_matmul_options result{};
    if (reads_bias) result.bias = s.optional("bias", s.keep(s.contents("bias", pair.c)));
    result.activation = activation(s);
    result.input_granularity = s.number<qfuse_granularity>("input_granularity", 0);
    return s.options("options", result);
  };
  const std::array<std::uint8_t, 32> codes{};
  const auto blocks = [&](Spoiler& s, const char* name) {
    const auto field = [&](const char* member) {
      return s.keep(std::string(name) + "." + member)->c_str();
    };
    qfuse_block_weights result{};
    result.depth = s.number<std::int64_t>(field("depth"), 2);
    result.columns = 2;
    result.data = s.spoil(field("data"), "null") ? nullptr : codes.data();
    result.bytes = codes.size();
    result.format = s.number<qfuse_block_format>(field("format"), 0);
    result.bits = s.number(field("bits"), 0);
    result.block_size = s.number(field("block_size"), 0);
    result.scales = s.tensor(field("scales"), pair);
    return s.options(name, result, true);
  };
  OwnedMatMul op;
  OwnedPlan plan;
  SWEEP(qfuse_matmul_create_from_blocks, in(s), blocks(s, "weights"), options(s),
        into(s, "op", op));
  SWEEP(qfuse_matmul_create_gated_from_blocks, in(s), blocks(s, "gate"), blocks(s, "weights"),
        options(s), into(s, "op", op));
  SWEEP(qfuse_matmul_create_gated, in(s), s.quantized("gate", weights),
        s.quantized("weights", weights), options(s), into(s, "op", op));
  SWEEP(qfuse_matmul_once, in(s), s.quantized("input", image), s.quantized("weights", weights),
        s.tensor("output", real_out), options(s), run_options(s, real));
  SWEEP(qfuse_matmul_once_output_shape, s.shape_of("input", image), s.shape_of("weights", weights),
        options(s, false), s.shape());
  SWEEP(qfuse_matmul_once_workspace_bytes, in(s), s.spec_of("input", image),
        s.spec_of("weights", weights), s.spec_of("output", real_out), options(s, false),
        plan_options(s, real), s.pointer("bytes", &bytes));
  SWEEP(qfuse_matmul_create, in(s), s.quantized("weights", weights), options(s), into(s, "op", op));
  SWEEP(qfuse_matmul_output_shape, s.pointer("op", op.handle), s.shape_of("input", image),
        s.shape());
  SWEEP(qfuse_matmul_weight_bytes, s.pointer("op", op.handle), s.pointer("bytes", &bytes));
  SWEEP(qfuse_matmul_run, s.pointer("op", op.handle), s.quantized("input", image),
        s.tensor("output", real_out), run_options(s, real));
  SWEEP(qfuse_matmul_plan, s.pointer("op", op.handle), s.spec_of("input", image),
        s.spec_of("output", real_out), plan_options(s, real), into(s, "plan", plan));
}

void BadInput::sweep_floats() {
  const auto perhaps = [](Spoiler& s, const char* name, const qfuse_tensor* good) {
    return s.optional(name, s.keep(s.contents(name, *good)));
  };
  const F32 other({1, 2, 2, 2});
  const auto norm = [&](Spoiler& s) {
    qfuse_norm_options options{};
    options.weight = perhaps(s, "weight", pair);
    options.bias = perhaps(s, "bias", pair);
    options.residual = perhaps(s, "residual", real);
    options.input_bias = perhaps(s, "input_bias", pair);
    options.sum = perhaps(s, "sum", other);
    options.copy = perhaps(s, "copy", real_out);
    options.quantization = s.optional("quantization", s.keep(qfuse_quantization{}));
    return s.options("options", options);
  };
  SWEEP(qfuse_layer_norm, in(s), s.quantized("input", image), s.quantized("output", image_out),
        s.spoil("epsilon", "negative") ? -1.F : 1.F, norm(s));
  SWEEP(qfuse_rms_norm, in(s), s.tensor("input", real), s.tensor("output", image_out), 1, norm(s));
  SWEEP(qfuse_softmax, in(s), s.quantized("input", image), s.quantized("output", image_out));
  const F32 table({2, 1});
  const auto rotary = [](Spoiler& s) {
    qfuse_rotary_options options{};
    const auto list = [&](const char* name, Dims values) {
      values[1] = s.number(name, values[1]);
      return s.optional(name, s.keep(values)->data());
    };
    options.positions = s.pointer("positions", list("positions", {0, 1}));
    options.position_count = s.number<std::size_t>("positions", 2);
    options.input_strides = list("input_strides", {8, 4, 2});
    options.output_strides = list("output_strides", {8, 2, 4});
    return s.options("options", options);
  };
  SWEEP(qfuse_rotary_embedding, in(s), s.tensor("input", real), s.tensor("cos", table),
        s.tensor("sin", table), s.tensor("output", real_out), rotary(s));
  const auto resize = [](Spoiler& s) {
    qfuse_resize_options options{};
    options.interpolation = s.number("interpolation", 1);
    options.coordinates = s.number("coordinates", 1);
    options.rounding = s.number("rounding", 1);
    return s.options("options", options);
  };
  SWEEP(qfuse_resize, in(s), s.quantized("input", image), s.quantized("output", image_out),
        resize(s));
  const auto activate = [&](Spoiler& s) {
    qfuse_activate_options options{};
    options.activation = activation(s);
    options.bias = perhaps(s, "bias", pair);
    options.gate = perhaps(s, "gate", real);
    return s.options("options", options);
  };
  SWEEP(qfuse_activate, in(s), s.quantized("input", image), s.quantized("output", image_out),
        activate(s));
  SWEEP(qfuse_cast, in(s), s.tensor("input", real), s.tensor("output", real_out));
  const auto order = [](Spoiler& s) {
    return s.pointer("permutation",
                     s.keep(std::array{0, 3, 1, s.number("permutation", 2)})->data());
  };
  SWEEP(qfuse_transpose_output_shape, s.shape_of("input", real), order(s), s.shape());
  SWEEP(qfuse_transpose, in(s), s.tensor("input", real), s.tensor("output", real_out), order(s));
}

void BadInput::sweep_quantizers() {
  const F32 floats({2, 2});
  // The sweep watches the memory of these outputs.
  const auto within = [](const auto& memory, qfuse_tensor tensor) {
    tensor.data = memory.c.data;
    return tensor;
  };
  const I8 bytes_form({2, 2});
  const U8 nibbles_form({2, 16}), points_form({2, 1});
  const F32 scales_form({2, 1});
  const qfuse_tensor codes = within(image_out, bytes_form.c);
  SWEEP(qfuse_quantize_weights, in(s), s.tensor("weights", floats), s.tensor("codes", &codes),
        s.pointer("scales", real_out.values.data()), s.number<std::size_t>("scales", 2));
  const qfuse_tensor nibbles = within(sums_out, nibbles_form.c);
  const qfuse_tensor scales = within(real_out, scales_form.c);
  const auto options = [&](Spoiler& s) {
    const qfuse_tensor points = s.contents("zero_points", within(image_out, points_form.c));
    return s.options("options",
                     qfuse_weight_block_options{0, s.optional("zero_points", s.keep(points)),
                                                s.number("block_size", 0), 0});
  };
  SWEEP(qfuse_quantize_weight_blocks, in(s), s.tensor("weights", floats),
        s.tensor("codes", &nibbles), s.tensor("scales", &scales), options(s));
}

void BadInput::sweep_ops() {
  qfuse_quantization found{};
  const auto range_options = [](Spoiler& s) { return s.options("options", qfuse_range_options{}); };
  SWEEP(qfuse_quantize, in(s), s.tensor("input", real), s.quantized("output", image_out));
  SWEEP(qfuse_dequantize, in(s), s.quantized("input", image), s.tensor("output", real_out));
  SWEEP(qfuse_requantize, in(s), s.tensor("input", sums), s.quantized("output", image_out));
  const U8 table({256});
  SWEEP(qfuse_lookup, in(s), s.tensor("input", image), s.tensor("table", table),
        s.tensor("output", image_out));
  SWEEP(qfuse_multiply, in(s), s.quantized("a", image), s.quantized("b", image),
        s.quantized("output", image_out));
  SWEEP(qfuse_quantization_for, qfuse_range{0, s.spoil("range", "reversed") ? -1.F : 1.F},
        s.number<qfuse_data_type>("type", QFUSE_INT8), range_options(s),
        s.pointer("quantization", &found));
  SWEEP(qfuse_quantize_dynamic, in(s), s.tensor("input", real), s.tensor("output", image_out),
        range_options(s), s.pointer("quantization", &found));
  std::array<float, 4> scales{};
  std::array<std::int32_t, 4> points{};
  SWEEP(qfuse_scale_count, s.shape_of("input", real), s.number<qfuse_granularity>("granularity", 0),
        s.pointer("count", &bytes));
  SWEEP(qfuse_quantize_dynamic_rows, in(s), s.tensor("input", real), s.tensor("output", image_out),
        s.pointer("scales", scales.data()), s.pointer("zero_points", points.data()), scales.size(),
        s.options("options", qfuse_dynamic_options{}), s.pointer("quantization", &found));
  SWEEP(qfuse_value_range, in(s), s.quantized("input", image), s.pointer("range", &range));

  const std::array bounds{1, 2};
  const auto clip = [&](Spoiler& s) {
    return s.options(
        "options",
        qfuse_clip_options{0, s.pointer("mins", bounds.data()), s.number<std::size_t>("mins", 2),
                           s.pointer("maxes", bounds.data()), 1, 1, s.number("axis", 3)});
  };
  SWEEP(qfuse_clip, in(s), s.tensor("input", sums), s.tensor("output", sums_out), clip(s));
  SWEEP(qfuse_relu_x, in(s), s.quantized("input", image), s.tensor("output", image_out),
        s.spoil("max_value", "NaN") ? NAN : 6);
  SWEEP(qfuse_add_output_shape, s.shape_of("a", image), s.shape_of("b", image), s.shape());
  SWEEP(qfuse_add, in(s), s.quantized("a", image), s.quantized("b", image),
        s.quantized("output", image_out),
        s.options("options", qfuse_add_options{0, activation(s), 0}));

  const auto pool = [](Spoiler& s) {
    return s.options("options", qfuse_pool_options{0, size(s, "window"), size(s, "strides"),
                                                   padding(s), 0, 0, 0});
  };
  const U8 mean({1, 2});
  SWEEP(qfuse_pool_output_shape, s.shape_of("input", image), pool(s), s.shape());
  SWEEP(qfuse_max_pool, in(s), s.tensor("input", image), s.tensor("output", image_out), pool(s));
  SWEEP(qfuse_average_pool, in(s), s.quantized("input", image), s.quantized("output", image_out),
        pool(s));
  SWEEP(qfuse_global_average_pool, in(s), s.quantized("input", image), s.quantized("output", mean));

  const U8 half({1, 1, 2, 2});
  const auto halves = [&](Spoiler& s, Spoiler::Reads reads) {
    const std::array list{half.c, s.contents("inputs:1", half.c, reads)};
    return s.pointer("inputs", s.keep(list)->data());
  };
  SWEEP(qfuse_concat_output_shape, halves(s, Spoiler::Reads::kShape),
        s.number<std::size_t>("input_count", 2), s.number("axis", 1), s.shape());
  SWEEP(qfuse_concat, in(s), halves(s, Spoiler::Reads::kAll),
        s.number<std::size_t>("input_count", 2), s.number("axis", 1),
        s.quantized("output", image_out));
}

void BadInput::sweep_attention() {
  const auto heads = [](Spoiler& s, const char* name, const F32& tensor) {
    qfuse_heads result{};
    result.data = s.pointer(name, tensor.values.data());
    result.type = s.number<qfuse_data_type>(name, QFUSE_FLOAT32);
    std::copy_n(tensor.c.dims, 4, result.shape);
    result.shape[2] = s.number(name, result.shape[2]);
    return s.sized(name, result, true);
  };
  const Dims both{2}, start{0};
  const auto options = [&](Spoiler& s) {
    qfuse_attention_options result{};
    result.key_lengths = s.pointer("key_lengths", both.data());
    result.key_length_count = s.number<std::size_t>("key_lengths", 1);
    result.query_offsets = s.pointer("query_offsets", start.data());
    result.query_offset_count = s.number<std::size_t>("query_offsets", 1);
    return s.options("options", result);
  };
  SWEEP(qfuse_attention, in(s), heads(s, "queries", real), heads(s, "keys", real),
        heads(s, "values", real), heads(s, "output", real_out), options(s));
  SWEEP(qfuse_append_to_cache, in(s), heads(s, "tokens", real), heads(s, "cache", real_out),
        s.pointer("positions", start.data()), s.number<std::size_t>("positions", 1));
}

void BadInput::sweep_tensorflow() {
  const I32 codes({2});
  const auto bound = [](Spoiler& s, const char* name, float good) {
    return s.spoil(name, "NaN") ? NAN : good;
  };
  SWEEP(qfuse_tf_requantization_range_per_channel, in(s), s.tensor("input", sums),
        s.tensor("input_min", pair), s.tensor("input_max", pair), 6,
        s.pointer("output_range", &range));
  SWEEP(qfuse_tf_uniform_quantized_clip_by_value, in(s), s.tensor("operand", sums),
        s.tensor("min", codes), s.tensor("max", codes), s.tensor("scales", pair),
        s.tensor("zero_points", codes), s.number<std::int64_t>("quantization_axis", 3),
        s.tensor("output", sums_out));
  SWEEP(qfuse_tf_quantized_relu_x, in(s), s.tensor("features", image), bound(s, "max_value", 6),
        bound(s, "min_features", 0), bound(s, "max_features", 9),
        s.tensor("activations", image_out), s.optional("activations_range", &range));

  const I8 filter({1, 1, 2, 1});
  const Dims no_padding(8);
  const auto constants = [&](Spoiler& s) {
    const qfuse_tf_depthwise_constants result{0,
                                              s.tensor("filter", filter),
                                              s.tensor("bias", pair),
                                              s.tensor("min_filter", pair),
                                              s.tensor("max_filter", pair),
                                              {1, s.number<std::int64_t>("strides", 1), 1, 1},
                                              {1, 1, s.number<std::int64_t>("dilations", 1), 1},
                                              s.pointer("padding_list", no_padding.data()),
                                              s.number<std::size_t>("padding_list", 8),
                                              s.number<qfuse_tf_padding>("padding", 0),
                                              0};
    return s.options("constants", result, true);
  };
  const auto inputs = [&](Spoiler& s) {
    const qfuse_tf_depthwise_inputs result{0,
                                           s.tensor("input", image),
                                           bound(s, "min_input", 0),
                                           bound(s, "max_input", 1),
                                           bound(s, "min_freezed_output", 0),
                                           bound(s, "max_freezed_output", 1)};
    return s.options("inputs", result, true);
  };
  OwnedTfDepthwise depthwise;
  SWEEP(qfuse_tf_quantized_depthwise_conv2d_with_bias_and_relu_and_requantize, in(s), inputs(s),
        constants(s), s.tensor("output", image_out), s.optional("output_range", &range));
  SWEEP(qfuse_tf_depthwise_create, in(s), constants(s), into(s, "op", depthwise));
  SWEEP(qfuse_tf_depthwise_output_shape, s.pointer("op", depthwise.handle),
        s.shape_of("input", image), s.shape());
  SWEEP(qfuse_tf_depthwise_run, s.pointer("op", depthwise.handle), inputs(s),
        s.tensor("output", image_out), s.optional("output_range", &range));

  const auto matmul_constants = [&](Spoiler& s) {
    const qfuse_tf_matmul_constants result{
        0,
        s.tensor("b", weights),
        s.tensor("bias", pair),
        bound(s, "min_b", -1),
        bound(s, "max_b", 1),
        0,
        0,
        s.number<qfuse_tf_input_quant_mode>("input_quant_mode", 0),
        0};
    return s.options("constants", result, true);
  };
  const auto matmul_inputs = [&](Spoiler& s) {
    const qfuse_tf_matmul_inputs result{0, s.tensor("a", matrix), bound(s, "min_a", 0),
                                        bound(s, "max_a", 1)};
    return s.options("inputs", result, true);
  };
  qfuse_tensor out = matrix.c;
  out.type = QFUSE_FLOAT32;
  out.data = real_out.c.data;
  OwnedTfMatMul matmul;
  SWEEP(qfuse_tf_quantized_matmul_with_bias_and_dequantize, in(s), matmul_inputs(s),
        matmul_constants(s), s.tensor("out", &out));
  SWEEP(qfuse_tf_matmul_create, in(s), matmul_constants(s), into(s, "op", matmul));
  SWEEP(qfuse_tf_matmul_output_shape, s.pointer("op", matmul.handle), s.shape_of("a", matrix),
        s.shape());
  SWEEP(qfuse_tf_matmul_run, s.pointer("op", matmul.handle), matmul_inputs(s),
        s.tensor("out", &out));
}

std::set<std::string> functions_that_return_a_status() {
  std::stringstream header;
  for (const auto& file :
       std::filesystem::directory_iterator(QFUSE_TESTS_DIR "/../include/qfuse/c")) {
    header << std::ifstream(file.path()).rdbuf();
  }
  std::set<std::string> names;
  for (std::string word, previous, before; header >> word; before = previous, previous = word) {
    if (before == "QFUSE_API" && previous == "qfuse_status") {
      names.insert(word.substr(0, word.find('(')));
    }
  }
  return names;
}

TEST_F(BadInput, EveryFunctionBlamesTheSpoiledArgumentAndWritesNothing) {
  sweep_context();
  sweep_convolution();
  sweep_matmul();
  sweep_files();
  sweep_attention();
  sweep_floats();
  sweep_ops();
  sweep_quantizers();
  sweep_tensorflow();
  EXPECT_EQ(swept, functions_that_return_a_status());
}

TEST_F(BadInput, ALongMessageIsCutShort) {
  const U8 deep(Dims(254, 1));
  qfuse_error error;
  std::memset(&error, 'x', sizeof(error));
  EXPECT_EQ(qfuse_max_pool(context, deep, image_out, nullptr, &error), QFUSE_INVALID_ARGUMENT);
  EXPECT_EQ(std::strlen(error.message), sizeof(error.message) - 1);
  EXPECT_STREQ(error.argument, "input");
}

}  // namespace
}  // namespace qfuse::test
