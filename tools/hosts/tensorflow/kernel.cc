#include "tools/hosts/tensorflow/kernel.h"

#include <algorithm>
#include <array>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "tools/hosts/tensorflow/general/general.h"
#include "tools/hosts/tensorflow/threads.h"
#include "tools/hosts/tensorflow/weight_store.h"
#include "tools/tf_ops/bound_call.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::tensorflow {
namespace {

using tf_ops::Signature;

DataType data_type(std::string_view name, Type type) {
  if (type == Type::kQUInt8) return DataType::kUInt8;
  if (type == Type::kQInt8) return DataType::kInt8;
  if (type == Type::kQInt32 || type == Type::kInt32) return DataType::kInt32;
  if (type == Type::kFloat) return DataType::kFloat32;
  tf_ops::refuse(name, "has TensorFlow's type number {}, expected quint8, qint8, qint32 or float32",
                 static_cast<int>(type));
}

tf_ops::AttributeValue read_attribute(KernelConstruction* node,
                                      const Signature::Attribute& attribute) {
  using enum Signature::Attribute::Kind;
  const std::string name(attribute.name);
  const Owned<Status> status(api().new_status());
  const auto get = [&](auto function, auto... values) {
    function(node, name.c_str(), values..., status.get());
    check(status);
  };
  const auto scalar = [&]<typename T>(Api::GetAttribute<T*> function) {
    T value{};
    get(function, &value);
    return value;
  };
  if (attribute.kind == kInteger) return scalar.operator()<std::int64_t>(api().integer);
  if (attribute.kind == kReal) return scalar.operator()<float>(api().real);
  if (attribute.kind == kFlag) return scalar.operator()<unsigned char>(api().flag) != 0;
  if (attribute.kind == kType) return data_type(name, scalar.operator()<Type>(api().type));
  std::int32_t items = 0;
  std::int32_t bytes = 0;
  get(api().attribute_size, &items, &bytes);
  if (attribute.kind == kText) {
    std::string text(std::max(bytes, 0), '\0');
    get(api().text, text.data(), text.size());
    return text;
  }
  std::vector<std::int64_t> integers(std::max(items, 0));
  if (items > 0) get(api().integers, integers.data(), items);
  return integers;
}

bool has_attribute(KernelConstruction* node, std::string_view name) {
  const Owned<Status> status(api().new_status());
  return api().has_attribute(node, std::string(name).c_str(), status.get());
}

/// TensorFlow takes the values of a range in any shape, and a bias behind axes of length 1.
Shape plain_shape(std::string_view op, std::string_view input, const Shape& shape, bool has_axis) {
  const int rank = shape.rank();
  if (input == "bias" && rank > 1 && shape.elements() == shape[rank - 1]) return {shape[rank - 1]};
  if (input.ends_with("_filter")) return rank > 1 ? Shape{shape.elements()} : shape;
  if (rank == 0 || shape.elements() != 1 || has_axis || op.starts_with("Uniform")) return shape;
  if (op.ends_with("PerChannel") && input.starts_with("input_")) return {1};
  const bool is_range =
      input.find("min") != std::string_view::npos || input.find("max") != std::string_view::npos;
  return is_range ? Shape() : shape;
}

/// TensorFlow aborts if it is asked for a tensor whose size overflows.
std::size_t bytes_of(std::string_view name, DataType type, const Shape& shape) {
  auto bytes = static_cast<std::int64_t>(size_of(type));
  for (const std::int64_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) {
      tf_ops::refuse(name, "would have shape {}, expected a size that int64 can count",
                     to_string(shape));
    }
  }
  return bytes;
}

class KernelCall final : public tf_ops::BoundCall {
 public:
  KernelCall(const Signature& signature, const tf_ops::Attributes& attributes, KernelContext* host)
      : BoundCall(context_for(host), attributes), host_(host) {
    const int count = api().input_count(host);
    tensors_.reserve(count + signature.outputs.size());
    // The one op with lists has three of equal length.
    const auto lists = std::ranges::count(signature.inputs, true, &Signature::Input::is_list);
    const auto length = lists == 0 ? 1 : (count - std::ssize(signature.inputs)) / lists + 1;
    const bool has_axis = integer("axis", -1) >= 0;
    for (const Signature::Input& input : signature.inputs) {
      for (int item = 0; item < (input.is_list ? length : 1); ++item) {
        ConstTensorView view = next_input(input.name, count);
        view.shape = plain_shape(signature.op->name, input.name, view.shape, has_axis);
        bind(input.name, std::move(view));
      }
    }
    inputs_ = tensors_.size();
  }

