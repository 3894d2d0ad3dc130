#include "tools/hosts/onnxruntime/attention/steps.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string_view>

#include "qfuse/quantize.h"

namespace qfuse::ort {
namespace {

using Size = std::int64_t;
constexpr DataType kFloat = DataType::kFloat32;

bool gives(const Match& match, const Node& node, DataType type) {
  return match.carried_type(node.output()) == type;
}

Step reshape_step(const Match& /*match*/, const Node& node) {
  if (node.input(1) == kNoValue) return {};
  return [allows_zero = node.integer("allowzero", 0) != 0](StepRun& run) {
    const Strided& x = run.given(0);
    Shape shape = run.integers(1);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0 && !allows_zero) shape[axis] = x.size(axis);
    }
    if (const auto open = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
        open < shape.rank()) {
      shape[open] = 1;
      // Of an empty tensor, ONNX Runtime divides the sizes that are not 0.
      const auto filled = [is_empty = shape.elements() == 0](Shape sizes) {
        for (int axis = 0; is_empty && axis < sizes.rank(); ++axis) sizes[axis] += sizes[axis] == 0;
        return sizes.elements();
      };
      shape[open] = filled(x.shape) / std::max<Size>(filled(shape), 1);
    }
    // Exporters repeat the heads of keys and values so.
    if (x.rank() == 5 && x.group == 1 && x.strides[2] == 0 && x.shape[2] > 1 && shape.rank() == 4 &&
        shape == spliced(x.shape, 1, 2, {x.shape[1] * x.shape[2]})) {
      Strided heads = x;
      heads.shape = shape;
      heads.strides = spliced(x.strides, 2, 1);
      heads.group = x.shape[2];
      return run.give(heads);
    }
    run.give(run.reshaped(x, shape));
  };
}

Step transpose_step(const Match& /*match*/, const Node& node) {
  return [given = node.integers("perm")](StepRun& run) {
    if (given.size() > 2 && given[0] == 0 && given[1] == 1)
      return run.give(run.given(0).permuted(given));
    Shape order = given.empty() ? run.given(0).shape : Shape(given);
    for (int axis = 0; given.empty() && axis < order.rank(); ++axis)
      order[axis] = order.rank() - 1 - axis;
    run.give(run.input(0).permuted({order.begin(), order.end()}));
  };
}

// Squeeze and Unsqueeze, whose axes are an attribute before opset 13.
Step rank_step(const Match& /*match*/, const Node& node) {
  return [fixed = Shape(node.integers("axes")), adds = node.op == "Unsqueeze"](StepRun& run) {
    const Strided x = run.input(0);
    const Shape axes = run.has(1) ? run.integers(1) : fixed;
    const int rank = x.rank() + (adds ? axes.rank() : 0);
    const auto is_named = [&](int axis) {
      return std::ranges::count(axes, axis) + std::ranges::count(axes, axis - rank) > 0;
    };
    if (std::ranges::any_of(axes, [&](Size axis) { return axis < -rank || axis >= rank; }))
      throw std::invalid_argument("the axes " + to_string(axes) + " are out of range");
    Shape shape = x.shape;
    for (int axis = 0; adds && axis < rank; ++axis) {
      if (is_named(axis)) shape = spliced(shape, std::min(axis, shape.rank()), 0, {1});
    }
    for (int axis = rank - 1; !adds && axis >= 0; --axis) {
      if (axes.rank() > 0 ? is_named(axis) : shape[axis] == 1) shape = spliced(shape, axis, 1);
    }
    run.give(run.reshaped(x, shape));
  };
}

Step expand_step(const Match& /*match*/, const Node& /*node*/) {
  return [](StepRun& run) {
    run.give(run.input(0).broadcast(broadcast_shape(run.given(0).shape, run.integers(1))));
  };
}

Size entry_of(const Shape& list, int index) {
  if (index < list.rank()) return list[index];
  throw std::invalid_argument("the list " + to_string(list) + " is too short, expected " +
                              std::to_string(index + 1) + " values or more");
}

Size clamped_index(Size index, Size size) {
  return std::clamp<Size>(index < 0 ? index + size : index, 0, size);
}

