#include "tools/hosts/onnxruntime/graph/graph.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>

namespace qfuse::ort {
namespace {

/// A list that the C API gives by two functions, one for its length and one for its items.
template <typename Item, typename Owner>
std::vector<const Item*> list_of(const OrtApi& api, const Owner* owner,
                                 OrtStatus* (*count)(const Owner*, std::size_t*) noexcept,
                                 OrtStatus* (*fill)(const Owner*, const Item**,
                                                    std::size_t) noexcept) {
  std::size_t size = 0;
  check(api, count(owner, &size));
  std::vector<const Item*> items(size);
  if (size > 0) check(api, fill(owner, items.data(), size));
  return items;
}

template <typename Owner>
std::string text_of(const OrtApi& api, const Owner* owner,
                    OrtStatus* (*get)(const Owner*, const char**) noexcept) {
  const char* text = nullptr;
  if (owner != nullptr) check(api, get(owner, &text));
  return text != nullptr ? text : "";
}

std::vector<std::string> names_of(const OrtApi& api,
                                  const std::vector<const OrtValueInfo*>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const OrtValueInfo* value : values)
    names.push_back(text_of(api, value, api.GetValueInfoName));
  return names;
}

}  // namespace

std::vector<std::string> input_names(const OrtApi& api, const OrtNode* node) {
  return names_of(api, list_of(api, node, api.Node_GetNumInputs, api.Node_GetInputs));
}

std::vector<std::string> output_names(const OrtApi& api, const OrtNode* node) {
  return names_of(api, list_of(api, node, api.Node_GetNumOutputs, api.Node_GetOutputs));
}

std::string name_of(ONNXTensorElementDataType type) {
  constexpr std::array kNames{"of no known type",
                              "float32",
                              "uint8",
                              "int8",
                              "uint16",
                              "int16",
                              "int32",
                              "int64",
                              "text",
                              "bool",
                              "float16",
                              "float64",
                              "uint32",
                              "uint64",
                              "complex64",
                              "complex128",
                              "bfloat16",
                              "float8",
                              "float8",
                              "float8",
                              "float8",
                              "uint4",
                              "int4"};
  const auto index = static_cast<std::size_t>(type);
  return index < kNames.size() ? kNames[index] : "of the ONNX type " + std::to_string(index);
}

std::span<const float> Constant::reals() const {
  if (!is_real())
    throw Declined("a scale or a bias is " + name_of(type) + ", and qfuse takes float32");
  return {static_cast<const float*>(data), static_cast<std::size_t>(size())};
}

std::int64_t Constant::integer(std::int64_t index) const {
  const auto nibble = [&] {
    return static_cast<const std::uint8_t*>(data)[index / 2] >> index % 2 * 4 & 15;
  };
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4:
      return nibble();
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4:
      return (nibble() ^ 8) - 8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8:
      return static_cast<const std::uint8_t*>(data)[index];
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8:
      return static_cast<const std::int8_t*>(data)[index];
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      return static_cast<const std::int32_t*>(data)[index];
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
      return static_cast<const std::int64_t*>(data)[index];
    default:
      throw Declined("its codes are " + name_of(type) +
                     ", and qfuse takes integers of 4 or 8 bits");
  }
}

bool Declaration::is_static() const {
  return has_rank && std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

Node::Node(const OrtApi& api, const OrtNode* of_handle, const int& reading)
    : handle(of_handle),
      name(text_of(api, handle, api.Node_GetName)),
      op(text_of(api, handle, api.Node_GetOperatorType)),
      is_assigned(!text_of(api, handle, api.Node_GetEpName).empty()),
      api_(&api),
      reading_(&reading) {
  for (const OrtOpAttr* each :
       list_of(api, handle, api.Node_GetNumAttributes, api.Node_GetAttributes))
    attributes_.push_back({each, text_of(api, each, api.OpAttr_GetName)});
  check(api, api.Node_GetId(handle, &id));
  check(api, api.Node_GetSinceVersion(handle, &since_version));
  const std::string domain = text_of(api, handle, api.Node_GetDomain);
  if (!domain.empty() && domain != "ai.onnx") op = domain + "." + op;
}

const OrtOpAttr* Node::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes_, attribute, &Attribute::name);
  if (found == attributes_.end()) return nullptr;
  found->read_in = *reading_;
  return found->handle;
}

void Node::ignore(std::initializer_list<std::string_view> attributes) const {
  for (const std::string_view attribute : attributes) find(attribute);
}

