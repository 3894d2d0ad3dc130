// Registers qfuse's kernels with TensorFlow, as soon as the plug-in is loaded.

#include <array>
#include <exception>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tools/hosts/tensorflow/c_api.h"
#include "tools/hosts/tensorflow/kernel.h"
#include "tools/hosts/tensorflow/onednn_pass.h"

namespace qfuse::tensorflow {
namespace {

using enum Type;

/// The types that qfuse has for one attribute.
struct Constraint {
  const char* attribute;
  std::vector<Type> types;
};

bool has(std::string_view op, std::string_view part) {
  return op.find(part) != std::string_view::npos;
}

std::vector<Constraint> constraints_of_convolution(std::string_view op) {
  const bool takes_signed = has(op, "Conv2DWithBias") && !has(op, "Depthwise") && !has(op, "Sum");
  const Type output = !has(op, "Requantize") ? kQInt32 : has(op, "Relu") ? kQUInt8 : kQInt8;
  std::vector<Constraint> constraints{
      {"Tinput", {kQUInt8}}, {"Tfilter", {kQInt8}}, {"out_type", {output}}};
  if (takes_signed) constraints[0].types.push_back(kQInt8);
  if (has(op, "Sum")) constraints.push_back({"Tsummand", {has(op, "Signed") ? kQInt8 : kQUInt8}});
  return constraints;
}

std::vector<Constraint> constraints_of(std::string_view op) {
  const std::vector bytes{kQUInt8, kQInt8};
  const std::vector integers{kQUInt8, kQInt8, kQInt32};
  if (has(op, "Conv2D")) return constraints_of_convolution(op);
  if (has(op, "MatMul")) {
    const Type output = has(op, "Dequantize") ? kFloat : has(op, "Requantize") ? kQUInt8 : kQInt32;
    return {{"T1", {kQUInt8}}, {"T2", {kQInt8}}, {"Toutput", {output}}};
  }
  // qfuse has every type that these ops are defined for.
  if (has(op, "Uniform")) return {};
  if (has(op, "Pool") || op == "QuantizeV2") return {{"T", bytes}};
  if (has(op, "Relu")) return {{"Tinput", integers}};
  if (has(op, "Concat")) return {{"T", integers}};
  if (op == "Dequantize") return {{"T", integers}, {"dtype", {kFloat}}};
  std::vector<Constraint> constraints{{has(op, "PerChannel") ? "T" : "Tinput", {kQInt32}}};
  if (has(op, "Requantize")) constraints.push_back({"out_type", bytes});
  return constraints;
}

// TensorFlow passes no data to the function that creates a kernel, so each op has its own.
using Create = void* (*)(KernelConstruction*);
constexpr std::size_t kMostOps = 64;

template <NodeKind kKind, std::size_t... kOp>
constexpr std::array<Create, kMostOps> creators(std::index_sequence<kOp...> /*ops*/) {
  return {[](KernelConstruction* node) {
    return create_kernel(tf_ops::signatures()[kOp], kKind, node);
  }...};
}

struct Registration {
  /// Registers a kernel for each combination of the types.
  void add(std::span<const Constraint> open, int priority,
           const std::vector<std::pair<const char*, Type>>& chosen = {}) const {
    if (!open.empty()) {
      for (const Type type : open.front().types) {
        auto more = chosen;
        more.emplace_back(open.front().attribute, type);
        add(open.subspan(1), priority, more);
      }
      return;
    }
    const Owned<Status> status(api().new_status());
    KernelBuilder* builder =
        api().new_builder(op.c_str(), "CPU", create, run_kernel, destroy_kernel);
    for (const auto& [attribute, type] : chosen) {
      api().constrain_type(builder, attribute, type, status.get());
      check(status);
    }
    if (label != nullptr) api().set_label(builder, label);
    api().set_priority(builder, priority);
    api().register_builder("qfuse", builder, status.get());
    check(status);
  }

  std::string op;
  Create create;
  const char* label = nullptr;
};

void register_kernels(const OpDefinitions& definitions) {
  // TensorFlow's own kernels have the priority 0.
  constexpr int kAboveTensorFlows = 1;
  constexpr int kBelowTensorFlows = -1;
  constexpr auto kIndices = std::make_index_sequence<kMostOps>();
  for (std::size_t i = 0; i < tf_ops::signatures().size(); ++i) {
    const tf_ops::Signature& signature = tf_ops::signatures()[i];
    const std::string op(signature.op->name);
    // An op that has gained an input or an attribute stays with TensorFlow.
    const auto is_known = [&](const std::string& name, NodeKind kind) {
      const auto found = definitions.find(name);
      return found != definitions.end() && reads_all_of(signature, kind, found->second);
    };
    if (!is_known(op, NodeKind::kPlain)) continue;
    const std::vector<Constraint> constraints = constraints_of(op);
    Registration{op, creators<NodeKind::kPlain>(kIndices).at(i)}.add(constraints,
                                                                     kAboveTensorFlows);
    // Types that neither of the two has get an error that names the argument.
    if (!constraints.empty()) {
      Registration{op, creators<NodeKind::kOtherTypes>(kIndices).at(i)}.add({}, kBelowTensorFlows);
    }
    if (is_known("_Mkl" + op, NodeKind::kRewritten)) {
      Registration{"_Mkl" + op, creators<NodeKind::kRewritten>(kIndices).at(i), "QuantizedMklOp"}
          .add(constraints, kAboveTensorFlows);
    }
  }
}

const std::string* failure = nullptr;

[[gnu::constructor]] void on_load() noexcept {
  try {
    const OpDefinitions definitions = read_op_definitions();
    // This comes first, so that a failure leaves TensorFlow as it was.
    keep_matmul_attributes(definitions);
    register_kernels(definitions);
  } catch (const std::exception& error) {
    failure = new (std::nothrow) std::string(error.what());
  }
}

}  // namespace
}  // namespace qfuse::tensorflow

/// Why the kernels are not registered, or null if they are.
extern "C" const char* qfuse_tensorflow_error() {
  using qfuse::tensorflow::failure;
  return failure != nullptr ? failure->c_str() : nullptr;
}