Step slice_step(const Match& match, const Node& node) {
  if (node.input(1) == kNoValue || match.carried_type(node.input(1)) != kInt64) return {};
  if (node.input(4) != kNoValue) {
    const std::optional<Constant> steps = match.graph.constant(node.input(4));
    if (!steps) return {};
    for (Size i = 0; i < steps->size(); ++i) {
      if (steps->integer(i) < 1) return {};
    }
  }
  return [](StepRun& run) {
    Strided x = run.input(0);
    const Shape starts = run.integers(1);
    const auto entry = [&](int input, int index, Size absent) {
      return run.has(input) ? entry_of(run.integers(input), index) : absent;
    };
    for (int i = 0; i < starts.rank(); ++i) {
      const int axis = x.axis(entry(3, i, i));
      const Size first = clamped_index(starts[i], x.shape[axis]);
      const Size span = clamped_index(entry(2, i, 0), x.shape[axis]) - first;
      const Size step = entry(4, i, 1);
      x = x.sliced(axis, first, span > 0 ? (span - 1) / step + 1 : 0, step);
    }
    run.give(x);
  };
}

Step split_step(const Match& /*match*/, const Node& node) {
  node.ignore({"num_outputs"});  // It is the number of outputs.
  return [along = node.integer("axis", 0), fixed = Shape(node.integers("split")),
          parts = static_cast<int>(node.outputs.size())](StepRun& run) {
    const Strided x = run.input(0);
    const Shape sizes = run.has(1) ? run.integers(1) : fixed;
    const Size whole = x.size(along);
    Size first = 0;
    for (int part = 0; part < parts; ++part) {
      const Size count = sizes.rank() > 0 ? entry_of(sizes, part)
                                          : std::min((whole + parts - 1) / parts, whole - first);
      run.give(x.sliced(x.axis(along), first, std::min(count, whole + 1)), part);
      first += count;
    }
  };
}

Step gather_step(const Match& match, const Node& node) {
  const std::optional<Constant> indices = match.graph.constant(node.input(1));
  const Size most = gives(match, node, kInt64) ? 8 : 1;
  if (!indices || indices->size() < 1 || indices->size() > most) return {};
  Integers picked;
  for (Size i = 0; i < indices->size(); ++i) picked.push_back(indices->integer(i));
  return [along = node.integer("axis", 0), picked, shape = indices->shape](StepRun& run) {
    const Strided x = run.input(0);
    const int axis = x.axis(along);
    const auto part = [&](Size index) {
      return x.sliced(axis, index < 0 ? index + x.shape[axis] : index, 1);
    };
    Strided parts = part(picked[0]);
    if (const Size count = std::ssize(picked); count > 1) {
      parts = run.make(kInt64, spliced(x.shape, axis, 1, {count}));
      for (Size i = 0; i < count; ++i) copy_values(part(picked[i]), parts.sliced(axis, i, 1));
    }
    run.give(run.reshaped(parts, spliced(x.shape, axis, 1, shape)));
  };
}

Step concat_step(const Match& match, const Node& node) {
  return [along = node.integer("axis", 0), type = match.carried_type(node.output())](StepRun& run) {
    // ONNX Runtime lets an empty input have any sizes, unless all are empty.
    int model = 0;
    for (int i = run.input_count() - 1; i >= 0; --i) {
      if (run.given(i).shape.elements() > 0) model = i;
    }
    const int axis = run.given(model).axis(along);
    Shape shape = run.given(model).shape;
    const bool is_empty = shape.elements() == 0;
    shape[axis] = 0;
    for (int i = 0; i < run.input_count(); ++i) {
      if (is_empty || run.given(i).shape.elements() > 0) shape[axis] += run.given(i).size(axis);
    }
    const Strided whole = run.give_new(type, shape);
    Size first = 0;
    for (int i = 0; i < run.input_count(); ++i) {
      const Strided part = run.input(i);
      if (part.shape.elements() == 0) continue;
      const Strided place = whole.sliced(axis, first, part.shape[axis]);
      if (place.shape != part.shape) {
        throw std::invalid_argument("an input of Concat has shape " + to_string(part.shape) +
                                    ", expected " + to_string(place.shape));
      }
      copy_values(part, place);
      first += part.shape[axis];
    }
  };
}

