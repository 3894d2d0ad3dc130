#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "tools/hosts/onnxruntime/attention/heads.h"
#include "tools/hosts/onnxruntime/graph/match.h"

namespace qfuse::ort {

/// The inputs and outputs of one of the attention nodes, most of which are optional.
class NodeIo {
 public:
  /// Takes the first `outputs`, which are all of one float type.
  NodeIo(Match& match, int outputs) : inputs_(match.anchor.inputs.size(), kNoValue) {
    match.carries_any_type = true;
    type = match.carried_type(match.anchor.output());
    if (type != DataType::kFloat32 && type != DataType::kFloat16)
      throw Declined("it is neither of float32 nor of float16");
    for (int index = 0; index < std::ssize(match.anchor.outputs); ++index) {
      const ValueId value = match.anchor.output(index);
      if (value != kNoValue && index >= outputs) throw Declined("its scores are an output");
      outputs_.push_back(value);
    }
  }

  /// Declares that the unit reads those of the inputs that the node has.
  void use(Match& match, std::initializer_list<int> indices,
           std::initializer_list<DataType> types) {
    for (const int index : indices) {
      if (match.anchor.input(index) != kNoValue)
        match.use(inputs_[index] = match.anchor.input(index), types);
    }
  }

  [[nodiscard]] bool has(int index) const {
    return index < std::ssize(inputs_) && inputs_[index] != kNoValue;
  }
  [[nodiscard]] Strided read(Frame& frame, int index) const {
    return Strided::of(frame.read(inputs_.at(index)));
  }
  [[nodiscard]] std::optional<Strided> find(Frame& frame, int index) const {
    return has(index) ? std::optional(read(frame, index)) : std::nullopt;
  }
  [[nodiscard]] ValueId output(int index = 0) const {
    return index < std::ssize(outputs_) ? outputs_[index] : kNoValue;
  }
  /// A temporary tensor if the node lacks that output.
  [[nodiscard]] Strided write(Frame& frame, int index, const Shape& shape) const {
    return Strided::of(output(index) == kNoValue ? frame.temporary(type, shape)
                                                 : frame.write(output(index), type, shape));
  }
  /// Keys or values after those of the input `past`, also written to the output `present`.
  [[nodiscard]] Strided extended(Frame& frame, const Strided& fresh, int past, int present) const {
    if (!has(past) && output(present) == kNoValue) return fresh;
    const std::optional<Strided> kept = find(frame, past);
    const std::int64_t tokens = fresh.shape[2] + (kept ? kept->size(2) : 0);
    Strided whole = write(frame, present, spliced(fresh.shape, 2, 1, {tokens}));
    join_cache(kept, fresh, whole);
    return whole;
  }

  Unit finish(Match& match, std::function<void(Frame&)> run) const {
    std::vector<Codes> results;
    for (const ValueId value : outputs_) {
      if (value != kNoValue) results.push_back({value, type});
    }
    Unit unit = match.finish(results, Layout::kOnnx, std::move(run));
    unit.products = kProductsOfShortAttention;
    return unit;
  }

  DataType type = DataType::kFloat32;

 private:
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
};

/// ONNX Runtime's own nodes take a scale of 0 for the default.
inline std::optional<float> scale_of(const Node& node) {
  const float scale = node.real("scale", 0);
  if (!std::isfinite(scale)) throw Declined("its scale is not finite");
  return scale == 0 ? std::nullopt : std::optional(scale);
}

inline float soft_cap_of(const Node& node) {
  const float cap = node.real("softcap", 0);
  if (!(cap >= 0) || std::isinf(cap)) throw Declined("its softcap is negative or not finite");
  return cap;
}

inline std::int64_t heads_of(const Node& node, std::string_view attribute) {
  const std::int64_t heads = node.integer(attribute, 0);
  if (heads < 1 || heads > INT32_MAX) throw Declined("it has no valid " + std::string(attribute));
  return heads;
}

}  // namespace qfuse::ort
