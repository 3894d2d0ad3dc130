#include "qfuse/norm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/tensor/range_math.h"
#include "primitives/norm/norm_kernel.h"
#include "primitives/quantize/dynamic_rows.h"

namespace qfuse {

using namespace detail;

namespace {

using OptionalArgument = std::optional<TensorArgument>;

template <typename View>
OptionalArgument argument_if(std::string_view name, const std::optional<View>& tensor) {
  return tensor ? OptionalArgument({name, *tensor}) : std::nullopt;
}

void check_norm(const ConstTensorView& input, const TensorView& output,
                const NormOptions& options) {
  const TensorArgument from("input", input);
  const TensorArgument to("output", output);
  check_float_input(from);
  if (input.shape.rank() == 0) fail("input", "has shape [], expected rank 1 or more");
  if (!std::isfinite(options.epsilon) || options.epsilon < 0)
    fail("epsilon", "is {}, expected a finite value of 0 or more", options.epsilon);
  const OptionalArgument residual = argument_if("residual", options.residual);
  if (residual) {
    check_shape_is(residual->name, residual->shape, input.shape);
    check_float_input(*residual);
  }
  const std::array vectors{argument_if("weight", options.weight), argument_if("bias", options.bias),
                           argument_if("input_bias", options.input_bias)};
  for (const OptionalArgument& vector : vectors) {
    if (!vector) continue;
    check_shape_is(vector->name, vector->shape, {length_of_rows(input.shape)});
    check_float_input(*vector);
  }

  const std::array results{OptionalArgument(to), argument_if("sum", options.sum),
                           argument_if("copy", options.copy)};
  for (std::size_t index = 0; index < results.size(); ++index) {
    const OptionalArgument& given = results[index];
    if (!given) continue;
    const TensorArgument& result = *given;
    check_shape_is(result.name, result.shape, input.shape);
    index == 0 && options.dynamic ? check_strided(result, kByteTypes) : check_float_output(result);
    check_disjoint_or_same(result, from);
    if (residual) check_disjoint_or_same(result, *residual);
    for (const OptionalArgument& vector : vectors) {
      if (vector) check_disjoint(result, *vector);
    }
    for (const OptionalArgument& earlier : std::span(results).first(index)) {
      if (earlier) check_disjoint(result, *earlier);
    }
  }

  if (!options.dynamic) return;
  check_dynamic_results(from, to, options.scales, options.zero_points, *options.dynamic);
  for (const OptionalArgument& other :
       {residual, vectors[0], vectors[1], vectors[2], results[1], results[2]}) {
    if (!other) continue;
    check_spares<float>(*other, "scales", options.scales);
    check_spares<std::int32_t>(*other, "zero_points", options.zero_points);
  }
}

/// One checked call with at least one element.
class NormRun {
 public:
  NormRun(ContextState& state, const ConstTensorView& input, const TensorView& output,
          const NormOptions& options, bool subtracts_mean)
      : state_(state),
        options_(options),
        length_(length_of_rows(input.shape)),
        rows_(input.shape.elements() / length_),
        input_(input),
        residual_(options.residual),
        sum_(options.sum),
        copy_(options.copy),
        output_(output),
        has_one_range_(dynamic_.granularity == Granularity::kPerTensor),
        needs_room_(has_one_range_ && !(copy_ && copy_.is_float32())),
        walk_(state, {.rows = rows_,
                      .length = length_,
                      .floats_per_task = 32 << 10,
                      .buffers = 2,
                      .whole_rows = true,
                      .shared_floats = (3 + (needs_room_ ? rows_ : 0)) * length_}),
        parameters_{subtracts_mean, options.epsilon, vector(options.input_bias, 0),
                    vector(options.weight, 1), vector(options.bias, 2)},
        result_(copy_ && copy_.is_float32() ? copy_ : output_) {
    // The range of the whole tensor is known only when all of it is there.
    if (needs_room_) result_ = FloatRows(view(walk_.shared() + 3 * length_, {rows_, length_}));
  }

