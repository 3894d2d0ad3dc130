#include <limits>
#include <utility>

#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {
namespace {

/// An NHWC tensor of qint32 with a range for each channel.
struct ChannelCodes {
  explicit ChannelCodes(Call& call) : codes(call, "input"), ranges(call, "input_min", "input_max") {
    codes.expect_rank(4);
    ranges.mins.expect_at_least(channels());
    ranges.maxes.expect_at_least(channels());
  }

  [[nodiscard]] std::int64_t channels() const { return codes.shape()[3]; }
  [[nodiscard]] double real(std::int64_t index) const {
    return codes[index] * magnitude(ranges[index % channels()]) / 0x1p31;
  }

  Input codes;
  Ranges ranges;
};

}  // namespace

void requantization_range_per_channel(OpName /*op*/, Call& call) {
  const ChannelCodes input(call);
  input.codes.expect_at_least(1);
  for (const Input* ends : {&input.ranges.mins, &input.ranges.maxes}) {
    const bool starts_with_channels =
        ends->shape().rank() > 0 && ends->shape()[0] == input.channels();
    if (!starts_with_channels) ends->expect_size(input.channels());
  }
  double peak = std::numeric_limits<float>::min();
  bool has_negative = false;
  for (std::int64_t index = 0; index < input.codes.size(); ++index) {
    peak = std::max(peak, std::abs(input.real(index)));
    has_negative |= input.codes[index] < 0;
  }
  const float max = std::min(static_cast<float>(peak), call.real("clip_value_max"));
  range_outputs(call, {has_negative ? -max : 0, max});
}

void requantize_per_channel(OpName /*op*/, Call& call) {
  const ChannelCodes input(call);
  input.ranges.maxes.expect_size(input.ranges.mins.size());
  const Range requested = Ranges(call, "requested_output_min", "requested_output_max").first();
  const DataType type = call.output_type("out_type", "output");
  if (type == DataType::kInt8 && requested.min >= 0) {
    refuse("requested_output_min", "is {}, expected less than 0 for qint8", requested.min);
  }
  fill_output(call, type, input.codes.shape(), [&](std::int64_t index) {
    return input.real(index) * highest(type) / magnitude(requested);
  });
  range_outputs(call, requested);
}

void requantization_range(OpName /*op*/, Call& call) {
  const Input input(call, "input");
  const Range range = Ranges(call, "input_min", "input_max").first();
  // An empty input keeps these, as in TensorFlow.
  double least = highest(input.type());
  double greatest = lowest(input.type());
  for (std::int64_t index = 0; index < input.size(); ++index) {
    least = std::min(least, input[index]);
    greatest = std::max(greatest, input[index]);
  }
  const auto value_of = [&](double code) {
    return static_cast<float>(min_first_value(code, range, input.type()));
  };
  if (range.max < range.min && input.size() > 0) std::swap(least, greatest);
  range_outputs(call, {std::min(0.F, value_of(least)), value_of(greatest)});
}

void requantize(OpName /*op*/, Call& call) {
  const Input input(call, "input");
  const Range range = Ranges(call, "input_min", "input_max").only();
  const Range requested = Ranges(call, "requested_output_min", "requested_output_max").only();
  if (requested.min > 0) refuse("requested_output_min", "is {}, expected 0 or less", requested.min);
  if (requested.max < requested.min) {
    refuse("requested_output_max", "is {}, expected at least {} (requested_output_min)",
           requested.max, requested.min);
  }
  const DataType type = call.output_type("out_type", "output");
  const double middle = (double{range.min} + range.max) / 2;
  const double step = (double{range.max} - range.min) / 0x1p32;
  const double width = double{requested.max} - requested.min;
  fill_output(call, type, input.shape(), [&](std::int64_t index) {
    const double real = middle + input[index] * step;
    if (type == DataType::kInt8 || width == 0) return min_first_code(real, requested, type);
    return std::floor((real - requested.min) * 255 / width + 0.5);
  });
  range_outputs(call, requested);
}

}  // namespace qfuse::tensorflow::general
