#include "tools/bench/product.h"

#include <algorithm>
#include <memory>
#include <type_traits>

#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "tools/bench/cliffs.h"
#include "tools/bench/onednn.h"
#include "tools/bench/product_data.h"

namespace qfuse::bench {
namespace {

using Data = std::shared_ptr<const ProductData>;

template <typename Op>
Op make_op(const Context& context, const ProductData& data) {
  const Case& c = data.spec;
  const Activation activation = c.linear ? Activation::none() : Activation::relu();
  // The hand-held primitive is likewise made without zero points where there are none.
  const bool symmetric = !c.input_zero_point && !c.linear;
  ConstTensorView weights = data.weights;
  if constexpr (std::is_same_v<Op, MatMul>) {
    weights.shape = {weights.shape[2], weights.shape[3]};
    return MatMul(context, weights,
                  {.bias = data.bias, .activation = activation, .symmetric = symmetric});
  } else {
    const auto [above, beside] = c.padding();
    return Convolution(context, weights,
                       {.bias = data.bias,
                        .activation = activation,
                        .strides = c.stride,
                        .padding = {above, above, beside, beside},
                        .groups = data.groups,
                        .symmetric = symmetric});
  }
}

/// The arguments of a call, with an output of its own.
struct Call {
  explicit Call(const Data& operands)
      : data(operands), input(data->input), output(data->initial_output.clone()) {
    if (data->spec.is_matmul()) {
      input.shape = {input.shape[2], input.shape[3]};
      output.shape = {output.shape[2], output.shape[3]};
    }
    if (data->spec.residual) {
      options.residual =
          ConstTensorView{output.data, output.type, output.shape, data->residual_quantization};
    }
  }

  template <typename Op>
  [[nodiscard]] Plan plan(const Op& op) const {
    PlanOptions plan_options;
    if (options.residual) plan_options.residual = options.residual->spec();
    return op.plan(input.spec(), output.spec(), plan_options);
  }

  /// Binds the arguments to an op or a plan.
  template <typename Runnable>
  [[nodiscard]] std::function<void()> on(const Runnable& runnable) const {
    return [runnable, call = *this] { runnable.run(call.input, call.output, call.options); };
  }

  Data data;
  ConstTensorView input;
  Tensor output;
  RunOptions options;
};

template <typename Op>
Contender steady_state(const Data& data, const ContextOptions& options) {
  const Call call(data);
  const Context context(options);
  forget_onednn_primitives();
  const double start = now();
  const Op op = make_op<Op>(context, *data);
  const Plan plan = call.plan(op);
  const double seconds = now() - start;
  return {.run = call.on(op),
          .context = context,
          .output = call.output,
          .implementation = plan.implementation(),
          .setup_seconds = seconds};
}

/// Each run starts from the plain weights and from empty caches, oneDNN's included.
template <typename Op>
Contender first_call(const Data& data, const ContextOptions& options) {
  const Call call(data);
  return {.run =
              [call, context = Context(options)] {
                context.clear_cache();
                forget_onednn_primitives();
                make_op<Op>(context, *call.data).run(call.input, call.output, call.options);
              },
          .output = call.output};
}

/// The steady state of an op that has been planned for many other sizes and output types.
template <typename Op>
Contender many_shapes(const Data& data, const ContextOptions& options) {
  const Call call(data);
  const Op op = make_op<Op>(Context(options), *data);
  for (const std::int64_t size : {1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233}) {
    TensorSpec input = call.input.spec();
    if (data->spec.is_matmul()) {
      input.shape[0] = size;
    } else {
      input.shape[1] = std::max(size, data->spec.kernel.height);
      input.shape[2] = std::max(size, data->spec.kernel.width);
    }
    const DataType type = size % 2 == 0 ? DataType::kFloat32 : DataType::kUInt8;
    static_cast<void>(op.plan(input, {type, op.output_shape(input.shape)}));
  }
  const Plan plan = call.plan(op);
  return {.run = call.on(op),
          .output = call.output,
          .implementation = plan.implementation(),
          .packed_ratio =
              static_cast<double>(op.weight_bytes()) / static_cast<double>(data->weights.bytes())};
}

template <typename Op>
Contender qfuse_contender(const Data& data, const std::string& variant, int threads) {
  const ContextOptions options{.threads = threads,
                               .route = route_of(variant),
                               .allow_saturation = variant == "saturating",
                               .reproducible = variant == "reproducible"};
  if (variant == "first_call") return first_call<Op>(data, options);
  if (variant == "many_shapes") return many_shapes<Op>(data, options);
  return steady_state<Op>(data, options);
}

/// Here two threads means two callers of one op, each of which runs its call alone.
Contender cache_contender(const Data& data, bool held_plan, int callers) {
  const auto op = make_op<MatMul>(Context({.threads = 1}), *data);
  const Call call(data);
  const Plan plan = call.plan(op);
  const auto bind = [&](const Call& c) { return held_plan ? c.on(plan) : c.on(op); };
  return {.run = bind(call),
          .rival = callers > 1 ? bind(Call(data)) : nullptr,
          .output = call.output,
          .implementation = plan.implementation()};
}

Case without_multiplier(Case c) {
  c.name += " with multiplier 1";
  c.dims[1] *= c.multiplier;
  c.multiplier = 1;
  return c;
}

}  // namespace

std::vector<std::string> product_variants(const Case& c) {
  if (c.op == "cache") return {"qfuse", "plan"};
  if (find_cliff(c.name) != nullptr) return {"qfuse", "route_onednn"};
  if (!c.captured.empty()) return {"qfuse", "onednn"};
  std::vector<std::string> variants{"qfuse", "route_onednn", "route_highway", "reproducible",
                                    "onednn"};
  if (c.multiplier > 1) variants.emplace_back("multiplier1");
  // A depthwise kernel never adds two products in 16 bits, so the weights' range is nothing to it.
  if (c.op != "depthwise") {
    variants.emplace_back("saturating");
    for (const std::string variant : {"qfuse", "route_onednn", "route_highway", "onednn"}) {
      variants.push_back(variant + kSevenBitSuffix);
    }
    for (const std::string variant : {"qfuse", "onednn"}) variants.push_back(variant + kBellSuffix);
  }
  variants.insert(variants.end(), {"first_call", "many_shapes"});
  return variants;
}

Contender product_contender(const Case& c, std::string variant, int threads) {
  const Weights weights = variant.ends_with(kSevenBitSuffix) ? Weights::kSevenBit
                          : variant.ends_with(kBellSuffix)   ? Weights::kBell
                                                             : Weights::kUniform;
  if (weights != Weights::kUniform) variant.resize(variant.rfind('_'));
  const Data data = product_data(variant == "multiplier1" ? without_multiplier(c) : c, weights);
  if (c.op == "cache") return cache_contender(data, variant == "plan", threads);
  Contender contender = variant == "onednn" ? onednn_contender(*data, threads)
                        : c.is_matmul()     ? qfuse_contender<MatMul>(data, variant, threads)
                                            : qfuse_contender<Convolution>(data, variant, threads);
  contender.multiply_adds = data->multiply_adds();
  // It has other operands than the case, so its output cannot be compared.
  if (variant == "multiplier1") contender.output = {};
  return contender;
}

}  // namespace qfuse::bench
