// Convolution and matmul.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <functional>
#include <new>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "qfuse/transposed_convolution.h"
#include "qfuse/weight_file.h"
#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/module.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {
namespace {

using nb::handle;

/// A plan, and what it was made for.
struct SizedPlan {
  [[nodiscard]] Shape output_shape(const Shape& /*input*/) const { return output.shape; }
  void run(const ConstTensorView& from, const TensorView& to, const RunOptions& more) const {
    if (run_other_type && from.type != input.type && from.shape == input.shape) {
      return run_other_type(from, to, more);
    }
    plan.run(from, to, more);
  }

  Plan plan;
  TensorSpec input;
  TensorSpec output;
  PlanOptions options;
  /// The op itself, if the caller left the input's type open.
  std::function<void(const ConstTensorView&, const TensorView&, const RunOptions&)>
      run_other_type{};
};

/// Those of plan(), in a form that can be pickled.
nb::tuple arguments_of_plan(const SizedPlan& self) {
  const auto name = [](const TensorSpec& spec) { return nb::cast(to_string(spec.type)); };
  return nb::make_tuple(from_shape(self.input.shape),
                        self.run_other_type ? nb::none() : name(self.input), name(self.output),
                        self.options.residual ? name(*self.options.residual) : nb::none(),
                        self.options.per_channel_output);
}

/// The one-call matmul, in the form of an op.
struct OneCallMatMul {
  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return matmul_output_shape(input, weights.shape, options);
  }
  void run(const ConstTensorView& input, const TensorView& output, const RunOptions& more) const {
    matmul(context, input, weights, output, options, more);
  }

  Context context;
  ConstTensorView weights;
  MatMulOptions options;
};

/// A qfuse.BlockWeights, with its arrays borrowed.
class BorrowedBlocks {
 public:
  BorrowedBlocks(const std::string& name, handle given)
      : data_(name + ".data", given.attr("data")),
        scales_(name + ".scales", given.attr("scales")),
        zero_points_(name + ".zero_points", given.attr("zero_points")) {
    if (size_of(data_.view.type) != 1) refuse_type(name + ".data", given.attr("data"), "bytes");
    weights = {.format = static_cast<BlockWeights::Format>(
                   to_index(name + ".format", given.attr("format"),
                            {"matmul_nbits", "q4_0", "q8_0", "q4_k", "q6_k", "q5_k", "q5_0", "q4_1",
                             "q5_1", "iq4_nl", "iq4_xs", "mxfp4"})),
               .depth = to_integer(name + ".depth", given.attr("depth")),
               .columns = to_integer(name + ".columns", given.attr("columns")),
               .data = {static_cast<const std::uint8_t*>(data_.view.data),
                        static_cast<std::size_t>(data_.view.shape.elements())},
               .bits = to_int(name + ".bits", given.attr("bits"), 0),
               .block_size = to_int(name + ".block_size", given.attr("block_size"), 0),
               .scales = scales_.view().value_or(ConstTensorView{}),
               .zero_points = zero_points_.view()};
  }

  BlockWeights weights;

 private:
  Array data_;
  OptionalArray scales_;
  OptionalArray zero_points_;
};

template <typename Op>
nb::object run(const Op& op, handle input, handle input_quantization, handle output_quantization,
               handle dtype, handle residual, handle residual_quantization, handle out) {
  constexpr bool kIsPlan = std::is_same_v<Op, SizedPlan>;
  constexpr bool kIsMatMul = std::is_same_v<Op, MatMul> || std::is_same_v<Op, OneCallMatMul>;
  constexpr Rows kRows = kIsMatMul ? Rows::kAnyStride : Rows::kDense;
  const Array from("input", input, input_quantization, kRows);
  const OptionalArray added("residual", residual, residual_quantization, kRows);
  const DataType code_type = from.view.type == DataType::kInt8 ? DataType::kInt8 : DataType::kUInt8;
  DataType type = output_quantization.is_none() ? DataType::kFloat32 : code_type;
  if constexpr (kIsPlan) type = op.output.type;
  const Array to({out, dtype, type, output_quantization, kRows}, op.output_shape(from.view.shape));
  without_gil([&] { op.run(from.view, to.view, {.residual = added.view()}); });
  return to.object;
}

