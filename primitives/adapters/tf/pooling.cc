#include "qfuse/tf/pooling.h"

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/elementwise/call.h"
#include "primitives/pooling/pool.h"

namespace qfuse::tf {

using namespace detail;

namespace {

PoolProblem place(PoolKind kind, const Shape& input, const PoolAttributes& attributes) {
  if (attributes.padding > Padding::kSame) {
    fail("padding", "is {}, expected VALID or SAME", static_cast<int>(attributes.padding));
  }
  return place_pool(kind, input,
                    {.window = spatial_pair("ksize", attributes.ksize),
                     .strides = spatial_pair("strides", attributes.strides),
                     .padding = {.keep_size = attributes.padding == Padding::kSame}},
                    "ksize");
}

Range pool(const Context& context, PoolKind kind, const ConstTensorView& input,
           const Floats& min_input, const Floats& max_input, const PoolAttributes& attributes,
           const TensorView& output) {
  check_dense({"input", input}, kByteTypes);
  const Range range{finite_scalar("min_input", min_input), finite_scalar("max_input", max_input)};
  PoolProblem problem = place(kind, input.shape, attributes);
  problem.input_type = problem.output_type = input.type;
  check_shape_is("output", output.shape, problem.output_shape());
  check_dense({"output", output}, {input.type});
  check_disjoint({"output", output}, {"input", input});
  run_pool(state_of(context), problem, input.data, output.data);
  return range;
}

}  // namespace

Shape pool_output_shape(const Shape& input, const PoolAttributes& attributes) {
  return guarded("pool_output_shape",
                 [&] { return place(PoolKind::kMax, input, attributes).output_shape(); });
}

Range quantized_max_pool(const Context& context, const ConstTensorView& input,
                         const Floats& min_input, const Floats& max_input,
                         const PoolAttributes& attributes, const TensorView& output) {
  return guarded("QuantizedMaxPool", [&] {
    return pool(context, PoolKind::kMax, input, min_input, max_input, attributes, output);
  });
}

Range quantized_avg_pool(const Context& context, const ConstTensorView& input,
                         const Floats& min_input, const Floats& max_input,
                         const PoolAttributes& attributes, const TensorView& output) {
  return guarded("QuantizedAvgPool", [&] {
    return pool(context, PoolKind::kAverage, input, min_input, max_input, attributes, output);
  });
}

}  // namespace qfuse::tf
