#include "tools/tf_ops/signatures.h"

#include <algorithm>
#include <initializer_list>

namespace qfuse::tf_ops {
namespace {

using Names = std::initializer_list<std::string_view>;
using Kind = Signature::Attribute::Kind;

bool is_among(std::string_view name, Names names) {
  return std::ranges::find(names, name) != names.end();
}

// A name means the same in every op that has it.
Kind kind_of(std::string_view name) {
  if (is_among(name, {"strides", "dilations", "padding_list", "ksize"})) return Kind::kIntegers;
  if (is_among(name, {"ensure_minimum_range", "clip_value_max"})) return Kind::kReal;
  if (is_among(name, {"narrow_range", "transpose_a", "transpose_b"})) return Kind::kFlag;
  if (name == "padding" || name.ends_with("mode")) return Kind::kText;
  return is_among(name, {"out_type", "Toutput", "Tout", "T", "dtype"}) ? Kind::kType
                                                                       : Kind::kInteger;
}

class Builder {
 public:
  explicit Builder(const Op& op) : signature_{&op} {}

  Builder& inputs(Names names) {
    for (const std::string_view name : names) {
      signature_.inputs.push_back(
          {name, is_among(name, {"values", "input_mins", "input_maxes"}),
           is_among(name, {"filter", "bias", "min_filter", "max_filter", "b", "min_b", "max_b"})});
    }
    return *this;
  }
  Builder& required(Names names) { return attributes(names, true); }
  Builder& optional(Names names) { return attributes(names, false); }
  Signature outputs(Names names) {
    signature_.outputs = names;
    return signature_;
  }

 private:
  Builder& attributes(Names names, bool required) {
    for (const std::string_view name : names) {
      signature_.attributes.push_back({name, kind_of(name), required});
    }
    return *this;
  }

  Signature signature_;
};

bool has(const Op& op, std::string_view part) {
  return op.name.find(part) != std::string_view::npos;
}

Signature of_convolution(const Op& op) {
  Builder b(op);
  b.inputs({"input", "filter"});
  if (has(op, "Bias")) b.inputs({"bias"});
  b.inputs({"min_input", "max_input", "min_filter", "max_filter"});
  if (has(op, "Requantize")) b.inputs({"min_freezed_output", "max_freezed_output"});
  if (has(op, "Sum")) b.inputs({"summand", "min_summand", "max_summand"});
  b.required({"strides", "padding"}).optional({"out_type", "dilations"});
  if (has(op, has(op, "Depthwise") ? "Relu" : "Bias")) b.optional({"padding_list"});
  return b.outputs({"output", "min_output", "max_output"});
}

Signature of_matmul(const Op& op) {
  Builder b(op);
  b.inputs({"a", "b", "bias", "min_a", "max_a", "min_b", "max_b"});
  if (op.name.ends_with("quantize")) b.inputs({"min_freezed_output", "max_freezed_output"});
  b.optional({"Toutput", "transpose_a", "transpose_b", "input_quant_mode"});
  return has(op, "Dequantize") ? b.outputs({"out"}) : b.outputs({"out", "min_out", "max_out"});
}

Signature of_uniform(const Op& op) {
  Builder b(op);
  if (has(op, "Requantize")) {
    return b
        .inputs(
            {"input", "input_scales", "input_zero_points", "output_scales", "output_zero_points"})
        .required({"Tout", "input_quantization_min_val", "input_quantization_max_val",
                   "output_quantization_min_val", "output_quantization_max_val"})
        .optional({"input_quantization_axis", "output_quantization_axis"})
        .outputs({"output"});
  }
  has(op, "Clip") ? b.inputs({"operand", "min", "max"}) : b.inputs({"input"});
  if (!has(op, "Clip")) has(op, "Dequantize") ? b.optional({"Tout"}) : b.required({"Tout"});
  return b.inputs({"scales", "zero_points"})
      .required({"quantization_min_val", "quantization_max_val"})
      .optional({"quantization_axis"})
      .outputs({"output"});
}

Signature of_requantization(const Op& op) {
  Builder b(op);
  b.inputs({"input", "input_min", "input_max"});
  if (has(op, "Range")) {
    if (has(op, "PerChannel")) b.required({"clip_value_max"});
    return b.outputs({"output_min", "output_max"});
  }
  b.inputs({"requested_output_min", "requested_output_max"});
  has(op, "PerChannel") ? b.optional({"out_type"}) : b.required({"out_type"});
  return b.outputs({"output", "output_min", "output_max"});
}

Signature signature_of(const Op& op) {
  if (has(op, "Conv2D")) return of_convolution(op);
  if (has(op, "MatMul")) return of_matmul(op);
  if (has(op, "Uniform")) return of_uniform(op);
  if (has(op, "Requantiz")) return of_requantization(op);
  Builder b(op);
  if (has(op, "Pool")) {
    return b.inputs({"input", "min_input", "max_input"})
        .required({"ksize", "strides", "padding"})
        .outputs({"output", "min_output", "max_output"});
  }
  if (has(op, "Relu")) {
    b.inputs({"features"});
    if (has(op, "ReluX")) b.inputs({"max_value"});
    return b.inputs({"min_features", "max_features"})
        .optional({"out_type"})
        .outputs({"activations", "min_activations", "max_activations"});
  }
  if (has(op, "Concat")) {
    return b.inputs({"concat_dim", "values", "input_mins", "input_maxes"})
        .outputs({"output", "output_min", "output_max"});
  }
  b.inputs({"input", "min_range", "max_range"});
  if (has(op, "Dequantize")) {
    return b.optional({"mode", "narrow_range", "axis", "dtype"}).outputs({"output"});
  }
  return b.required({"T"})
      .optional({"mode", "round_mode", "narrow_range", "axis", "ensure_minimum_range"})
      .outputs({"output", "output_min", "output_max"});
}

}  // namespace

const std::vector<Signature>& signatures() {
  // Never destroyed, since a host's threads may outlive the library's statics.
  static const auto* const all = [] {
    auto* made = new std::vector<Signature>;
    for (const Op& op : all_ops()) made->push_back(signature_of(op));
    return made;
  }();
  return *all;
}

}  // namespace qfuse::tf_ops
