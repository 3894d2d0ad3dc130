#include "primitives/product/scaling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/fail.h"
#include "lib/integers.h"
#include "lib/tensor_checks.h"

namespace qfuse::detail {
namespace {

// A sum, a bias and an input shift stay below 2^64 together, so no product with this overflows.
constexpr double kLargestFactor = 0x1p60;
constexpr double kLargestRatio = 0x1p100;

bool is_quantized(DataType type) { return size_of(type) == 1; }

template <typename View>
Quantization effective_quantization(const View& view) {
  return is_quantized(view.type) ? view.quantization : Quantization{};
}

Quantization residual_quantization(const Operands& operands) {
  return operands.residual ? effective_quantization(*operands.residual) : Quantization{};
}

float weight_scale(const ChannelTerms& terms, std::int64_t channel) {
  return terms.scales.empty() ? terms.scale : terms.scales[channel];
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

// Makes sum * multiplier + offset equal (product + bias) / unit + constant.
void set_affine(Epilogue& epilogue, Arrays& arrays, std::int64_t channels,
                const ChannelTerms& terms, const Operands& operands, double unit, double constant) {
  auto* __restrict multiplier = arrays.take<float>();
  auto* __restrict offset = arrays.take<float>();
  const auto factor = static_cast<float>(operands.input.quantization.scale / unit);
  const auto base = static_cast<float>(constant);
  if (terms.scales.empty()) {
    std::fill_n(multiplier, channels, factor * terms.scale);
  } else {
    for (std::int64_t i = 0; i < channels; ++i) multiplier[i] = factor * terms.scales[i];
  }
  if (!terms.real_bias.empty()) {
    const auto per_unit = static_cast<float>(1 / unit);
    for (std::int64_t i = 0; i < channels; ++i) offset[i] = terms.real_bias[i] * per_unit + base;
  } else if (!terms.code_bias.empty()) {
    for (std::int64_t i = 0; i < channels; ++i) {
      offset[i] = static_cast<float>(terms.code_bias[i]) * multiplier[i] + base;
    }
  } else {
    std::fill_n(offset, channels, base);
  }
  if (operands.input_shift != 0) {
    const auto shift = static_cast<float>(operands.input_shift);
    for (std::int64_t i = 0; i < channels; ++i) {
      offset[i] -= shift * terms.column_sums[i] * multiplier[i];
    }
  }
  epilogue.multiplier = multiplier;
  epilogue.offset = offset;
}

// All in double and int64, so that neither a large sum nor a large bias loses a bit.
void set_integer(Epilogue& epilogue, Arrays& arrays, std::int64_t channels,
                 const ChannelTerms& terms, const Operands& operands) {
  constexpr std::int64_t kMin = std::numeric_limits<std::int32_t>::min();
  constexpr std::int64_t kMax = std::numeric_limits<std::int32_t>::max();
  auto* shift = arrays.take<std::int32_t>();
  auto* lowest = arrays.take<std::int32_t>();
  auto* highest = arrays.take<std::int32_t>();
  auto* tie = arrays.take<std::int32_t>();
  for (std::int64_t i = 0; i < channels; ++i) {
    const double step = double{operands.input.quantization.scale} * weight_scale(terms, i);
    const auto code_of = [step](float bound) {
      if (bound == 0) return std::int64_t{0};
      return static_cast<std::int64_t>(std::llrint(std::clamp<double>(bound / step, kMin, kMax)));
    };
    double bias = terms.code_bias.empty() ? 0 : terms.code_bias[i];
    // With a step of 0 every code stands for 0, and none for the bias.
    if (!terms.real_bias.empty() && step > 0) bias += terms.real_bias[i] / step;
    if (operands.input_shift != 0) bias -= operands.input_shift * terms.column_sums[i];
    bias = std::clamp(bias, -0x1p33, 0x1p33);

    std::int64_t whole = std::llrint(bias);
    tie[i] = std::abs(bias - static_cast<double>(whole)) == 0.5 ? 1 : 0;
    if (tie[i] != 0) whole = std::llrint(bias - 0.5);
    // Clamping before the shift keeps the addition within int32.
    const std::int64_t low = code_of(epilogue.activation.low);
    const std::int64_t high = code_of(epilogue.activation.high);
    const bool constant = low - whole > kMax || high - whole < kMin;
    lowest[i] = constant ? 0 : static_cast<std::int32_t>(std::max(low - whole, kMin));
    highest[i] = constant ? 0 : static_cast<std::int32_t>(std::min(high - whole, kMax));
    shift[i] = static_cast<std::int32_t>(constant ? std::clamp(whole, low, high) : whole);
  }
  epilogue.mode = Epilogue::Mode::kInteger;
  epilogue.shift = shift;
  epilogue.lowest = lowest;
  epilogue.highest = highest;
  epilogue.tie = tie;
}

void set_rescale(Epilogue& epilogue, Arrays& arrays, std::int64_t channels,
                 const ChannelTerms& terms, const Operands& operands) {
  auto* rescale = arrays.take<float>();
  auto* zero_point = arrays.take<float>();
  const Quantization output = effective_quantization(operands.output);
  for (std::int64_t i = 0; i < channels; ++i) {
    zero_point[i] = static_cast<float>(zero_point_at(output, i));
  }
  if (epilogue.output_type == DataType::kInt32) {
    for (std::int64_t i = 0; i < channels; ++i) {
      const double step = double{operands.input.quantization.scale} * weight_scale(terms, i);
      rescale[i] = step > 0 ? static_cast<float>(std::min(1 / step, kLargestRatio)) : 0;
    }
  } else {
    for (std::int64_t i = 0; i < channels; ++i) rescale[i] = 1 / scale_at(output, i);
  }
  epilogue.rescale = rescale;
  epilogue.zero_point = zero_point;
}

// Usually the clip is no tighter than the output's type, and packing to 8 bits does it for free.
bool needs_clamp(const Epilogue& epilogue, const ChannelTerms& terms, const Operands& operands) {
  const DataType type = epilogue.output_type;
  if (type == DataType::kFloat32) return epilogue.activation != Activation::none();
  const double largest_value = (0x1p32 + 0x1p31 * std::abs(operands.input_shift)) *
                                   operands.input.quantization.scale * terms.largest_scale +
                               terms.largest_real_bias;
  return epilogue.activation.low > static_cast<float>(lowest_code(type)) + 0.25F ||
         epilogue.activation.high < static_cast<float>(highest_code(type)) - 0.25F ||
         largest_value > 0x1p30 * operands.output.quantization.scale;
}

}  // namespace

void check_scale_ratios(const ChannelTerms& terms, const Operands& operands,
                        const ScaleNames& names) {
  const double input = operands.input.quantization.scale;
  const double product = input * terms.largest_scale;
  if (product > kLargestFactor) {
    unsupported(names.input, "gives the scale {:g}; times the weights' {:g} the limit is 2^60",
                input, terms.largest_scale);
  }
  const auto check_unit = [&](std::string_view name, double unit, double other_unit) {
    if (product > unit * kLargestFactor ||
        std::max({1.0, input, other_unit}) > unit * kLargestRatio ||
        terms.largest_real_bias > unit * std::numeric_limits<float>::max()) {
      unsupported(name,
                  "gives the scale {:g}, so small that dividing the other scales or the bias by "
                  "it overflows float32",
                  unit);
    }
  };
  const Quantization output = effective_quantization(operands.output);
  const double smallest_output =
      output.scales.empty() ? output.scale : *std::ranges::min_element(output.scales);
  const double residual = residual_quantization(operands).scale;
  check_unit(names.output, smallest_output, residual);
  if (operands.residual) check_unit(names.residual, residual, smallest_output);
}

Epilogue own_epilogue(const Problem& problem, const ChannelTerms& terms, const Operands& operands,
                      std::byte* scratch) {
  Epilogue epilogue{.activation = problem.activation(), .output_type = problem.output_type};
  const std::int64_t channels = problem.out_channels;
  Arrays arrays(scratch, channels);
  const bool clips = epilogue.activation.kind == Activation::Kind::kClip;
  const bool integer_output = problem.output_type == DataType::kInt32;
  if (integer_output && clips && !problem.has_residual) {
    const bool changes_sums = epilogue.activation != Activation::none() ||
                              !terms.real_bias.empty() || !terms.code_bias.empty() ||
                              operands.input_shift != 0;
    if (changes_sums) set_integer(epilogue, arrays, channels, terms, operands);
    return epilogue;
  }

  // A clip can be done in the output's units, which saves the rescaling.
  const bool folds = clips && !integer_output && !problem.per_channel_output;
  const Quantization unit = folds ? effective_quantization(operands.output) : Quantization{};
  const Quantization residual = residual_quantization(operands);
  const double residual_scale = double{residual.scale} / unit.scale;
  epilogue.residual_scale = static_cast<float>(residual_scale);
  set_affine(epilogue, arrays, channels, terms, operands, unit.scale,
             unit.zero_point - residual.zero_point * residual_scale);
  epilogue.mode =
      folds && !problem.has_residual ? Epilogue::Mode::kLinear : Epilogue::Mode::kGeneral;
  if (folds && is_quantized(problem.output_type)) {
    for (float* bound : {&epilogue.activation.low, &epilogue.activation.high}) {
      *bound = static_cast<float>(std::clamp<double>(double{*bound} / unit.scale + unit.zero_point,
                                                     lowest_code(problem.output_type),
                                                     highest_code(problem.output_type)));
    }
  } else if (problem.output_type != DataType::kFloat32) {
    set_rescale(epilogue, arrays, channels, terms, operands);
  }
  if (epilogue.mode == Epilogue::Mode::kLinear && !needs_clamp(epilogue, terms, operands)) {
    epilogue.mode = Epilogue::Mode::kScale;
  }
  return epilogue;
}

Epilogue fused_epilogue(const Problem& problem, const ChannelTerms& terms, const Operands& operands,
                        std::byte* scratch) {
  Epilogue epilogue{.activation = problem.activation(), .output_type = problem.output_type};
  Arrays arrays(scratch, problem.out_channels);
  const Quantization output = effective_quantization(operands.output);
  const Quantization residual = residual_quantization(operands);
  // Any other activation needs real units, which the residual's are turned back into.
  const bool any_unit = commutes_with_scaling(epilogue.activation);
  const float unit = problem.has_residual ? residual.scale : any_unit ? output.scale : 1;
  set_affine(epilogue, arrays, problem.out_channels, terms, operands, unit, -residual.zero_point);
  epilogue.residual_scale = residual.scale;
  epilogue.fused_output_scale = any_unit ? output.scale / unit : output.scale;
  epilogue.fused_zero_point = output.zero_point;
  return epilogue;
}

void attach_tensors(const Problem& problem, const Operands& operands, Epilogue& epilogue) {
  epilogue.residual = operands.residual ? operands.residual->data : nullptr;
  epilogue.residual_type = problem.residual_type;
  epilogue.residual_stride = problem.residual_stride;
  epilogue.output = operands.output.data;
  epilogue.output_stride = problem.output_stride;
}

}  // namespace qfuse::detail