  TensorView output(std::string_view name, DataType type, const Shape& shape,
                    std::string_view /*cause*/) override {
    const int index = outputs_++;
    const std::size_t bytes = bytes_of(name, type, shape);
    const Type expected = api().output_type(host_, index);
    if (data_type("output", expected) != type) {
      tf_ops::refuse("output", "number {} is {}, which the node does not expect", index,
                     tf_ops::type_name(type));
    }
    if (inputs_ + index == tensors_.size()) {
      Owned<Tensor> allocated(api().allocate_output(host_, index, expected, shape.begin(),
                                                    shape.rank(), bytes, status_.get()));
      if (api().code(status_.get()) != Code::kOk) {
        throw Error(ErrorCode::kOutOfMemory, std::string(name), api().message(status_.get()));
      }
      tensors_.push_back(std::move(allocated));
    }
    const Tensor* tensor = tensors_[inputs_ + index].get();
    if (shape_of(tensor) != shape || api().byte_size(tensor) < bytes) {
      tf_ops::refuse("output", "number {} has shape {}, expected {}", index,
                     to_string(shape_of(tensor)), to_string(shape));
    }
    return {api().data(tensor), type, shape};
  }

  /// TensorFlow allocates each output once, so a second attempt gets those of the first.
  void restart_outputs() { outputs_ = 0; }

 private:
  static Shape shape_of(const Tensor* tensor) {
    std::array<std::int64_t, 256> dimensions;
    const int rank = std::min<int>(api().rank(tensor), dimensions.size());
    for (int axis = 0; axis < rank; ++axis) dimensions[axis] = api().dimension(tensor, axis);
    return Shape(std::span(dimensions).first(rank));
  }

  ConstTensorView next_input(std::string_view name, int count) {
    const auto index = static_cast<int>(tensors_.size());
    if (index >= count) tf_ops::refuse(name, "is missing");
    Tensor* tensor = nullptr;
    api().get_input(host_, index, &tensor, status_.get());
    check(status_);
    tensors_.emplace_back(tensor);
    return {api().data(tensor), data_type(name, api().tensor_type(tensor)), shape_of(tensor)};
  }

  KernelContext* host_;
  const Owned<Status> status_{api().new_status()};
  /// The inputs, and then the outputs.
  std::vector<Owned<Tensor>> tensors_;
  std::size_t inputs_ = 0;
  int outputs_ = 0;
};

std::vector<Signature::Attribute> attributes_of(const Signature& signature, NodeKind kind) {
  using enum Signature::Attribute::Kind;
  std::vector<Signature::Attribute> attributes = signature.attributes;
  if (kind != NodeKind::kRewritten || signature.op->name.find("Conv2D") == std::string_view::npos) {
    return attributes;
  }
  // The pass leaves these at their defaults, but a graph may hold renamed nodes of its own.
  attributes.push_back({"data_format", kText});
  if (std::ranges::count(attributes, "padding_list", &Signature::Attribute::name) == 0) {
    attributes.push_back({"padding_list", kIntegers});
  }
  return attributes;
}

tf_ops::Attributes read_attributes(const Signature& signature, NodeKind kind,
                                   KernelConstruction* node) {
  tf_ops::Attributes attributes;
  for (const Signature::Attribute& attribute : attributes_of(signature, kind)) {
    if (has_attribute(node, attribute.name)) {
      attributes.emplace_back(attribute.name, read_attribute(node, attribute));
    }
  }
  return attributes;
}

// The oneDNN pass says whether the weights come from a Const node.
bool has_constant_weights(KernelConstruction* node) {
  return std::ranges::any_of(std::array{"is_filter_const", "is_weight_const"}, [&](auto name) {
    return has_attribute(node, name) &&
           std::get<bool>(read_attribute(node, {name, Signature::Attribute::Kind::kFlag}));
  });
}