template <typename Op>
auto plan(const Op& op, handle input_shape, handle input_dtype, handle dtype, handle residual_dtype,
          handle per_channel_output, bool takes_floats) {
  const DataType usual_type = takes_floats ? DataType::kFloat32 : DataType::kUInt8;
  const TensorSpec input{input_dtype.is_none() ? usual_type : to_type("input_dtype", input_dtype),
                         to_shape("input_shape", input_shape)};
  const TensorSpec output{to_type("dtype", dtype), op.output_shape(input.shape)};
  PlanOptions options{.per_channel_output = to_flag("per_channel_output", per_channel_output)};
  if (!residual_dtype.is_none()) {
    options.residual = TensorSpec{to_type("residual_dtype", residual_dtype), output.shape};
  }
  if constexpr (std::is_same_v<Op, TransposedConvolution>) {
    without_gil([&] { op.warm_up(input, output, options); });
  } else {
    SizedPlan sized{without_gil([&] { return op.plan(input, output, options); }), input, output,
                    options};
    if (input_dtype.is_none()) sized.run_other_type = std::bind_front(&Op::run, op);
    return sized;
  }
}

template <typename Op>
nb::class_<Op> bind_op(nb::module_& module, const char* name) {
  nb::class_<Op> op(module, name);
  define(op, "run", run<Op>);
  define(op, "plan", plan<Op>);
  define(
      op, "output_shape", +[](const Op& self, handle input_shape) {
        return from_shape(self.output_shape(to_shape("input_shape", input_shape)));
      });
  op.def("weight_bytes", &Op::weight_bytes, kInCall);
  define(
      op, "to_bytes", +[](const Op& self) {
        const std::vector<std::byte> file = without_gil([&] { return WeightFile::bytes_of(self); });
        return nb::bytes(file.data(), file.size());
      });
  return op;
}

MatMulOptions matmul_options(const OptionalArray& bias, handle activation, handle transpose_input,
                             handle transpose_weights, handle symmetric, handle granularity) {
  return {.bias = bias.view(),
          .activation = to_activation(activation),
          .transpose_input = to_flag("transpose_input", transpose_input),
          .transpose_weights = to_flag("transpose_weights", transpose_weights),
          .symmetric = to_flag("symmetric", symmetric),
          .input_granularity = granularity.is_none() ? std::nullopt
                                                     : std::optional(to_granularity(
                                                           "input_granularity", granularity))};
}

void make_matmul(MatMul* self, handle context, handle weights, handle quantization, handle bias,
                 handle activation, handle transpose_input, handle transpose_weights,
                 handle symmetric, handle input_granularity, handle gate, handle gate_quantization,
                 handle gate_bias, handle name, handle varying_rows) {
  const std::string label = to_text("name", name);
  const Context owner = to_context(context);
  const OptionalArray offsets("bias", bias);
  const OptionalArray gate_offsets("gate_bias", gate_bias);
  MatMulOptions options = matmul_options(offsets, activation, transpose_input, transpose_weights,
                                         symmetric, input_granularity);
  options.gate_bias = gate_offsets.view();
  options.name = label;
  options.varying_rows = to_flag("varying_rows", varying_rows);
  const auto make = [&](const auto& up, const auto* gates) {
    without_gil([&] {
      new (self)
          MatMul(gates ? MatMul::gated(owner, *gates, up, options) : MatMul(owner, up, options));
    });
  };
  const nb::object block_class = helper("BlockWeights");
  const bool in_blocks = nb::isinstance(weights, block_class);
  if (!gate.is_none() && nb::isinstance(gate, block_class) != in_blocks) {
    refuse_type("gate", gate,
                in_blocks ? "a qfuse.BlockWeights, as weights is" : "an array, as weights is");
  }
  if (gate.is_none() && !gate_quantization.is_none())
    tf_ops::refuse("gate_quantization", "is given, expected it only with a gate");
  if (in_blocks) {
    if (!quantization.is_none() || !gate_quantization.is_none()) {
      tf_ops::refuse(quantization.is_none() ? "gate_quantization" : "quantization",
                     "is given, expected None since blocks have their own scales");
    }
    std::optional<BorrowedBlocks> gates;
    if (!gate.is_none()) gates.emplace("gate", gate);
    return make(BorrowedBlocks("weights", weights).weights, gates ? &gates->weights : nullptr);
  }
  const Array matrix("weights", weights, quantization, Rows::kAnyStride);
  const OptionalArray gates("gate", gate, gate_quantization, Rows::kAnyStride);
  const std::optional<ConstTensorView> gate_view = gates.view();
  make(ConstTensorView(matrix.view), gate_view ? &*gate_view : nullptr);
}

