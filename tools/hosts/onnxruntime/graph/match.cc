#include "tools/hosts/onnxruntime/graph/match.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <sstream>
#include <utility>

namespace qfuse::ort {

void check_scale(float scale, bool of_weights) {
  const float least = of_weights ? 0 : 1e-9F;
  constexpr float kLargest = 1e4F;
  if (scale >= least && scale <= kLargest) return;
  std::ostringstream text;
  text << "it has the scale " << scale << ", and qfuse takes " << least << " to " << kLargest;
  throw Declined(text.str());
}

bool Match::is_free(const Node& node) const {
  return !node.is_assigned && !claims.is_taken[graph.position(node)];
}

const Node* Match::producer(ValueId value, std::string_view op) const {
  const Node* node = graph.value(value).producer;
  return node != nullptr && node->op == op && is_free(*node) ? node : nullptr;
}

const Node* Match::reader(ValueId value, std::string_view op) const {
  for (const Node* node : graph.value(value).readers) {
    if (node->op == op && is_free(*node)) return node;
  }
  return nullptr;
}

const Node* Match::only_reader(ValueId value) const {
  const Value& read = graph.value(value);
  return !read.is_output && read.readers.size() == 1 && is_free(*read.readers[0]) ? read.readers[0]
                                                                                  : nullptr;
}

const Node* Match::only_reader(ValueId value, std::string_view op) const {
  const Node* node = only_reader(value);
  return node != nullptr && node->op == op ? node : nullptr;
}

bool Match::stays_within(ValueId value, const std::vector<const Node*>& nodes) const {
  if (value == kNoValue) return true;
  const auto is_within = [&](const Node* node) { return std::ranges::count(nodes, node) > 0; };
  return !graph.value(value).is_output &&
         std::ranges::all_of(graph.value(value).readers, is_within);
}

bool Match::try_cover(const std::vector<const Node*>& nodes) {
  if (std::ranges::count(nodes, nullptr) > 0) return false;
  for (const Node* node : nodes) {
    if (node != nodes.back() && !stays_within(node->output(), nodes)) return false;
    // A result of the nodes so far is hidden from here on too.
    for (const ValueId input : node->reads) {
      if (std::ranges::count(nodes_, graph.value(input).producer) > 0 &&
          !stays_within(input, nodes))
        return false;
    }
  }
  nodes_.insert(nodes_.end(), nodes.begin(), nodes.end());
  return true;
}

bool Match::try_absorb(const Node& node) {
  if (!std::ranges::all_of(node.outputs, [&](ValueId id) { return stays_within(id, nodes_); }))
    return false;
  for (const ValueId value : node.outputs) std::erase(unit_.reads, value);
  cover(node);
  return true;
}

const Node& Match::cover_dequantize(ValueId real, std::string_view role) {
  const Node* node = producer(real, "DequantizeLinear");
  if (node == nullptr) throw Declined(std::string(role) + " is not quantized");
  if (only_reader(real) == nullptr)
    throw Declined(std::string(role) + " is dequantized for other readers too");
  node->ignore({"output_dtype"});  // finish() checks the type that it gives.
  cover(*node);
  return *node;
}

Codes Match::dequantized(ValueId real, std::string_view role) {
  const Node& node = cover_dequantize(real, role);
  node.ignore({"axis", "block_size"});  // There is only one scale.
  return use(codes(node.input(0), node.input(1), node.input(2)));
}

Codes Match::quantized(ValueId real) {
  const Node* node = only_reader(real, "QuantizeLinear");
  if (node == nullptr || node->input(0) != real) throw Declined("its output is needed as floats");
  Codes result = quantized_by(*node);
  cover(*node);
  return result;
}

Codes Match::quantized_by(const Node& node) const {
  Codes result = codes(node.output(), node.input(1), node.input(2));
  const std::int64_t precision = node.integer("precision", 0);
  if (precision != 0 && precision != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    throw Declined("its output is quantized in another precision than float32");
  // There is only one scale, codes() has checked the type, and integers always saturate.
  node.ignore({"axis", "block_size", "output_dtype", "saturate"});
  return result;
}

Codes Match::codes(ValueId value, ValueId scale, ValueId zero_point) const {
  const ONNXTensorElementDataType declared = graph.declaration(value).type;
  const DataType type = data_type_of(declared).value_or(DataType::kFloat32);
  if (size_of(type) != 1)
    throw Declined("a tensor's codes are " + name_of(declared) +
                   ", and qfuse takes uint8 and int8");
  const auto single = [&](ValueId id) {
    const std::optional<Constant> constant = graph.constant(id);
    if (!constant) throw Declined("a scale or a zero point is not a constant");
    if (constant->size() != 1)
      throw Declined("a tensor that is no weight is quantized along an axis");
    return *constant;
  };
  Codes result{value, type, {.scale = single(scale).reals()[0]}};
  check_scale(result.quantization.scale);
  if (zero_point == kNoValue) return result;
  const Constant point = single(zero_point);
  if (point.type != declared)
    throw Declined("a zero point is " + name_of(point.type) + ", and its tensor " +
                   name_of(declared));
  result.quantization.zero_point = static_cast<std::int32_t>(point.integer(0));
  return result;
}

DataType Match::use(ValueId value, std::initializer_list<DataType> types) {
  const ONNXTensorElementDataType declared = graph.declaration(value).type;
  const std::optional<DataType> type = carried_type_of(declared);
  if (!type || std::ranges::count(types, *type) == 0) {
    throw Declined("an input is " + name_of(declared) + ", where qfuse takes " +
                   (*types.begin() == kInt64 ? "int64" : to_string(*types.begin())));
  }
  unit_.reads.push_back(value);
  if (const std::optional<Unit::KeptConstant> kept = keep(value)) unit_.constants.push_back(*kept);
  return *type;
}

DataType Match::carried_type(ValueId value) const {
  const ONNXTensorElementDataType declared = graph.declaration(value).type;
  if (const std::optional<DataType> type = carried_type_of(declared)) return *type;
  throw Declined("it has a tensor that is " + name_of(declared));
}

std::optional<Unit::KeptConstant> Match::keep(ValueId value) const {
  const std::optional<Constant> constant = graph.constant(value);
  if (!constant) return std::nullopt;
  if (!claims.constants.contains(value)) {
    const DataType type = carried_type(value);
    const auto* bytes = static_cast<const std::byte*>(constant->data);
    claims.constants[value] = {value, type, constant->shape,
                               std::make_shared<const std::vector<std::byte>>(
                                   bytes, bytes + constant->size() * element_bytes(type))};
  }
  return claims.constants.at(value);
}

Codes Match::use(const Codes& tensor) {
  use(tensor.value, {tensor.type});
  return tensor;
}

Layout Match::layout_of_inputs() const {
  const auto is_last = [&](ValueId value) -> bool { return claims.is_channels_last[value]; };
  return std::ranges::any_of(unit_.reads, is_last) ? Layout::kChannelsLast : Layout::kOnnx;
}

Layer Match::share(std::initializer_list<std::span<const std::byte>> parts,
                   const std::function<Layer()>& make) const {
  std::vector<XXH128_hash_t> digests;
  for (const std::span<const std::byte> part : parts)
    digests.push_back(XXH3_128bits(part.data(), part.size()));
  const XXH128_hash_t all = XXH3_128bits(digests.data(), bytes_of(digests).size());
  const SharedLayers::key_type key(all.low64, all.high64);
  const auto known = claims.layers.find(key);
  return known != claims.layers.end() ? known->second
                                      : claims.layers.emplace(key, make()).first->second;
}

int Match::rank_of_broadcast_constants() const {
  int rank = 0;
  for (const Node* node : nodes_) {
    if (node->op != "Add" && node->op != "Mul" && node->op != "Div") continue;
    for (const ValueId value : node->reads) {
      if (const std::optional<Constant> constant = graph.constant(value))
        rank = std::max(rank, constant->shape.rank());
    }
  }
  return rank;
}

void Match::check_understood(const Node& node) const {
  if (const std::string* attribute = node.unread_attribute())
    throw Declined(node.op + " has the attribute " + *attribute +
                   ", which qfuse does not take here");
  for (const ValueId value : node.reads) {
    if (graph.was_read(value) || std::ranges::count(unit_.reads, value) > 0 ||
        std::ranges::count(nodes_, graph.value(value).producer) > 0)
      continue;
    throw Declined(node.op + " has the input " + graph.value(value).name +
                   ", which qfuse does not take here");
  }
  for (const ValueId value : node.outputs) {
    if (value == kNoValue) continue;
    if (const ONNXTensorElementDataType type = graph.declaration(value).type;
        !(carries_any_type ? carried_type_of(type) : data_type_of(type)))
      throw Declined(node.op + " gives " + name_of(type) + ", and qfuse computes in float32");
  }
}

Unit Match::finish(const std::vector<Codes>& results, Layout layout,
                   std::function<void(Frame&)> run) {
  std::vector<ValueId> writes;
  for (const Codes& result : results) {
    const ONNXTensorElementDataType declared = graph.declaration(result.value).type;
    if (carried_type_of(declared) != result.type)
      throw Declined("its output is " + name_of(declared) + ", where qfuse gives " +
                     to_string(result.type));
    writes.push_back(result.value);
  }
  const auto has = [](const std::vector<ValueId>& values, ValueId value) {
    return std::ranges::count(values, value) > 0;
  };
  for (const Node* node : nodes_) {
    check_understood(*node);
    for (const ValueId value : node->outputs) {
      if (has(unit_.reads, value) || (!has(writes, value) && !stays_within(value, nodes_))) {
        throw Declined("a value within the nodes that qfuse would fuse is needed elsewhere");
      }
    }
    unit_.nodes.push_back(graph.position(*node));
  }
  std::ranges::sort(unit_.nodes);
  unit_.nodes.erase(std::unique(unit_.nodes.begin(), unit_.nodes.end()), unit_.nodes.end());
  for (const std::size_t position : unit_.nodes) claims.is_taken[position] = true;
  for (const ValueId value : writes)
    claims.is_channels_last[value] = layout == Layout::kChannelsLast;
  unit_.writes = std::move(writes);
  unit_.run = std::move(run);
  return std::move(unit_);
}

}  // namespace qfuse::ort
