#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tools/hosts/onnxruntime/host.h"

namespace qfuse::ort {

/// Why qfuse leaves a node to ONNX Runtime, in words for the user.
class Declined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An index into the graph's values.
using ValueId = int;
inline constexpr ValueId kNoValue = -1;

using Integers = std::vector<std::int64_t>;

/// An initializer that no run can override. It is borrowed from the graph.
struct Constant {
  [[nodiscard]] std::int64_t size() const { return shape.elements(); }
  [[nodiscard]] bool is_real() const { return type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  [[nodiscard]] bool has_four_bits() const {
    return type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4 ||
           type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4;
  }
  /// Both decline other types.
  [[nodiscard]] std::span<const float> reals() const;
  [[nodiscard]] std::int64_t integer(std::int64_t index) const;

  ONNXTensorElementDataType type;
  Shape shape;
  const void* data;
};

/// What the model says of a value before it runs. The type is certain, and the shape only a hint.
struct Declaration {
  static constexpr std::int64_t kUnknown = -1;

  [[nodiscard]] bool is_static() const;

  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  bool has_rank = false;
  Shape shape{};
};

/// As "float16", for a reason.
std::string name_of(ONNXTensorElementDataType type);

class Node {
 public:
  /// `reading` is the graph's count of start_reading().
  Node(const OrtApi& api, const OrtNode* of_handle, const int& reading);

  /// kNoValue if it is left out.
  [[nodiscard]] ValueId input(int index) const {
    return index >= 0 && index < std::ssize(inputs) ? inputs[index] : kNoValue;
  }
  [[nodiscard]] ValueId output(int index = 0) const {
    return index < std::ssize(outputs) ? outputs[index] : kNoValue;
  }
  /// Of a node with two inputs, the one that is not `value`.
  [[nodiscard]] ValueId other_input(ValueId value) const {
    return input(input(0) == value ? 1 : 0);
  }

  [[nodiscard]] std::int64_t integer(std::string_view attribute, std::int64_t absent) const;
  [[nodiscard]] float real(std::string_view attribute, float absent) const;
  [[nodiscard]] std::string text(std::string_view attribute, std::string_view absent) const;
  [[nodiscard]] Integers integers(std::string_view attribute, const Integers& absent = {}) const;
  /// Counts as read the attributes that can make no difference to the caller.
  void ignore(std::initializer_list<std::string_view> attributes) const;
  /// One that was not read since Graph::start_reading(), or null.
  [[nodiscard]] const std::string* unread_attribute() const;

  const OrtNode* handle;
  std::size_t id = 0;
  std::string name;
  /// With its domain in front, unless that is ONNX's own.
  std::string op;
  /// The opset in which its op last changed.
  int since_version = 0;
  /// Whether a provider that comes before qfuse has it.
  bool is_assigned = false;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The inputs, and what the graphs within an If or a Loop read.
  std::vector<ValueId> reads;

 private:
  struct Attribute {
    const OrtOpAttr* handle;
    std::string name;
    mutable int read_in = 0;
  };

  /// Counts it as read. Null if the node lacks it.
  const OrtOpAttr* find(std::string_view attribute) const;
  template <typename Element>
  std::optional<std::vector<Element>> read(std::string_view attribute, OrtOpAttrType type) const;

  const OrtApi* api_;
  const int* reading_;
  std::vector<Attribute> attributes_;
};

struct Value {
  const OrtValueInfo* handle;
  std::string name;
  bool is_output = false;
  const Node* producer = nullptr;
  /// Each node once, however many of its inputs this is.
  std::vector<const Node*> readers{};
  /// ONNX Runtime checks the shapes of these in each run.
  bool is_input_of_model = false;
  /// The last reading in which it was asked for as a constant.
  mutable int read_in = 0;
  /// Of a constant that its file does not align.
  mutable std::vector<std::int64_t> aligned_copy{};
};

/// The graph that ONNX Runtime offers, valid while it is offered.
class Graph {
 public:
  using NameTest = std::function<bool(const std::string&)>;

  /// `is_supplied` tells the initializers that the host replaces.
  Graph(const OrtApi& api, const OrtGraph* graph, NameTest is_supplied = {});
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Each comes after those that it reads from.
  [[nodiscard]] std::span<const Node> nodes() const { return nodes_; }
  [[nodiscard]] std::size_t position(const Node& node) const { return &node - nodes_.data(); }
  [[nodiscard]] std::size_t value_count() const { return values_.size(); }
  /// Declines kNoValue, as declaration() does.
  [[nodiscard]] const Value& value(ValueId id) const;
  [[nodiscard]] Declaration declaration(ValueId id) const;
  /// Declines one that the host supplies, whose values are not to be had.
  [[nodiscard]] std::optional<Constant> constant(ValueId id) const;
  /// The value of a float constant that has one element and adds no axis to a vector.
  [[nodiscard]] std::optional<float> scalar(ValueId id) const;
  /// Whether it has one element in every run, whatever the declared shapes say.
  [[nodiscard]] bool has_one_element(ValueId id) const;
  /// Whether it is a scalar of the graph around this one, whose nodes a provider cannot see.
  [[nodiscard]] bool is_outer_scalar(ValueId id) const;

  /// From here on the graph notes which attributes and constants are read.
  void start_reading() const { ++reading_; }
  [[nodiscard]] bool was_read(ValueId id) const { return value(id).read_in == reading_; }

 private:
  void sort_nodes();
  [[nodiscard]] std::optional<Constant> find_constant(ValueId id) const;

  const OrtApi& api_;
  NameTest is_supplied_;
  mutable int reading_ = 1;
  std::vector<Node> nodes_;
  std::vector<Value> values_;
};

/// The names of a node's inputs and outputs.
std::vector<std::string> input_names(const OrtApi& api, const OrtNode* node);
std::vector<std::string> output_names(const OrtApi& api, const OrtNode* node);

}  // namespace qfuse::ort