// The library takes only NHWC, and does not read this attribute.
bool has_other_format(const tf_ops::Attributes& attributes) {
  return std::ranges::any_of(attributes, [](const auto& attribute) {
    return attribute.first == "data_format" && std::get<std::string>(attribute.second) != "NHWC";
  });
}

class Kernel {
 public:
  Kernel(const Signature& signature, NodeKind kind, KernelConstruction* node)
      : signature_(signature),
        name_(api().node_name(node).data, api().node_name(node).size),
        attributes_(read_attributes(signature, kind, node)),
        has_general_path_(kind != NodeKind::kOtherTypes && general::has(signature.op->name)),
        needs_general_path_(has_other_format(attributes_)),
        weights_(signature, attributes_,
                 kind == NodeKind::kRewritten && has_constant_weights(node)) {}

  void run(KernelContext* host) {
    const LayerScope layer(name_);
    KernelCall call(signature_, attributes_, host);
    if (!needs_general_path_ && try_library(call)) return;
    call.restart_outputs();
    general::run(signature_.op->name, call);
  }

 private:
  bool try_library(KernelCall& call) {
    const tf_ops::Op& op = *signature_.op;
    try {
      op.prepare != nullptr ? (*weights_.prepared_for(call))(call) : op.run(call);
      return true;
    } catch (const Error& error) {
      const bool is_refusal =
          error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kUnsupported;
      if (!is_refusal || !has_general_path_) throw;
      return false;
    }
  }

  const Signature& signature_;
  const std::string name_;
  const tf_ops::Attributes attributes_;
  const bool has_general_path_;
  const bool needs_general_path_;
  NodeWeights weights_;
};

// NOLINTBEGIN(bugprone-exception-escape): api() cannot throw once a kernel is registered.

/// The exception that is being handled.
Owned<Status> status_of_exception() noexcept {
  Owned<Status> status(api().new_status());
  try {
    throw;
  } catch (const Error& error) {
    const Code code = error.code() == ErrorCode::kOutOfMemory ? Code::kResourceExhausted
                      : error.code() == ErrorCode::kBackend   ? Code::kInternal
                                                              : Code::kInvalidArgument;
    api().set_status(status.get(), code, error.what());
  } catch (const std::bad_alloc&) {
    api().set_status(status.get(), Code::kResourceExhausted, "qfuse is out of memory");
  } catch (const std::exception& error) {
    api().set_status(status.get(), Code::kInternal, error.what());
  }
  return status;
}

}  // namespace

bool reads_all_of(const Signature& signature, NodeKind kind, const OpDefinition& definition) {
  // These repeat what the tensors tell, or only allow a kernel to keep its weights.
  constexpr auto kImplied = std::to_array<std::string_view>(
      {"N", "T", "T1", "T2", "Tbias", "Tfilter", "Tin", "Tinput", "Tsummand", "is_bias_const",
       "is_filter_const", "is_weight_const"});
  const std::vector<Signature::Attribute> attributes = attributes_of(signature, kind);
  const auto is_read = [&](std::string_view name) {
    return std::ranges::count(kImplied, name) > 0 ||
           std::ranges::count(attributes, name, &Signature::Attribute::name) > 0;
  };
  return std::ranges::equal(definition.inputs, signature.inputs, {}, {}, &Signature::Input::name) &&
         definition.outputs.size() == signature.outputs.size() &&
         std::ranges::all_of(definition.attributes, is_read);
}

void* create_kernel(const Signature& signature, NodeKind kind,
                    KernelConstruction* construction) noexcept {
  try {
    return new Kernel(signature, kind, construction);
  } catch (const std::exception&) {
    api().fail_construction(construction, status_of_exception().get());
    return nullptr;
  }
}

void run_kernel(void* kernel, KernelContext* context) noexcept {
  try {
    static_cast<Kernel*>(kernel)->run(context);
  } catch (const std::exception&) {
    api().fail(context, status_of_exception().get());
  }
}

// NOLINTEND(bugprone-exception-escape)

void destroy_kernel(void* kernel) noexcept { delete static_cast<Kernel*>(kernel); }

}  // namespace qfuse::tensorflow
