#include "qfuse/tf/requantize.h"

#include <algorithm>
#include <limits>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/quantize/convert.h"
#include "primitives/range/scan.h"

namespace qfuse::tf {

using namespace detail;

namespace {

constexpr int kChannelAxis = 3;

// Checks an NHWC tensor of qint32 and its range per channel.
struct ChannelRanges {
  ChannelRanges(const ConstTensorView& input, const Floats& input_min, const Floats& input_max) {
    check_dense({"input", input}, {DataType::kInt32});
    check_rank("input", input.shape, 4);
    mins = finite_values("input_min", input_min, {input.shape[kChannelAxis]});
    maxes = finite_values("input_max", input_max, {input.shape[kChannelAxis]});
  }

  [[nodiscard]] double step(std::int64_t channel) const {
    return magnitude(mins[channel], maxes[channel]) / kTwoTo31;
  }

  std::span<const float> mins;
  std::span<const float> maxes;
};

void check_not_empty(const ConstTensorView& input) {
  if (input.shape.elements() == 0) {
    fail("input", "has shape {}, expected at least one element", to_string(input.shape));
  }
}

void check_output(const TensorView& output, const ConstTensorView& input) {
  check_type("out_type", output.type, kByteTypes);
  check_elementwise_output({"output", output}, kByteTypes, {"input", input});
}

}  // namespace

Range requantization_range_per_channel(const Context& context, const ConstTensorView& input,
                                       const Floats& input_min, const Floats& input_max,
                                       float clip_value_max) {
  constexpr std::string_view kOp = "RequantizationRangePerChannel";
  return guarded(kOp, [&] {
    const ChannelRanges ranges(input, input_min, input_max);
    check_not_empty(input);
    const ElementwiseCall call{state_of(context), kOp, kChannelAxis};
    Extremes found;
    call.run("scan", {"input", input}, [&] {
      found = scan(call.state.executor, input, kChannelAxis,
                   [&](std::int64_t first, std::int64_t count, double* scales, double* zeros) {
                     for (std::int64_t i = 0; i < count; ++i) scales[i] = ranges.step(first + i);
                     std::fill_n(zeros, count, 0);
                   });
    });
    const auto peak = static_cast<float>(std::max(-found.min, found.max));
    const float max = std::min(std::max(peak, std::numeric_limits<float>::min()), clip_value_max);
    return Range{found.least_element < 0 ? -max : 0, max};
  });
}

Range requantization_range(const Context& context, const ConstTensorView& input,
                           const Floats& input_min, const Floats& input_max) {
  constexpr std::string_view kOp = "RequantizationRange";
  return guarded(kOp, [&] {
    check_dense({"input", input}, {DataType::kInt32});
    check_not_empty(input);
    const Range range{finite_scalar("input_min", input_min), finite_scalar("input_max", input_max)};
    const ElementwiseCall call{state_of(context), kOp};
    Extremes codes;
    call.run("scan", {"input", input}, [&] { codes = scan(call.state.executor, input); });
    const auto first = static_cast<float>(snapped_value(codes.min, range));
    const auto last = static_cast<float>(snapped_value(codes.max, range));
    return Range{std::min({0.F, first, last}), std::max(first, last)};
  });
}

Range requantize_per_channel(const Context& context, const ConstTensorView& input,
                             const Floats& input_min, const Floats& input_max,
                             const Floats& requested_output_min, const Floats& requested_output_max,
                             const TensorView& output) {
  constexpr std::string_view kOp = "RequantizePerChannel";
  return guarded(kOp, [&] {
    const ChannelRanges ranges(input, input_min, input_max);
    const Range requested{finite_scalar("requested_output_min", requested_output_min),
                          finite_scalar("requested_output_max", requested_output_max)};
    if (output.type == DataType::kInt8 && requested.min >= 0) {
      fail("requested_output_min", "is {}, expected less than 0 for qint8", requested.min);
    }
    const double reach = magnitude(requested.min, requested.max);
    if (reach == 0) fail("requested_output_max", "is 0, expected a range that holds more than 0");
    check_output(output, input);
    check_spares({"output", output}, "input_min", ranges.mins);
    check_spares({"output", output}, "input_max", ranges.maxes);
    convert(
        {state_of(context), kOp, kChannelAxis},
        {.from = input.type, .to = output.type, .narrow = true},
        [&](std::int64_t channel) {
          return Affine{.factor = ranges.step(channel) * highest_code(output.type) / reach};
        },
        input, output);
    return requested;
  });
}

Range requantize(const Context& context, const ConstTensorView& input, const Floats& input_min,
                 const Floats& input_max, const Floats& requested_output_min,
                 const Floats& requested_output_max, const TensorView& output) {
  return guarded("Requantize", [&] {
    check_dense({"input", input}, {DataType::kInt32});
    const double min = finite_scalar("input_min", input_min);
    const double max = finite_scalar("input_max", input_max);
    const Range requested{finite_scalar("requested_output_min", requested_output_min),
                          finite_scalar("requested_output_max", requested_output_max)};
    if (requested.min > 0) fail("requested_output_min", "is {}, expected 0 or less", requested.min);
    check_ordered("requested_output_min", requested.min, "requested_output_max", requested.max);
    check_output(output, input);

    const double middle = (min + max) / 2;
    Conversion conversion{.from = input.type, .to = output.type};
    Affine affine{.factor = 0, .offset = static_cast<double>(lowest_code(output.type))};
    if (requested.min < requested.max && output.type == DataType::kUInt8) {
      affine.factor = 255 / (static_cast<double>(requested.max) - requested.min);
      conversion.bias = (middle - requested.min) * affine.factor;
      conversion.rounding = Rounding::kHalfUp;
    } else if (requested.min < requested.max) {
      affine = min_first_quantizer(requested, output.type);
      conversion.bias = middle * affine.factor;
      conversion.rounding = Rounding::kHalfAwayFromZero;
    }
    affine.factor *= (max - min) / (2 * kTwoTo31);
    convert(
        {state_of(context), "Requantize"}, conversion, [&](std::int64_t) { return affine; }, input,
        output);
    return requested;
  });
}

}  // namespace qfuse::tf