const std::string* Node::unread_attribute() const {
  for (const Attribute& each : attributes_) {
    if (each.read_in != *reading_) return &each.name;
  }
  return nullptr;
}

template <typename Element>
std::optional<std::vector<Element>> Node::read(std::string_view attribute,
                                               OrtOpAttrType type) const {
  const OrtApi& api = *api_;
  const OrtOpAttr* found = find(attribute);
  if (found == nullptr) return std::nullopt;
  // Without room this fails, and tells the size.
  std::size_t bytes = 0;
  api.ReleaseStatus(api.ReadOpAttr(found, type, nullptr, 0, &bytes));
  std::vector<Element> elements(bytes / sizeof(Element) + 1);
  check(api,
        api.ReadOpAttr(found, type, elements.data(), elements.size() * sizeof(Element), &bytes));
  elements.resize(bytes / sizeof(Element));
  return elements;
}

std::int64_t Node::integer(std::string_view attribute, std::int64_t absent) const {
  return read<std::int64_t>(attribute, ORT_OP_ATTR_INT).value_or(Integers{absent}).at(0);
}

float Node::real(std::string_view attribute, float absent) const {
  return read<float>(attribute, ORT_OP_ATTR_FLOAT).value_or(std::vector{absent}).at(0);
}

std::string Node::text(std::string_view attribute, std::string_view absent) const {
  const std::optional<std::vector<char>> letters = read<char>(attribute, ORT_OP_ATTR_STRING);
  return letters ? std::string(letters->begin(), letters->end()) : std::string(absent);
}

Integers Node::integers(std::string_view attribute, const Integers& absent) const {
  const Integers given = read<std::int64_t>(attribute, ORT_OP_ATTR_INTS).value_or(Integers());
  return given.empty() ? absent : given;
}

Graph::Graph(const OrtApi& api, const OrtGraph* graph, NameTest is_supplied)
    : api_(api), is_supplied_(std::move(is_supplied)) {
  std::unordered_map<std::string, ValueId> ids;
  const auto ids_of = [&](const std::vector<const OrtValueInfo*>& handles) {
    std::vector<ValueId> result;
    for (const OrtValueInfo* handle : handles) {
      const std::string name = text_of(api, handle, api.GetValueInfoName);
      if (!name.empty() && ids.try_emplace(name, values_.size()).second)
        values_.push_back({handle, name});
      result.push_back(name.empty() ? kNoValue : ids.at(name));
    }
    return result;
  };
  for (const OrtNode* handle : list_of(api, graph, api.Graph_GetNumNodes, api.Graph_GetNodes)) {
    Node& node = nodes_.emplace_back(api, handle, reading_);
    node.inputs = ids_of(list_of(api, handle, api.Node_GetNumInputs, api.Node_GetInputs));
    node.outputs = ids_of(list_of(api, handle, api.Node_GetNumOutputs, api.Node_GetOutputs));
    node.reads =
        ids_of(list_of(api, handle, api.Node_GetNumImplicitInputs, api.Node_GetImplicitInputs));
    node.reads.insert(node.reads.end(), node.inputs.begin(), node.inputs.end());
    std::erase(node.reads, kNoValue);
    std::ranges::sort(node.reads);
    node.reads.erase(std::unique(node.reads.begin(), node.reads.end()), node.reads.end());
  }
  for (const ValueId id :
       ids_of(list_of(api, graph, api.Graph_GetNumOutputs, api.Graph_GetOutputs))) {
    if (id != kNoValue) values_[id].is_output = true;
  }
  const OrtNode* parent = nullptr;
  check(api, api.Graph_GetParentNode(graph, &parent));
  for (const ValueId id :
       ids_of(list_of(api, graph, api.Graph_GetNumInputs, api.Graph_GetInputs))) {
    if (id != kNoValue) values_[id].is_input_of_model = parent == nullptr;
  }
  sort_nodes();
}