/// The last argument is `symmetric`, or a transposed convolution's `output_padding`.
template <typename Op, typename Options>
void make_convolution(Op* self, handle context, handle weights, handle quantization, handle bias,
                      handle activation, handle strides, handle dilations, handle padding,
                      handle groups, handle layout, handle name, handle last) {
  const std::string label = to_text("name", name);
  const Context owner = to_context(context);
  const Array filter("weights", weights, quantization);
  const OptionalArray offsets("bias", bias);
  Options options{
      .bias = offsets.view(),
      .activation = to_activation(activation),
      .strides = to_size("strides", strides),
      .dilations = to_size("dilations", dilations),
      .padding = to_padding(padding),
      .groups = to_integer("groups", groups),
      .layout = static_cast<FilterLayout>(to_index("layout", layout, {"HWIO", "OIHW", "OHWI"})),
      .name = label};
  if constexpr (std::is_same_v<Op, Convolution>) {
    options.symmetric = to_flag("symmetric", last);
  } else {
    options.output_padding = to_size("output_padding", last);
  }
  without_gil([&] { new (self) Op(owner, filter.view, options); });
}

nb::object run_matmul(handle context, handle input, handle weights, handle input_quantization,
                      handle weight_quantization, handle output_quantization, handle dtype,
                      handle bias, handle activation, handle transpose_input,
                      handle transpose_weights, handle symmetric, handle input_granularity,
                      handle residual, handle residual_quantization, handle out) {
  const Array matrix("weights", weights, weight_quantization, Rows::kAnyStride);
  const OptionalArray offsets("bias", bias);
  const OneCallMatMul op{to_context(context), matrix.view,
                         matmul_options(offsets, activation, transpose_input, transpose_weights,
                                        symmetric, input_granularity)};
  return run(op, input, input_quantization, output_quantization, dtype, residual,
             residual_quantization, out);
}

}  // namespace

void bind_products(nb::module_& module) {
  nb::class_<SizedPlan> sized_plan(module, "Plan");
  define(sized_plan, "run", run<SizedPlan>);
  sized_plan.def(
      "facts",
      [](const SizedPlan& self) {
        const Plan& p = self.plan;
        return nb::make_tuple(p.kernel(), p.implementation(), p.is_reference(),
                              p.workspace_bytes());
      },
      kInCall);
  define(sized_plan, "arguments", arguments_of_plan);
  auto matmul_op = bind_op<MatMul>(module, "MatMul");
  define(matmul_op, "__init__", make_matmul);
  auto convolution_op = bind_op<Convolution>(module, "Convolution");
  define(convolution_op, "__init__", make_convolution<Convolution, ConvolutionOptions>);
  auto transposed_op = bind_op<TransposedConvolution>(module, "TransposedConvolution");
  define(transposed_op, "__init__",
         make_convolution<TransposedConvolution, TransposedConvolutionOptions>);
  define(module, "matmul", run_matmul);
}

}  // namespace qfuse::python
