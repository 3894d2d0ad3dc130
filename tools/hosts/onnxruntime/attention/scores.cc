#include "tools/hosts/onnxruntime/attention/scores.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tools/hosts/onnxruntime/attention/heads.h"

namespace qfuse::ort {
namespace {

// As ONNX's MatMul.
Strided plain_product(Workspace& workspace, Strided a, Strided b) {
  const bool is_row = a.rank() == 1;
  const bool is_column = b.rank() == 1;
  a = workspace.unscaled(is_row ? workspace.reshaped(a, {1, a.shape[0]}) : a);
  b = workspace.unscaled(is_column ? workspace.reshaped(b, {b.shape[0], 1}) : b);
  const std::int64_t depth = a.size(-1);
  if (b.size(-2) != depth) {
    throw std::invalid_argument("MatMul has the shapes " + to_string(a.shape) + " and " +
                                to_string(b.shape) + ", expected one depth");
  }
  const std::int64_t a_step = a.strides[a.rank() - 1];
  const std::int64_t b_step = b.strides[b.rank() - 2];
  a.shape[a.rank() - 1] = b.shape[b.rank() - 2] = 1;
  Shape shape = broadcast_shape(a.shape, b.shape);
  const Strided result = workspace.make(DataType::kFloat32, shape);
  a = a.broadcast(shape);
  b = b.broadcast(shape);
  for_each_row(std::array<const Strided*, 3>{&result, &a, &b},
               [&](const auto& at, const auto& steps, std::int64_t length) {
                 for (std::int64_t i = 0; i < length; ++i) {
                   float sum = 0;
                   for (std::int64_t k = 0; k < depth; ++k) {
                     sum += a.elements<float>()[at[1] + i * steps[1] + k * a_step] *
                            b.elements<float>()[at[2] + i * steps[2] + k * b_step];
                   }
                   result.elements<float>()[at[0] + i * steps[0]] = sum;
                 }
               });
  if (is_row) shape = spliced(shape, shape.rank() - 2, 1);
  if (is_column) shape = spliced(shape, shape.rank() - 1, 1);
  return workspace.reshaped(result, shape);
}

// Before opset 13 a row is all the axes from `axis` on.
Strided plain_softmax(Workspace& workspace, const Strided& x, int axis, bool flattens) {
  const Strided result = workspace.make(DataType::kFloat32, x.shape);
  copy_values(workspace.ungrouped(x), result);
  const std::int64_t step = flattens ? 1 : result.strides[axis];
  const std::int64_t span = result.strides[axis] * x.shape[axis];
  for (std::int64_t row = 0; x.shape.elements() > 0 && row < x.shape.elements() / span * step;
       ++row) {
    float* const first = result.elements<float>() + row / step * span + row % step;
    float largest = first[0];
    float sum = 0;
    for (std::int64_t i = 0; i < span; i += step) largest = std::max(largest, first[i]);
    for (std::int64_t i = 0; i < span; i += step) sum += first[i] = std::exp(first[i] - largest);
    for (std::int64_t i = 0; i < span; i += step) first[i] /= sum;
  }
  return result;
}

Strided without_nan(Workspace& workspace, const Strided& x) {
  return workspace.map<float, float>(
      DataType::kFloat32, [](float value) { return std::isnan(value) ? 0 : value; }, x);
}

// The input's values, which ends the pending state.
Strided settled(StepRun& run, int input) {
  if (!run.scores) return run.input(input);
  const PendingScores pending = *run.scores;
  run.scores.reset();
  Strided x = plain_product(run, pending.queries, pending.keys);
  x.is_scaled = true;
  x.scale = pending.scale;
  if (pending.bias) x = added(run, run.reshaped(x, pending.bias->shape), *pending.bias);
  x = run.reshaped(x, run.given(input).shape);
  if (pending.is_normalized) x = plain_softmax(run, x, x.rank() - 1, false);
  return pending.hides_nan ? without_nan(run, x) : x;
}

// Only their shape is read while they are pending.
void give_pending(StepRun& run, const Shape& shape) {
  run.give(Strided::of({nullptr, DataType::kFloat32, shape}));
}

Shape leading_axes(const Strided& matrices) {
  return spliced(matrices.shape, matrices.rank() - 2, 2);
}

Shape followed_by(const Shape& leading, const Shape& rest) {
  return spliced(leading, leading.rank(), 0, rest);
}

Shape matrix_of(const Strided& matrices) { return {matrices.size(-2), matrices.size(-1)}; }

bool fits(const Strided& operand, const Strided& scores) {
  return broadcast_shape(operand.shape, scores.shape) == scores.shape;
}

Step scaling_step(int from, bool divides) {
  return [=](StepRun& run) {
    const Strided& factor = run.given(1 - from);
    if (!run.scores || run.scores->bias || run.scores->is_normalized ||
        factor.shape.elements() != 1 || !fits(factor, run.given(from)))
      return run.give(multiplied(run, settled(run, from), factor, divides));
    const float value = only_value(run, factor);
    run.scores->scale *= divides ? 1 / value : value;
    run.give(run.given(from));
  };
}

bool takes_mask(StepRun& run, int from, const Strided& mask) {
  if (!run.scores || run.scores->is_normalized || !fits(mask, run.given(from))) return false;
  if (std::optional<Strided>& bias = run.scores->bias)
    bias = run.reshaped(*bias, run.given(from).shape);
  run.give(run.given(from));
  return true;
}

Step bias_step(int from) {
  return [=](StepRun& run) {
    const Strided term = run.input(1 - from);
    if (!takes_mask(run, from, term)) return run.give(added(run, settled(run, from), term));
    std::optional<Strided>& bias = run.scores->bias;
    bias = bias ? added(run, *bias, term) : term.broadcast(run.given(from).shape);
  };
}

// A filler this low absorbs any score that is added to it, so it can serve as a bias.
constexpr float kAbsorbing = -1e30F;

Step filling_step(int from) {
  return [=](StepRun& run) {
    static constexpr float kZero = 0;
    const Strided condition = run.input(0);
    const Strided filler = run.input(3 - from);
    const auto fill = [&](const Strided& kept) {
      return selected(run, condition, from == 1 ? kept : filler, from == 1 ? filler : kept);
    };
    if (!fits(filler, run.given(from)) || !takes_mask(run, from, condition))
      return run.give(fill(settled(run, from)));
    std::optional<Strided>& bias = run.scores->bias;
    bias = fill(bias.value_or(Strided::of(view(&kZero, {})))).broadcast(run.given(from).shape);
  };
}

Step softmax_step(const Node& node) {
  const bool flattens = node.since_version < 13;
  return [=, along = node.integer("axis", flattens ? 1 : -1)](StepRun& run) {
    const int axis = run.given(0).axis(along);
    if (!run.scores || axis != run.given(0).rank() - 1 ||
        run.given(0).shape[axis] != run.scores->keys.size(-1))
      return run.give(plain_softmax(run, settled(run, 0), axis, flattens));
    run.scores->is_normalized = true;
    run.give(run.given(0));
  };
}

// Empty if the library cannot run it.
std::optional<Strided> attend(Workspace& run, const PendingScores& pending, const Shape& scores,
                              const Strided& given_values) {
  constexpr std::array<std::int64_t, 4> kSwapped{0, 1, 3, 2};
  const Shape matrix{pending.queries.size(-2), pending.keys.size(-1)};
  const auto has_matrices = [&](const Shape& shape) {
    return shape.rank() >= 2 && spliced(shape, 0, shape.rank() - 2) == matrix;
  };
  if (!has_matrices(scores)) return std::nullopt;
  const Shape leading = spliced(scores, scores.rank() - 2, 2);
  if (!pending.is_normalized || given_values.rank() < 2 || scores.elements() == 0 ||
      given_values.shape.elements() == 0 || given_values.size(-2) != matrix[1] ||
      broadcast_shape(leading, leading_axes(given_values)) != leading)
    return std::nullopt;
  const Shape& guide =
      pending.bias && has_matrices(pending.bias->shape) ? pending.bias->shape : scores;
  const std::int64_t batch = guide.rank() > 3 ? guide[0] : 1;
  const std::int64_t heads = leading.elements() / batch;
  const auto in_four_axes = [&](const Strided& x, const Shape& own_leading) {
    const Shape whole = followed_by(own_leading, matrix_of(x));
    return run.reshaped(x.shape == whole ? x : run.ungrouped(x).broadcast(whole),
                        {batch, heads, x.size(-2), x.size(-1)});
  };
  const Shape first = broadcast_shape(leading_axes(pending.queries), leading_axes(pending.keys));
  const Strided queries = run.in_rows(run.ungrouped(in_four_axes(pending.queries, first)));
  Strided keys = run.in_rows(in_four_axes(pending.keys, first).permuted(kSwapped));
  Strided values = run.in_rows(in_four_axes(given_values, leading));
  if (keys.strides[1] == 0 && values.strides[1] == 0) keys.group = values.group = heads;
  if (keys.group != values.group) {
    keys = run.ungrouped(keys);
    values = run.ungrouped(values);
  }
  AttentionOptions options{.scale = pending.scale * queries.scale * keys.scale};
  if (pending.bias) {
    const Strided bias = run.reshaped(*pending.bias, followed_by({batch, heads}, matrix));
    options.bias =
        heads_view(run.in_rows(run.unscaled(bias.without_repeats()).broadcast(bias.shape)));
  }
  // With the heads of a token side by side, the usual Transpose and Reshape move nothing.
  Strided result = run.make(DataType::kFloat32, {batch, queries.shape[2], heads, values.shape[3]})
                       .permuted(std::array<std::int64_t, 4>{0, 2, 1, 3});
  try {
    attention(Call::current()->context, heads_view(queries), heads_view(keys), heads_view(values),
              heads_view(result), options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument && error.code() != ErrorCode::kUnsupported)
      throw;
    return std::nullopt;
  }
  result.is_scaled = values.is_scaled;
  result.scale = values.scale;
  return run.reshaped(result, followed_by(leading, matrix_of(result)));
}

}  // namespace

Step first_product_step() {
  return [](StepRun& run) {
    const Strided& queries = run.given(0);
    const Strided& keys = run.given(1);
    if (queries.rank() < 2 || keys.rank() < 2 || queries.size(-1) != keys.size(-2))
      return run.give(plain_product(run, queries, keys));
    run.scores = {queries, keys};
    give_pending(run, followed_by(broadcast_shape(leading_axes(queries), leading_axes(keys)),
                                  {queries.size(-2), keys.size(-1)}));
  };
}

Step second_product_step() {
  return [](StepRun& run) {
    const std::optional<Strided> result =
        run.scores ? attend(run, *run.scores, run.given(0).shape, run.given(1)) : std::nullopt;
    run.give(result ? *result : plain_product(run, settled(run, 0), run.given(1)));
  };
}

Step score_step_for(const Match& match, const Node& node, ValueId from, bool is_normalized) {
  if (std::ranges::count(node.inputs, from) != 1) return {};
  const auto index = static_cast<int>(std::ranges::find(node.inputs, from) - node.inputs.begin());
  if (node.op == "Softmax") return softmax_step(node);
  const Node* test = node.op == "Where" ? match.producer(node.input(0), "IsNaN") : nullptr;
  if (node.op == "IsNaN") return [](StepRun& /*run*/) {};  // The Where that reads it does it.
  if (test != nullptr && test->input(0) == from) {
    if (index != 2 || match.graph.scalar(node.input(1)) != 0.F) return {};
    return [](StepRun& run) {
      if (run.scores) run.scores->hides_nan = true;
      run.give(run.scores ? run.given(2) : without_nan(run, run.input(2)));
    };
  }
  Step plain = step_for(match, node);
  if (!plain) return {};
  if (node.op == "Add") return bias_step(index);
  if (node.op == "Mul" || (node.op == "Div" && index == 0))
    return scaling_step(index, node.op == "Div");
  if (node.op == "Where" && index > 0) {
    const std::optional<float> filler = match.graph.scalar(node.input(3 - index));
    return filler && *filler <= kAbsorbing ? filling_step(index) : Step();
  }
  if (index != 0) return {};
  if (node.op == "Reshape") return plain;
  // A range without negative values may stand for a ReLU, unless it is that of probabilities.
  if (node.op == "QuantizeLinear" && !is_normalized) {
    const Codes codes = match.codes(node.output(), node.input(1), node.input(2));
    if (codes.quantization.zero_point == (codes.type == DataType::kInt8 ? -128 : 0)) return {};
  }
  // The scores are never stored, so they are not rounded to 8 bits either.
  const bool passes = node.op == "Identity" || node.op == "QuantizeLinear" ||
                      node.op == "DequantizeLinear" ||
                      (node.op == "Cast" && match.carried_type(from) == DataType::kFloat32);
  return passes ? [](StepRun& run) { run.give(run.given(0)); } : Step();
}

}  // namespace qfuse::ort