Step shape_step(const Match& /*match*/, const Node& node) {
  return [start = node.integer("start", 0), end = node.integer("end", INT64_MAX)](StepRun& run) {
    const Shape& shape = run.given(0).shape;
    const Size first = clamped_index(start, shape.rank());
    const Size count = std::max<Size>(clamped_index(end, shape.rank()) - first, 0);
    std::copy_n(shape.begin() + first, count, run.give_new(kInt64, {count}).elements<Size>());
  };
}

Step identity_step(const Match& /*match*/, const Node& /*node*/) {
  return [](StepRun& run) { run.give(run.given(0)); };
}

Step cast_step(const Match& match, const Node& node) {
  node.ignore({"to", "saturate", "round_mode"});  // The output's type tells all.
  if (match.graph.declaration(node.input(0)).type == match.graph.declaration(node.output()).type)
    return identity_step(match, node);
  if (match.carried_type(node.input(0)) != kInt64 || !gives(match, node, kFloat)) return {};
  return [](StepRun& run) {
    run.give(run.map<float, Size>(
        kFloat, [](Size size) { return static_cast<float>(size); }, run.input(0)));
  };
}

// Sums and products wrap around, as in ONNX Runtime.
Size integer_result(char op, Size a, Size b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  if (op != 'D' || b == -1) return static_cast<Size>(op == 'A' ? x + y : op == 'S' ? x - y : x * y);
  if (b == 0) throw std::invalid_argument("Div has the integer divisor 0");
  return a / b;
}

Step arithmetic_step(const Match& match, const Node& node) {
  const char op = node.op[0];
  if (gives(match, node, kInt64)) {
    return [op](StepRun& run) {
      const auto result = [op](Size a, Size b) { return integer_result(op, a, b); };
      run.give(run.map<Size, Size, Size>(kInt64, result, run.input(0), run.input(1)));
    };
  }
  if (!gives(match, node, kFloat) || op == 'S') return {};
  return [op](StepRun& run) {
    run.give(op == 'A' ? added(run, run.input(0), run.input(1))
                       : multiplied(run, run.given(0), run.given(1), op == 'D'));
  };
}

Step power_step(const Match& match, const Node& node) {
  const std::optional<float> exponent =
      node.op == "Sqrt" ? 0.5F : match.graph.scalar(node.input(1));
  if (!gives(match, node, kFloat) || !exponent) return {};
  return [exponent = *exponent](StepRun& run) {
    const auto power = [exponent](float x) {
      return exponent == 0.5F ? std::sqrt(x) : std::pow(x, exponent);
    };
    const Strided result = run.map<float, float>(kFloat, power, run.input(0));
    run.give(run.has(1) ? result.broadcast(broadcast_shape(result.shape, run.given(1).shape))
                        : result);
  };
}

Strided scaled_by(Strided tensor, float factor) {
  tensor.is_scaled = true;
  tensor.scale *= factor;
  return tensor;
}

Step negation_step(const Match& match, const Node& node) {
  if (!gives(match, node, kFloat)) return {};
  return [](StepRun& run) { run.give(scaled_by(run.given(0), -1)); };
}

Step equal_step(const Match& match, const Node& node) {
  if (match.carried_type(node.input(0)) != kInt64) return {};
  return [](StepRun& run) {
    run.give(run.map<std::uint8_t, Size, Size>(DataType::kUInt8, std::equal_to(), run.input(0),
                                               run.input(1)));
  };
}

Step where_step(const Match& match, const Node& node) {
  if (!gives(match, node, kInt64) && !gives(match, node, kFloat)) return {};
  return [](StepRun& run) { run.give(selected(run, run.input(0), run.input(1), run.input(2))); };
}

Step dequantize_step(const Match& match, const Node& node) {
  node.ignore({"axis", "block_size", "output_dtype"});  // There is one scale, and floats.
  const Quantization by = match.codes(node.input(0), node.input(1), node.input(2)).quantization;
  if (!gives(match, node, kFloat)) return {};
  return [by](StepRun& run) {
    Strided real = scaled_by(run.given(0), by.scale);
    real.zero_point = by.zero_point;
    run.give(real);
  };
}

// Whether the elements lie side by side in some order of the axes.
bool is_compact(const Strided& tensor) {
  Size span = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) return false;
    span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return tensor.group == 1 && span == tensor.shape.elements();
}

