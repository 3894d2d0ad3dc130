#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {

void relu(OpName op, Call& call) {
  const Input features(call, "features");
  const Range range = Ranges(call, "min_features", "max_features").only();
  const DataType type = call.fixed_output_type("out_type", features.type());
  const auto code_of = [&](double real) {
    const double codes = highest(type) - lowest(type) + 1;
    const double factor = codes / (narrow(double{range.max} - range.min) * (codes / (codes - 1)));
    const double code = std::round(real * factor) - std::round(range.min * factor) + lowest(type);
    return std::isnan(code) ? lowest(type) : code;
  };
  const double floor = code_of(0);
  const double ceiling = op.has("Relu6") ? code_of(6) : highest(type);
  fill_output(call, type, features.shape(), [&](std::int64_t index) {
    return std::min(std::max(features[index], floor), ceiling);
  });
  range_outputs(call, range);
}

}  // namespace qfuse::tensorflow::general
