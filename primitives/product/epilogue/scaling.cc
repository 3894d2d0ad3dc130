#include "primitives/product/epilogue/scaling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "lib/tensor/checks.h"

namespace qfuse::detail {
namespace {

// A sum, a bias and an input shift stay below 2^64 together, so no product with this overflows.
constexpr double kLargestFactor = 0x1p60;
constexpr double kLargestRatio = 0x1p100;

using Mode = EpilogueParameters::Mode;

template <typename View>
Quantization effective_quantization(const View& view) {
  return is_byte_code(view.type) ? view.quantization : Quantization{};
}

Quantization residual_quantization(const Operands& operands) {
  return operands.residual ? effective_quantization(*operands.residual) : Quantization{};
}

template <typename View>
Coding coding_of(const View& view) {
  if (!is_byte_code(view.type)) return {view.type};
  return {view.type, view.quantization.scale, view.quantization.zero_point};
}

float weight_scale(const ChannelTerms& terms, std::int64_t channel) {
  return terms.scales.empty() ? terms.scale : terms.scales[channel];
}

// What is added to a channel's sum in the sum's own units.
double constant_of(const EpilogueRequest& r, const ChannelTerms& terms, std::int64_t channel) {
  const double bias = terms.code_bias.empty() ? 0 : terms.code_bias[channel];
  return r.input_shift != 0 ? bias - r.input_shift * terms.column_sums[channel] : bias;
}

/// Hands out the per-channel arrays of one epilogue.
class Arrays {
 public:
  Arrays(std::byte* scratch, std::int64_t channels) : next_(scratch), channels_(channels) {}

  template <typename T>
  T* take() {
    T* array = reinterpret_cast<T*>(next_);
    next_ += (channels_ + kChunk) * sizeof(T);
    std::fill_n(array + channels_, kChunk, T{0});  // Stray denormals there would be slow.
    return array;
  }

