#include "tools/hosts/tensorflow/kernel.h"

#include <algorithm>
#include <array>
#include <exception>
#include <new>
#include <string>
#include <vector>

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

class KernelCall final : public tf_ops::BoundCall {
 public:
  KernelCall(const Signature& signature, const tf_ops::Attributes& attributes, KernelContext* host)
      : BoundCall(context_for(host), attributes), host_(host) {
    const int count = api().input_count(host);
    tensors_.reserve(count + signature.outputs.size());
    // The one op with lists has three of equal length.
    const auto lists = std::ranges::count(signature.inputs, true, &Signature::Input::is_list);
    const auto length = lists == 0 ? 1 : (count - std::ssize(signature.inputs)) / lists + 1;
    for (const Signature::Input& input : signature.inputs) {
      for (int item = 0; item < (input.is_list ? length : 1); ++item) bind_next(input.name, count);
    }
  }

  TensorView output(std::string_view /*name*/, DataType type, const Shape& shape,
                    std::string_view /*cause*/) override {
    const int index = outputs_++;
    const Type expected = api().output_type(host_, index);
    if (data_type("output", expected) != type) {
      tf_ops::refuse("output", "number {} is {}, which the node does not expect", index,
                     tf_ops::type_name(type));
    }
    tensors_.emplace_back(api().allocate_output(host_, index, expected, shape.begin(), shape.rank(),
                                                shape.elements() * size_of(type), status_.get()));
    check(status_);
    return {api().data(tensors_.back().get()), type, shape};
  }

 private:
  void bind_next(std::string_view name, int count) {
    const auto index = static_cast<int>(tensors_.size());
    if (index >= count) tf_ops::refuse(name, "is missing");
    Tensor* tensor = nullptr;
    api().get_input(host_, index, &tensor, status_.get());
    check(status_);
    tensors_.emplace_back(tensor);
    std::array<std::int64_t, 256> dimensions;
    const int rank = std::min<int>(api().rank(tensor), dimensions.size());
    for (int axis = 0; axis < rank; ++axis) dimensions[axis] = api().dimension(tensor, axis);
    bind(name, {api().data(tensor), data_type(name, api().tensor_type(tensor)),
                Shape(std::span(dimensions).first(rank))});
  }

  KernelContext* host_;
  const Owned<Status> status_{api().new_status()};
  std::vector<Owned<Tensor>> tensors_;
  int outputs_ = 0;
};

tf_ops::Attributes read_attributes(const Signature& signature, KernelConstruction* node) {
  tf_ops::Attributes attributes;
  for (const Signature::Attribute& attribute : signature.attributes) {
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

class Kernel {
 public:
  Kernel(const Signature& signature, bool is_rewritten, KernelConstruction* node)
      : signature_(signature),
        name_(api().node_name(node).data, api().node_name(node).size),
        attributes_(read_attributes(signature, node)),
        weights_(signature, attributes_, is_rewritten && has_constant_weights(node)) {}

  void run(KernelContext* host) {
    const LayerScope layer(name_);
    KernelCall call(signature_, attributes_, host);
    const tf_ops::Op& op = *signature_.op;
    op.prepare != nullptr ? (*weights_.prepared_for(call))(call) : op.run(call);
  }

 private:
  const Signature& signature_;
  const std::string name_;
  const tf_ops::Attributes attributes_;
  NodeWeights weights_;
};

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

void* create_kernel(const Signature& signature, bool is_rewritten,
                    KernelConstruction* construction) noexcept {
  try {
    return new Kernel(signature, is_rewritten, construction);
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

void destroy_kernel(void* kernel) noexcept { delete static_cast<Kernel*>(kernel); }

}  // namespace qfuse::tensorflow
