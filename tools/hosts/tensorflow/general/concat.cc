#include <limits>
#include <span>
#include <vector>

#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {

void concat(OpName /*op*/, Call& call) {
  const Input concat_dim(call, "concat_dim");
  concat_dim.expect_shape({});
  const auto axis = static_cast<int>(concat_dim[0]);
  Shape shape = call.input("values:0").shape;
  if (axis < 0 || axis >= shape.rank()) {
    refuse("concat_dim", "is {}, expected an axis of the shape {}, counted from 0", axis,
           to_string(shape));
  }

  std::vector<std::pair<Input, Range>> parts;
  const auto next = [&](std::string_view list) { return fmt::format("{}:{}", list, parts.size()); };
  Range joined{0, std::numeric_limits<float>::lowest()};
  std::int64_t length = 0;
  while (call.has_input(next("values"))) {
    const Input values(call, next("values"));
    values.expect_rank(shape.rank());
    shape[axis] = values.shape()[axis];
    values.expect_shape(shape);
    if (__builtin_add_overflow(length, shape[axis], &length)) {
      refuse("values", "are longer together than int64 can count");
    }
    const Range range = Ranges(call, next("input_mins"), next("input_maxes")).only();
    joined = {std::min(joined.min, range.min), std::max(joined.max, range.max)};
    parts.emplace_back(values, range);
  }
  shape[axis] = length;
  const DataType type = parts.front().first.type();
  const auto reach = static_cast<float>(magnitude(joined));
  if (type == DataType::kInt32) joined = {-reach, reach};

  const auto converted = [&](double code, Range range) {
    if (range == joined) return code;
    const double real = min_first_value(code, range, type);
    return type == DataType::kInt32 ? real * 0x1p31 / reach : min_first_code(real, joined, type);
  };
  const std::int64_t inner = Shape(std::span(shape.begin() + axis + 1, shape.end())).elements();
  fill_output(call, type, shape, [&](std::int64_t index) {
    const auto* part = parts.data();
    std::int64_t within = index % (length * inner);
    const auto run_of_part = [&] { return part->first.shape()[axis] * inner; };
    for (; within >= run_of_part(); ++part) within -= run_of_part();
    return converted(part->first[index / (length * inner) * run_of_part() + within], part->second);
  });
  range_outputs(call, joined);
}

}  // namespace qfuse::tensorflow::general
