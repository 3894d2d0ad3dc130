#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/hosts/onnxruntime/graph/graph.h"
#include "tools/hosts/onnxruntime/layer.h"
#include "tools/hosts/onnxruntime/run/unit.h"

namespace qfuse::ort {

/// Nodes that differ only in their input share their packed weights, also across the branches of an
/// If. The key is a digest of all that the layer is made from.
using SharedLayers = std::map<std::pair<std::uint64_t, std::uint64_t>, Layer>;

/// What the matches in one graph share.
struct Claims {
  Claims(const Graph& of_graph, const Context& of_context, SharedLayers& of_layers)
      : graph(of_graph),
        context(of_context),
        layers(of_layers),
        is_taken(graph.nodes().size()),
        is_channels_last(graph.value_count()) {}

  const Graph& graph;
  Context context;
  SharedLayers& layers;
  /// MatMulNBits' accuracy_level for a MatMul whose weights are in blocks.
  std::int64_t accuracy_level = 4;
  /// Whether the user permits 8-bit input at any accuracy_level.
  bool int8_input_for_blocks = false;
  /// Whether the user asks for a dynamic range for each row.
  bool per_token = false;
  /// The positions of the nodes whose units can take such ranges.
  std::set<std::size_t> take_rows;
  /// Units that read one constant share their copy of it.
  std::map<ValueId, Unit::KeptConstant> constants;
  /// By a node's position, and by a value's id.
  std::vector<bool> is_taken;
  std::vector<bool> is_channels_last;
};

/// A tensor of 8-bit codes that is quantized as a whole, or one of sums or floats.
struct Codes {
  ValueId value = kNoValue;
  DataType type = DataType::kUInt8;
  Quantization quantization{};
};

/// Collects the nodes around an anchor that one unit will stand for. Any step may throw Declined.
class Match {
 public:
  Match(Claims& of_claims, const Node& of_anchor)
      : claims(of_claims), graph(claims.graph), anchor(of_anchor), nodes_{&anchor} {
    graph.start_reading();
  }

  [[nodiscard]] bool is_free(const Node& node) const;
  /// These give a free node of the kind `op`, or null.
  [[nodiscard]] const Node* producer(ValueId value, std::string_view op) const;
  [[nodiscard]] const Node* reader(ValueId value, std::string_view op) const;
  /// The free node that reads `value`, if nothing else needs it.
  [[nodiscard]] const Node* only_reader(ValueId value) const;
  [[nodiscard]] const Node* only_reader(ValueId value, std::string_view op) const;

  /// Adds the nodes, if none is null and they hide no value from others. The last gives the result.
  bool try_cover(const std::vector<const Node*>& nodes);
  void cover(const Node& node) { nodes_.push_back(&node); }
  /// Adds a node whose outputs the unit was to read, if no other node needs them.
  bool try_absorb(const Node& node);

  /// Covers the DequantizeLinear that gives `real`. `role` is as "its input".
  const Node& cover_dequantize(ValueId real, std::string_view role);
  /// The same for a tensor that the unit reads.
  Codes dequantized(ValueId real, std::string_view role);
  /// Covers the QuantizeLinear that alone reads `real`, and gives its output.
  Codes quantized(ValueId real);
  /// The output of a QuantizeLinear.
  [[nodiscard]] Codes quantized_by(const Node& node) const;
  /// The codes that a node of the operator form reads or writes. The last two must be constants.
  [[nodiscard]] Codes codes(ValueId value, ValueId scale, ValueId zero_point) const;

  /// Declares that the unit reads a tensor when it runs, and declines other types than those.
  DataType use(ValueId value, std::initializer_list<DataType> types);
  Codes use(const Codes& tensor);
  /// Declines a type that no unit can read.
  [[nodiscard]] DataType carried_type(ValueId value) const;
  /// A copy of a constant that outlasts the graph.
  [[nodiscard]] std::optional<Unit::KeptConstant> keep(ValueId value) const;

  /// The layer that was made from the same bytes before, or else a new one.
  Layer share(std::initializer_list<std::span<const std::byte>> parts,
              const std::function<Layer()>& make) const;

  /// Declines unless every attribute, input and type of the covered nodes is accounted for.
  Unit finish(const std::vector<Codes>& results, Layout layout, std::function<void(Frame&)> run);
  /// The highest rank among the constants that the covered nodes broadcast.
  [[nodiscard]] int rank_of_broadcast_constants() const;
  /// Whether the unit reads a tensor that another has left with its channels last.
  [[nodiscard]] Layout layout_of_inputs() const;

  Claims& claims;
  const Graph& graph;
  const Node& anchor;
  /// Whether the covered nodes may give what carried_type() permits.
  bool carries_any_type = false;

 private:
  [[nodiscard]] bool stays_within(ValueId value, const std::vector<const Node*>& nodes) const;
  void check_understood(const Node& node) const;

  std::vector<const Node*> nodes_;
  Unit unit_;
};

template <typename Values>
std::span<const std::byte> bytes_of(const Values& values) {
  return std::as_bytes(std::span(values));
}

/// Declines a scale so extreme that a call could refuse it. That of weights may be as small as 0.
void check_scale(float scale, bool of_weights = false);

}  // namespace qfuse::ort
