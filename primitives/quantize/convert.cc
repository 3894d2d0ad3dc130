#include "primitives/quantize/convert.h"

#include <algorithm>
#include <array>

namespace qfuse::detail {
namespace {

// About 20 microseconds of work. Less does not pay for waking a thread.
constexpr std::int64_t kElementsPerTask = std::int64_t{128} << 10;
constexpr std::int64_t kShortestRun = 16;

bool needs_float64(const Conversion& conversion) {
  return (conversion.from == DataType::kInt32 && !conversion.narrow) ||
         conversion.to == DataType::kInt32 || conversion.rounding == Rounding::kExactHalfUp;
}

template <typename Real>
std::array<Real, 3> fields_of(const Affine& affine) {
  // An infinite factor would turn 0 into NaN. The largest finite one saturates all else as well.
  constexpr double kLargest = std::numeric_limits<Real>::max();
  return {static_cast<Real>(affine.shift),
          static_cast<Real>(std::clamp(affine.factor, -kLargest, kLargest)),
          static_cast<Real>(affine.offset)};
}

template <typename Real>
void convert_in(const Executor& executor, const Conversion& conversion, const ChannelLayout& layout,
                FunctionRef<Affine(std::int64_t)> affine, const void* input, void* output) {
  ChannelWalk<Real, 3>::run(
      executor, layout,
      {.element_size = sizeof(Real),
       .least_per_task = kElementsPerTask,
       .shortest_run = kShortestRun},
      [&](std::int64_t first, std::int64_t count, const std::array<Real*, 3>& fields) {
        for (std::int64_t i = 0; i < count; ++i) {
          const std::array<Real, 3> values = fields_of<Real>(affine(first + i));
          for (std::size_t field = 0; field < 3; ++field) fields[field][i] = values[field];
        }
      },
      [&](const ChannelBlock<Real, 3>& block) { convert_block(conversion, block, input, output); });
}

template <typename Real>
void convert_run_in(const TensorConversion& conversion, const void* input, void* output,
                    std::int64_t count) {
  const std::array<Real, 3> values = fields_of<Real>(conversion.affine);
  const ChannelBlock<Real, 3> block{.length = count,
                                    .fields = {&values[0], &values[1], &values[2]}};
  convert_block(conversion.conversion, block, input, output);
}

}  // namespace

Conversion standard_conversion(DataType from, DataType to) {
  return {.from = from, .to = to, .divide = is_real(from)};
}

Affine standard_affine(const TensorArgument& input, const TensorArgument& output,
                       std::int64_t channel) {
  if (is_real(input.type)) {
    return {.factor = scale_at(output.quantization, channel),
            .offset = static_cast<double>(zero_point_at(output.quantization, channel))};
  }
  Affine affine{.shift = -static_cast<double>(zero_point_at(input.quantization, channel)),
                .factor = scale_at(input.quantization, channel)};
  if (is_code(output.type)) {
    affine.factor /= scale_at(output.quantization, channel);
    affine.offset = zero_point_at(output.quantization, channel);
  }
  return affine;
}

void convert(const Executor& executor, const Conversion& conversion, const ChannelLayout& layout,
             FunctionRef<Affine(std::int64_t)> affine, const void* input, void* output) {
  const auto run = needs_float64(conversion) ? convert_in<double> : convert_in<float>;
  run(executor, conversion, layout, affine, input, output);
}

void convert(const ElementwiseCall& call, const Conversion& conversion,
             FunctionRef<Affine(std::int64_t)> affine, const ConstTensorView& input,
             const TensorView& output) {
  call.run("convert", {"input", input}, [&] {
    convert(call.state.executor, conversion, {input.shape, call.axis}, affine, input.data,
            output.data);
  });
}

void convert_run(const TensorConversion& conversion, const void* input, void* output,
                 std::int64_t count) {
  const auto run =
      needs_float64(conversion.conversion) ? convert_run_in<double> : convert_run_in<float>;
  run(conversion, input, output, count);
}

}  // namespace qfuse::detail