 private:
  std::byte* next_;
  std::int64_t channels_;
};

// Makes sum * multiplier + offset equal (product + bias) / unit + base. With `apart`, the offset
// leaves out constant_of().
AffineStep affine_step(const EpilogueRequest& r, const ChannelTerms& terms, double unit,
                       double base, bool apart, Arrays& arrays) {
  auto* __restrict multiplier = arrays.take<float>();
  auto* __restrict offset = arrays.take<float>();
  const std::int64_t channels = r.channels;
  const auto factor = static_cast<float>(r.input_scale / unit);
  const auto first = static_cast<float>(base);
  if (terms.scales.empty()) {
    std::fill_n(multiplier, channels, factor * terms.scale);
  } else {
    for (std::int64_t i = 0; i < channels; ++i) multiplier[i] = factor * terms.scales[i];
  }
  if (terms.real_bias.empty()) {
    std::fill_n(offset, channels, first);
  } else {
    const auto per_unit = static_cast<float>(1 / unit);
    for (std::int64_t i = 0; i < channels; ++i) offset[i] = terms.real_bias[i] * per_unit + first;
  }
  if (!apart && (!terms.code_bias.empty() || r.input_shift != 0)) {
    for (std::int64_t i = 0; i < channels; ++i) {
      offset[i] += static_cast<float>(constant_of(r, terms, i)) * multiplier[i];
    }
  }
  return {multiplier, offset};
}

// Whether float32 would lose a visible part of a sum that constant_of() all but cancels.
bool needs_exact_addend(const EpilogueRequest& r, const ChannelTerms& terms,
                        const Quantization& output) {
  // A row's scale applies to an int32 bias too, so that cannot be part of the offset.
  if (r.has_row_scales) return !terms.code_bias.empty();
  if (!bias_cancels(terms, r.output.type) && !(r.input_shift != 0 && zero_point_cancels(terms))) {
    return false;
  }
  if (!is_byte_code(r.output.type)) return true;
  // A nearly dead channel has a huge bias, but in such small units that it does no harm.
  constexpr double kHarmlessCodes = 4096;
  for (std::int64_t i = 0; i < r.channels; ++i) {
    const double real = std::abs(constant_of(r, terms, i)) * r.input_scale * weight_scale(terms, i);
    if (real > kHarmlessCodes * scale_at(output, i)) return true;
  }
  return false;
}

ExactAddend exact_addend(const EpilogueRequest& r, const ChannelTerms& terms, Arrays& arrays) {
  auto* high = arrays.take<float>();
  auto* low = arrays.take<float>();
  for (std::int64_t i = 0; i < r.channels; ++i) {
    const double constant = constant_of(r, terms, i);
    high[i] = static_cast<float>(std::rint(constant / ExactAddend::kUnit) * ExactAddend::kUnit);
    low[i] = static_cast<float>(constant - high[i]);
  }
  return {high, low};
}

// All in double and int64, so that neither a large sum nor a large bias loses a bit.
IntegerSteps integer_steps(const EpilogueRequest& r, const ChannelTerms& terms, Arrays& arrays) {
  constexpr std::int64_t kMin = std::numeric_limits<std::int32_t>::min();
  constexpr std::int64_t kMax = std::numeric_limits<std::int32_t>::max();
  auto* shift = arrays.take<std::int32_t>();
  auto* lowest = arrays.take<std::int32_t>();
  auto* highest = arrays.take<std::int32_t>();
  auto* tie = arrays.take<std::int32_t>();
  for (std::int64_t i = 0; i < r.channels; ++i) {
    const double step = double{r.input_scale} * weight_scale(terms, i);
    const auto code_of = [step](float bound) {
      if (bound == 0) return std::int64_t{0};
      return static_cast<std::int64_t>(std::llrint(std::clamp<double>(bound / step, kMin, kMax)));
    };
    double bias = constant_of(r, terms, i);
    // With a step of 0 every code stands for 0, and none for the bias.
    if (!terms.real_bias.empty() && step > 0) bias += terms.real_bias[i] / step;
    bias = std::clamp(bias, -0x1p33, 0x1p33);

    std::int64_t whole = std::llrint(bias);
    tie[i] = std::abs(bias - static_cast<double>(whole)) == 0.5 ? 1 : 0;
    if (tie[i] != 0) whole = std::llrint(bias - 0.5);
    // Clamping before the shift keeps the addition within int32.
    const std::int64_t low = code_of(r.activation.low);
    const std::int64_t high = code_of(r.activation.high);
    const bool constant = low - whole > kMax || high - whole < kMin;
    lowest[i] = constant ? 0 : static_cast<std::int32_t>(std::max(low - whole, kMin));
    highest[i] = constant ? 0 : static_cast<std::int32_t>(std::min(high - whole, kMax));
    shift[i] = static_cast<std::int32_t>(constant ? std::clamp(whole, low, high) : whole);
  }
  return {shift, lowest, highest, tie};
}

RescaleStep rescale_step(const EpilogueRequest& r, const ChannelTerms& terms,
                         const Quantization& output, Arrays& arrays) {
  auto* factor = arrays.take<float>();
  auto* zero_point = arrays.take<float>();
  std::fill_n(factor, r.channels, 0.F);
  std::fill_n(zero_point, r.channels, 0.F);
  for (std::int64_t i = 0; i < r.outputs(); ++i) {
    zero_point[i] = static_cast<float>(zero_point_at(output, i));
  }
  if (is_wide_code(r.output.type)) {
    for (std::int64_t i = 0; i < r.channels; ++i) {
      const double step = double{r.input_scale} * weight_scale(terms, i);
      factor[i] = step > 0 ? static_cast<float>(std::min(1 / step, kLargestRatio)) : 0;
    }
  } else {
    for (std::int64_t i = 0; i < r.outputs(); ++i) factor[i] = 1 / scale_at(output, i);
  }
  return {factor, zero_point};
}

// Usually the clip is no tighter than the output's type, and packing to 8 bits does it for free.
bool needs_clamp(const Activation& clip, const EpilogueRequest& r, const ChannelTerms& terms) {
  const DataType type = r.output.type;
  if (is_real(type)) return clip != Activation::none();
  const double largest_value =
      (0x1p32 + 0x1p31 * std::abs(r.input_shift)) * r.input_scale * terms.largest_scale +
      terms.largest_real_bias;
  return clip.low > static_cast<float>(lowest_code(type)) + 0.25F ||
         clip.high < static_cast<float>(highest_code(type)) - 0.25F ||
         largest_value > 0x1p30 * r.output.scale;
}

EpilogueParameters own_epilogue(const EpilogueRequest& r, const ChannelTerms& terms,
                                const Quantization* per_channel, Arrays& arrays) {
  EpilogueParameters p{
      .reproducible = r.reproducible, .gated = r.gated, .activation = r.activation};
  const DataType type = r.output.type;
  const bool clips = r.activation.kind == Activation::Kind::kClip;
  if (is_wide_code(type) && clips && !r.residual) {
    const bool changes_sums = r.activation != Activation::none() || !terms.real_bias.empty() ||
                              !terms.code_bias.empty() || r.input_shift != 0;
    if (!changes_sums) return p;
    p.mode = Mode::kInteger;
    p.integer = integer_steps(r, terms, arrays);
    return p;
  }

  // A clip can be done in the output's units, which saves the rescaling.
  const bool folds = clips && (is_byte_code(type) || type == DataType::kFloat32) &&
                     per_channel == nullptr && !r.has_row_scales && !r.gated;
  const Quantization output =
      per_channel != nullptr ? *per_channel : Quantization{r.output.scale, r.output.zero_point};
  const Coding unit = folds ? r.output : Coding{};
  const Coding residual = r.residual.value_or(Coding{});
  const double residual_scale = double{residual.scale} / unit.scale;
  const bool apart = needs_exact_addend(r, terms, output);
  if (apart) p.addend = exact_addend(r, terms, arrays);
  const double base = unit.zero_point - residual.zero_point * residual_scale;
  p.affine = affine_step(r, terms, unit.scale, r.gated ? 0 : base, apart, arrays);
  p.gated_offset = static_cast<float>(base);
  p.residual_scale = static_cast<float>(residual_scale);
  p.nan_result =
      is_real(type) ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(unit.zero_point);
  if (folds && is_code(type)) {
    for (float* bound : {&p.activation.low, &p.activation.high}) {
      *bound = static_cast<float>(std::clamp<double>(double{*bound} / unit.scale + unit.zero_point,
                                                     lowest_code(type), highest_code(type)));
    }
  } else if (is_code(type)) {
    p.rescale = rescale_step(r, terms, output, arrays);
  }
  if (!folds || apart || (r.residual && !is_byte_code(residual.type))) {
    p.mode = Mode::kGeneral;
  } else {
    p.mode = r.residual || needs_clamp(p.activation, r, terms) ? Mode::kLinear : Mode::kScale;
  }
  return p;
}

// oneDNN compiles a residual's scale into its code, so with a residual the arithmetic is done in
// its units, where that scale is 1.
EpilogueParameters post_op_arguments(const EpilogueRequest& r, const ChannelTerms& terms,
                                     Arrays& arrays) {
  const Coding residual = r.residual.value_or(Coding{});
  // Any other activation needs real units, which the residual's are turned back into.
  const bool any_unit = commutes_with_scaling(r.activation);
  const float unit = r.residual ? residual.scale : any_unit ? r.output.scale : 1;
  const float output_scale = any_unit ? r.output.scale / unit : r.output.scale;
  const float zero_point_term = static_cast<float>(r.output.zero_point) * output_scale;
  double base = -residual.zero_point;
  if (r.kind == EpilogueKind::kPostOpsWithoutZeroPoints && r.activation == Activation::none()) {
    base += zero_point_term;
  }
  return {.affine = affine_step(r, terms, unit, base, false, arrays),
          .residual_scale = residual.scale,
          .post_ops = {output_scale, r.output.zero_point, zero_point_term}};
}

}  // namespace

void ChannelTerms::set_facts(const WeightFacts& of_weights) {
  facts = of_weights;
  for (const std::int64_t bias : code_bias) {
    if (std::abs(bias) > 2 * facts.largest_sum) continue;
    largest_cancelling_bias = std::max(largest_cancelling_bias, std::abs(bias));
  }
}

bool needs_double(const ChannelTerms& terms, const Operands& operands, const ScaleNames& names,
                  const Problem& problem) {
  const bool has_integer_sums = problem.kind == ProductKind::kOneCallMatMul
                                    ? !problem.has_real_input()
                                    : !problem.has_row_scales() && !problem.gated;
  // The scales of real input are not known yet, and blocks have theirs before the epilogue. A NaN
  // compares as no larger than any other.
  const Quantization given =
      problem.blocks ? Quantization{} : effective_quantization(operands.input);
  double input = given.scales.empty() && given.scale > 0 ? given.scale : 0;
  for (const float scale : given.scales) input = std::max<double>(input, scale);
  const double product = input * terms.largest_scale;
  if (product > kLargestFactor) {
    if (has_integer_sums) return true;
    unsupported(names.input, "gives the scale {:g}; times the weights' {:g} the limit is 2^60",
                input, terms.largest_scale);
  }
  // An int32 output is divided by the step of its sums, unless it stays in integers.
  if (has_integer_sums && is_wide_code(operands.output.type) &&
      (operands.residual || problem.activation_kind != Activation::Kind::kClip)) {
    const double least_input = given.scales.empty() ? input : std::ranges::min(given.scales);
    for (std::int64_t i = 0; i < problem.out_channels; ++i) {
      const double step = least_input * weight_scale(terms, i);
      if (step > 0 && step * kLargestRatio < 1) return true;
    }
  }
  const auto is_too_small = [&](std::string_view name, double unit, double other_unit) {
    const bool overflows = product > unit * kLargestFactor ||
                           std::max({1.0, input, other_unit}) > unit * kLargestRatio ||
                           terms.largest_real_bias > unit * std::numeric_limits<float>::max();
    if (!overflows || has_integer_sums) return overflows;
    unsupported(name,
                "gives the scale {:g}, so small that dividing the other scales or the bias by it "
                "overflows float32",
                unit);
  };
  const Quantization output = effective_quantization(operands.output);
  const double smallest_output =
      output.scales.empty() ? output.scale : *std::ranges::min_element(output.scales);
  const double residual = residual_quantization(operands).scale;
  return is_too_small(names.output, smallest_output, residual) ||
         (operands.residual && is_too_small(names.residual, residual, smallest_output));
}

// Rounding a term costs 2^-24 of it. At these bounds that is a small part of one unit of the sum,
// which is itself a small part of an 8-bit code.
bool bias_cancels(const ChannelTerms& terms, DataType output) {
  return terms.largest_cancelling_bias > (is_byte_code(output) ? 1 << 20 : 1 << 16);
}

bool zero_point_cancels(const ChannelTerms& terms, bool scaled) {
  return 255 * terms.facts.largest_total > (scaled ? 1 << 22 : 1 << 23);
}

EpilogueRequest::EpilogueRequest(EpilogueKind of_kind, const Problem& problem,
                                 const Operands& operands)
    : kind(of_kind),
      reproducible(problem.reproducible),
      has_row_scales(problem.has_row_scales()),
      gated(problem.gated),
      activation(problem.activation()),
      channels(problem.out_channels),
      input_scale(has_row_scales ? 1 : operands.input.quantization.scale),
      input_shift(operands.input_shift),
      output(coding_of(operands.output)) {
  if (operands.residual) residual = coding_of(*operands.residual);
  if (kind == EpilogueKind::kPostOpsWithoutZeroPoints) {
    input_shift += operands.input.quantization.zero_point;
  }
}

EpilogueParameters make_epilogue(const EpilogueRequest& request, const ChannelTerms& terms,
                                 const Quantization* per_channel, std::byte* memory) {
  Arrays arrays(memory, request.channels);
  return request.kind == EpilogueKind::kOwn ? own_epilogue(request, terms, per_channel, arrays)
                                            : post_op_arguments(request, terms, arrays);
}

EpilogueParameters repeat_channels(EpilogueParameters p, std::int64_t channels, std::int64_t times,
                                   std::byte* memory) {
  Arrays arrays(memory, channels * times);
  const auto repeat = [&]<typename T>(const T*& array) {
    if (array == nullptr) return;
    T* repeated = arrays.take<T>();
    for (std::int64_t i = 0; i < times; ++i) std::copy_n(array, channels, repeated + i * channels);
    array = repeated;
  };
  for (const float** array : {&p.addend.high, &p.addend.low, &p.affine.multiplier, &p.affine.offset,
                              &p.rescale.factor, &p.rescale.zero_point}) {
    repeat(*array);
  }
  for (const std::int32_t** array :
       {&p.integer.shift, &p.integer.lowest, &p.integer.highest, &p.integer.tie}) {
    repeat(*array);
  }
  return p;
}

}  // namespace qfuse::detail