Step quantize_step(const Match& match, const Node& node) {
  node.ignore({"axis", "block_size", "output_dtype", "saturate"});  // As in Match::quantized().
  if (match.carried_type(node.input(0)) != kFloat) return {};
  return [to = match.codes(node.output(), node.input(1), node.input(2))](StepRun& run) {
    // Scales that are this close move no value by more than 0.03 steps.
    constexpr float kSameScale = 1e-4F;
    Strided x = run.given(0);
    Quantization by = to.quantization;
    const bool keeps_elements = x.type == to.type && x.zero_point == by.zero_point &&
                                std::abs(x.scale / by.scale - 1) < kSameScale;
    if (!keeps_elements) {
      if (x.type != kFloat || !std::isnormal(by.scale / x.scale) || x.scale < 0)
        x = run.unscaled(x);
      if (!is_compact(x)) x = run.dense(x);
      by.scale /= x.scale;
      const Shape all{x.shape.elements()};
      void* const codes = run.make(to.type, all).elements<void>();
      quantize(Call::current()->context, {x.data, kFloat, all}, {codes, to.type, all, by});
      x.data = codes;
    }
    run.give({x.data, to.type, x.shape, x.strides, false, 1, 0, x.group});
  };
}

}  // namespace

float only_value(Workspace& workspace, const Strided& tensor) {
  return *workspace.unscaled(tensor).elements<const float>();
}

Strided multiplied(Workspace& workspace, const Strided& a, const Strided& b, bool divides) {
  // Shape arithmetic keeps its own rounding.
  const auto scales = [](const Strided& factor, const Strided& tensor) {
    return factor.shape.elements() == 1 && tensor.rank() >= std::max(factor.rank(), 2);
  };
  if (scales(b, a)) {
    const float factor = divides ? 1 / only_value(workspace, b) : only_value(workspace, b);
    if (std::isnormal(factor * a.scale)) return scaled_by(a, factor);
  } else if (!divides && scales(a, b)) {
    return multiplied(workspace, b, a, false);
  }
  const Strided x = workspace.ungrouped(a);
  const Strided y = workspace.ungrouped(b);
  return divides ? workspace.map<float, float, float>(kFloat, std::divides(), x, y)
                 : workspace.map<float, float, float>(kFloat, std::multiplies(), x, y);
}

Strided added(Workspace& workspace, const Strided& a, const Strided& b) {
  return workspace.map<float, float, float>(kFloat, std::plus(), a, b);
}

Strided selected(Workspace& workspace, const Strided& condition, const Strided& a,
                 const Strided& b) {
  const auto pick = [](std::uint8_t is_first, auto x, auto y) { return is_first != 0 ? x : y; };
  return a.type == kInt64
             ? workspace.map<Size, std::uint8_t, Size, Size>(kInt64, pick, condition, a, b)
             : workspace.map<float, std::uint8_t, float, float>(kFloat, pick, condition, a, b);
}

Step step_for(const Match& match, const Node& node) {
  static const std::map<std::string_view, Step (*)(const Match&, const Node&)> makers{
      {"Add", arithmetic_step},
      {"Cast", cast_step},
      {"Concat", concat_step},
      {"DequantizeLinear", dequantize_step},
      {"Div", arithmetic_step},
      {"Equal", equal_step},
      {"Expand", expand_step},
      {"Gather", gather_step},
      {"Identity", identity_step},
      {"Mul", arithmetic_step},
      {"Neg", negation_step},
      {"Pow", power_step},
      {"QuantizeLinear", quantize_step},
      {"Reshape", reshape_step},
      {"Shape", shape_step},
      {"Slice", slice_step},
      {"Split", split_step},
      {"Sqrt", power_step},
      {"Squeeze", rank_step},
      {"Sub", arithmetic_step},
      {"Transpose", transpose_step},
      {"Unsqueeze", rank_step},
      {"Where", where_step}};
  if (!match.is_free(node) || !makers.contains(node.op)) return {};
  try {
    for (const ValueId value : node.reads) {
      (void)match.carried_type(value);
      (void)match.graph.constant(value);
    }
    Step step = makers.at(node.op)(match, node);
    return node.unread_attribute() == nullptr ? step : Step();
  } catch (const Declined&) {
    return {};
  }
}

}  // namespace qfuse::ort