void Graph::sort_nodes() {
  const auto link = [this] {
    for (Value& value : values_) value.readers.clear();
    for (const Node& node : nodes_) {
      for (const ValueId id : node.reads) values_[id].readers.push_back(&node);
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) values_[id].producer = &node;
      }
    }
  };
  link();
  // The earliest node that is ready goes first, which keeps the model's own order if it can.
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  std::vector<std::ptrdiff_t> missing;
  for (const Node& node : nodes_) {
    missing.push_back(std::ranges::count_if(
        node.reads, [&](ValueId id) { return values_[id].producer != nullptr; }));
    if (missing.back() == 0) ready.push(position(node));
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    sorted.push_back(nodes_[ready.top()]);
    ready.pop();
    for (const ValueId id : sorted.back().outputs) {
      if (id == kNoValue) continue;
      for (const Node* reader : values_[id].readers) {
        if (--missing[position(*reader)] == 0) ready.push(position(*reader));
      }
    }
  }
  if (sorted.size() != nodes_.size()) throw Declined("the graph has a cycle");
  nodes_ = std::move(sorted);
  link();
}

const Value& Graph::value(ValueId id) const {
  if (id == kNoValue) throw Declined("it lacks an input or an output that it needs");
  return values_[id];
}

Declaration Graph::declaration(ValueId id) const {
  if (const std::optional<Constant> fixed = find_constant(id))
    return {fixed->type, true, fixed->shape};
  const OrtTypeInfo* type = nullptr;
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check(api_, api_.GetValueInfoTypeInfo(value(id).handle, &type));
  check(api_, api_.CastTypeInfoToTensorInfo(type, &tensor));
  Declaration result;
  if (tensor == nullptr) return result;
  std::size_t rank = 0;
  check(api_, api_.GetTensorElementType(tensor, &result.type));
  check(api_, api_.GetDimensionsCount(tensor, &rank));
  Integers dims(rank);
  if (rank > 0) check(api_, api_.GetDimensions(tensor, dims.data(), rank));
  result.has_rank = api_.TensorTypeAndShape_HasShape(tensor);
  result.shape = Shape(dims);
  return result;
}

std::optional<Constant> Graph::find_constant(ValueId id) const {
  bool is_constant = false;
  if (id != kNoValue)
    check(api_, api_.ValueInfo_IsConstantInitializer(values_[id].handle, &is_constant));
  const OrtValue* tensor = nullptr;
  if (is_constant) check(api_, api_.ValueInfo_GetInitializerValue(values_[id].handle, &tensor));
  if (tensor == nullptr) return std::nullopt;
  Constant result{};
  const std::int64_t* dims = nullptr;
  std::size_t rank = 0;
  check(api_, api_.GetTensorElementTypeAndShapeDataReference(tensor, &result.type, &dims, &rank));
  check(api_, api_.GetTensorData(tensor, &result.data));
  result.shape = Shape(std::span(dims, rank));
  return result;
}

std::optional<Constant> Graph::constant(ValueId id) const {
  std::optional<Constant> result = find_constant(id);
  if (!result) return result;
  const Value& found = values_[id];
  if (is_supplied_(found.name)) throw Declined("the host supplies its initializer " + found.name);
  found.read_in = reading_;
  const std::size_t element =
      element_bytes(carried_type_of(result->type).value_or(DataType::kUInt8));
  if (reinterpret_cast<std::uintptr_t>(result->data) % element == 0) return result;
  if (found.aligned_copy.empty()) {
    found.aligned_copy.resize(result->size() * element / sizeof(std::int64_t) + 1);
    std::memcpy(found.aligned_copy.data(), result->data, result->size() * element);
  }
  result->data = found.aligned_copy.data();
  return result;
}

bool Graph::has_one_element(ValueId id) const {
  const Node* producer = value(id).producer;
  if (producer != nullptr && producer->op == "Reshape") {
    const std::optional<Constant> shape = find_constant(producer->input(1));
    return shape && shape->size() == 0;
  }
  if (producer != nullptr)
    return producer->op == "DynamicQuantizeLinear" && id != producer->output(0);
  if (is_outer_scalar(id)) return true;
  const Declaration declared = declaration(id);
  return (value(id).is_input_of_model || find_constant(id)) && declared.is_static() &&
         declared.shape.elements() == 1;
}

bool Graph::is_outer_scalar(ValueId id) const {
  bool is_outer = false;
  check(api_, api_.ValueInfo_IsFromOuterScope(value(id).handle, &is_outer));
  if (!is_outer || find_constant(id)) return false;
  const Declaration declared = declaration(id);
  return declared.has_rank && declared.shape.rank() == 0;
}

std::optional<float> Graph::scalar(ValueId id) const {
  const std::optional<Constant> fixed = constant(id);
  if (!fixed || !fixed->is_real() || fixed->size() != 1 || fixed->shape.rank() > 1)
    return std::nullopt;
  return fixed->reals()[0];
}

}  // namespace qfuse::ort