  /// Returns the range of the result, if the output is quantized by that.
  FiniteRange run() {
    walk_.run(
        [&](const RowBlock& block, BlockWalk::Buffers buffers) { run_block(block, buffers); });
    if (has_one_range_) {
      const RealRows all{result_.data, DataType::kFloat32, rows_, length_, result_.stride};
      quantize_rows(state_.executor, all, coded_from(0), dynamic_, found_.range);
    }
    return found_;
  }

 private:
  [[nodiscard]] const float* vector(const std::optional<ConstTensorView>& values, int place) const {
    return FloatRows(values).read({.length = length_}, walk_.shared() + place * length_).data;
  }

  [[nodiscard]] CodedRows coded_from(std::int64_t row) const {
    CodedRows coded{reinterpret_cast<std::uint8_t*>(output_.at(row)), output_.format.type,
                    output_.stride};
    if (has_one_range_) return coded;
    const std::int64_t first = row * scales_per_row(length_, dynamic_.granularity);
    coded.scales = &options_.scales[first];
    if (!options_.zero_points.empty()) coded.zero_points = &options_.zero_points[first];
    return coded;
  }

  void run_block(const RowBlock& block, BlockWalk::Buffers buffers) {
    FloatsIn x = input_.read(block, buffers[0]);
    if (residual_ || parameters_.input_bias != nullptr) {
      const FloatsOut sum = sum_.room(block, buffers[0]);
      add_norm_inputs(parameters_, block, x, residual_.read(block, buffers[1]), sum);
      x = sum;
    }
    sum_.write(block, x);
    const FloatsOut y = result_.room(block, buffers[0]);
    normalize_rows(parameters_, block, x, y);
    copy_.write(block, y);
    if (!options_.dynamic) return output_.write(block, y);
    const RealRows rows{y.data, DataType::kFloat32, block.rows, length_, y.stride};
    if (!has_one_range_)
      return quantize_rows(Executor::serial(), rows, coded_from(block.row), dynamic_);
    const FiniteRange part = range_of_finite_rows(Executor::serial(), rows);
    const std::scoped_lock lock(mutex_);
    found_.add(part);
  }

  ContextState& state_;
  const NormOptions& options_;
  DynamicOptions dynamic_ = options_.dynamic.value_or(DynamicOptions());
  std::int64_t length_;
  std::int64_t rows_;
  FloatRows input_;
  FloatRows residual_;
  FloatRows sum_;
  FloatRows copy_;
  FloatRows output_;
  bool has_one_range_;
  bool needs_room_;
  BlockWalk walk_;
  NormParameters parameters_;
  /// Where the result is computed, if that is float32.
  FloatRows result_;
  std::mutex mutex_;
  FiniteRange found_;
};

Quantization normalize(const Context& context, std::string_view op, const ConstTensorView& input,
                       const TensorView& output, const NormOptions& options, bool subtracts_mean) {
  return guarded(op, [&] {
    check_norm(input, output, options);
    const ElementwiseCall call{state_of(context), op};
    FiniteRange found;
    call.run(options.dynamic ? "rows+quantize" : "rows", {"input", input}, [&] {
      if (input.shape.elements() > 0) {
        found = NormRun(call.state, input, output, options, subtracts_mean).run();
      } else if (options.dynamic) {
        const Quantization of_nothing = covering({}, output.type, options.dynamic->symmetric);
        std::ranges::fill(options.scales, of_nothing.scale);
        std::ranges::fill(options.zero_points, of_nothing.zero_point);
      }
    });
    if (!options.dynamic) return output.quantization;
    return dynamic_quantization({"output", output}, found, options.scales, options.zero_points,
                                *options.dynamic);
  });
}

}  // namespace

Quantization layer_norm(const Context& context, const ConstTensorView& input,
                        const TensorView& output, const NormOptions& options) {
  return normalize(context, "layer_norm", input, output, options, true);
}

Quantization rms_norm(const Context& context, const ConstTensorView& input,
                      const TensorView& output, const NormOptions& options) {
  return normalize(context, "rms_norm", input, output, options, false);
}

}  // namespace qfuse
