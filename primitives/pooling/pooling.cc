#include "qfuse/pooling.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/support/integers.h"
#include "primitives/elementwise/call.h"
#include "primitives/pooling/kernels.h"
#include "primitives/pooling/pool.h"
#include "primitives/pooling/whole_images.h"
#include "qfuse/limits.h"

namespace qfuse {

using namespace detail;

namespace {

// How far the one more window of ceil mode reaches beyond the padding, or 0 if there is none.
std::int64_t overhang_of(const AxisGeometry& axis) {
  const std::int64_t travel = axis.before + axis.input + axis.after - axis.window;
  if (travel <= -axis.stride) return 0;
  const std::int64_t last_start = round_up(travel, axis.stride);
  return last_start < axis.before + axis.input ? last_start - travel : 0;
}

Size2D overhang_of(const Shape& input, const PoolOptions& options) {
  const Padding& padding = options.padding;
  if (!options.ceil_mode || padding.keep_size) return {0, 0};
  check_image_rank("input", input);
  check_shape("input", input);
  return {overhang_of({input[1], options.window.height, options.strides.height, 1, padding.top,
                       padding.bottom}),
          overhang_of({input[2], options.window.width, options.strides.width, 1, padding.left,
                       padding.right})};
}

}  // namespace

PoolProblem detail::place_pool(PoolKind kind, const Shape& input, const PoolOptions& options,
                               std::string_view window_name) {
  Window window{.size = options.window, .strides = options.strides, .padding = options.padding};
  check_window(window, window_name);
  const Size2D overhang = overhang_of(input, options);
  window.padding.bottom += overhang.height;
  window.padding.right += overhang.width;
  const WindowGeometry geometry = place_window(window, window_name, input);
  const auto& [y, x] = geometry;
  for (const AxisGeometry& axis : {y, x}) {
    if (std::max(axis.before, axis.after) >= axis.window) {
      unsupported("padding", "has the size {}, expected less than {} (the window)",
                  std::max(axis.before, axis.after), axis.window);
    }
  }
  const std::int64_t pixels = pixels_in_window(geometry);
  if (kind != PoolKind::kMax && pixels > limits::kMaxChannels) {
    unsupported(window_name, "sums {} pixels, the limit is {}", pixels, limits::kMaxChannels);
  }
  const bool padded = y.before + y.after + x.before + x.after > overhang.height + overhang.width;
  const PoolProblem problem{
      .kind = kind == PoolKind::kAverageWithPadding && !padded ? PoolKind::kAverage : kind,
      .batch = input[0],
      .channels = input[3],
      .geometry = geometry,
      .overhang = overhang};
  check_shape("output", problem.output_shape());
  return problem;
}

namespace {

// The output's shape has been checked.
void check_pooled(PoolKind kind, const ConstTensorView& input, const TensorView& output) {
  const TensorArgument from("input", input);
  const TensorArgument to("output", output);
  check_supported_type(from.name, from.type, kByteTypes);
  check_supported_type(to.name, to.type, kByteTypes);
  check_dense(from, kByteTypes);
  check_dense(to, kByteTypes);
  check_disjoint(to, from);
  if (kind == PoolKind::kMax) {
    check_type("output", output.type, {input.type});
  } else {
    check_per_tensor(from, ScaleUse::kFactor);
    check_per_tensor(to, ScaleUse::kDivisor);
  }
}

void run_checked(const Context& context, PoolProblem problem, const ConstTensorView& input,
                 const TensorView& output) {
  problem.input_type = input.type;
  problem.output_type = output.type;
  problem.input = input.quantization;
  problem.output = output.quantization;
  run_pool(state_of(context), problem, input.data, output.data);
}

void pool(const Context& context, PoolKind kind, const ConstTensorView& input,
          const TensorView& output, const PoolOptions& options) {
  const PoolProblem problem = place_pool(kind, input.shape, options, "window");
  check_shape_is("output", output.shape, problem.output_shape());
  check_pooled(kind, input, output);
  run_checked(context, problem, input, output);
}

}  // namespace

Shape pool_output_shape(const Shape& input, const PoolOptions& options) {
  return guarded("pool_output_shape", [&] {
    return place_pool(PoolKind::kMax, input, options, "window").output_shape();
  });
}

void max_pool(const Context& context, const ConstTensorView& input, const TensorView& output,
              const PoolOptions& options) {
  guarded("max_pool", [&] { pool(context, PoolKind::kMax, input, output, options); });
}

void average_pool(const Context& context, const ConstTensorView& input, const TensorView& output,
                  const PoolOptions& options) {
  const PoolKind kind = options.count_padding ? PoolKind::kAverageWithPadding : PoolKind::kAverage;
  guarded("average_pool", [&] { pool(context, kind, input, output, options); });
}

void global_average_pool(const Context& context, const ConstTensorView& input,
                         const TensorView& output) {
  guarded("global_average_pool", [&] {
    check_rank("input", input.shape, 4);
    const Shape& image = input.shape;
    check_shape("input", image);
    if (image[1] == 0 || image[2] == 0)
      fail("input", "has shape {}, expected at least one pixel", to_string(image));
    check_shape_is(
        "output", output.shape,
        output.shape.rank() == 2 ? Shape{image[0], image[3]} : Shape{image[0], 1, 1, image[3]});
    check_pooled(PoolKind::kAverage, input, output);
    const bool fits_a_window = std::max(image[1], image[2]) <= limits::kMaxWindow &&
                               image[1] * image[2] <= limits::kMaxChannels;
    if (fits_a_window && image[3] != 1) {
      return run_checked(
          context, place_pool(PoolKind::kAverage, image, {.window = {image[1], image[2]}}, "input"),
          input, output);
    }
    const ElementwiseCall call{state_of(context), "global_average_pool"};
    call.run("whole_images", {"input", input},
             [&] { average_whole_images(call.state.executor, input, output); });
  });
}

}  // namespace qfuse
