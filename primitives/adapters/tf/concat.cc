#include "qfuse/tf/concat.h"

#include <algorithm>
#include <limits>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/concat/join.h"

namespace qfuse::tf {

using namespace detail;

namespace {

Shape checked_shape(std::int64_t concat_dim, std::span<const ConstTensorView> values) {
  const Shape& first = first_shape("values", values);
  if (concat_dim < 0 || concat_dim >= first.rank()) {
    fail("concat_dim", "is {}, expected an axis of the shape {}, counted from 0", concat_dim,
         to_string(first));
  }
  return joined_shape("values", values, static_cast<int>(concat_dim));
}

void check_list(std::string_view name, std::span<const Floats> list, std::size_t count) {
  check_span(name, list.data(), list.size(), static_cast<std::int64_t>(count));
}

// Dequantizing by MIN_FIRST and quantizing again, as one step.
TensorConversion between(Range from, Range to, DataType type) {
  const Affine real = min_first_dequantizer(from, type);
  const bool wide = type == DataType::kInt32;
  const Affine code = wide ? Affine{.factor = kTwoTo31 / to.max} : min_first_quantizer(to, type);
  return {{.from = type,
           .to = type,
           .rounding = wide ? Rounding::kHalfToEven : Rounding::kHalfAwayFromZero,
           .bias = real.offset * code.factor},
          {real.shift, real.factor * code.factor, code.offset}};
}

}  // namespace

Shape concat_output_shape(std::int64_t concat_dim, std::span<const ConstTensorView> values) {
  return guarded("concat_output_shape", [&] { return checked_shape(concat_dim, values); });
}

Range quantized_concat(const Context& context, std::int64_t concat_dim,
                       std::span<const ConstTensorView> values, std::span<const Floats> input_mins,
                       std::span<const Floats> input_maxes, const TensorView& output) {
  return guarded("QuantizedConcat", [&] {
    const Shape shape = checked_shape(concat_dim, values);
    const DataType type = values.front().type;
    check_type("values:0", type, kIntegerTypes);
    check_list("input_mins", input_mins, values.size());
    check_list("input_maxes", input_maxes, values.size());
    const TensorArgument to("output", output);
    check_shape_is("output", output.shape, shape);
    check_dense(to, {type});

    Range joined{0, std::numeric_limits<float>::lowest()};
    for (std::size_t index = 0; index < values.size(); ++index) {
      const ItemName name("values", index);
      const ItemName min_name("input_mins", index);
      const ItemName max_name("input_maxes", index);
      check_dense({name, values[index]}, {type});
      check_disjoint(to, {name, values[index]});
      const Range range = ordered_range(min_name, input_mins[index], max_name, input_maxes[index]);
      check_spares(to, min_name, float_values(min_name, input_mins[index]));
      check_spares(to, max_name, float_values(max_name, input_maxes[index]));
      joined = {std::min(joined.min, range.min), std::max(joined.max, range.max)};
    }
    if (type == DataType::kInt32) {
      const float reach = magnitude(joined.min, joined.max);
      joined = {-reach, reach};
    }

    const auto conversion = [&](std::size_t index) -> std::optional<TensorConversion> {
      const Range range{*static_cast<const float*>(input_mins[index].tensor().data),
                        *static_cast<const float*>(input_maxes[index].tensor().data)};
      if (range == joined) return std::nullopt;
      return between(range, joined, type);
    };
    join(state_of(context), "QuantizedConcat", values, static_cast<int>(concat_dim), conversion,
         output);
    return joined;
  });
}

}  // namespace qfuse::tf
