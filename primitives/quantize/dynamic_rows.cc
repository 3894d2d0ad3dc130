// quantize_dynamic with a scale for each row or block.

#include "primitives/quantize/dynamic_rows.h"

#include <limits>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/tensor/range_math.h"
#include "primitives/elementwise/float_rows.h"
#include "qfuse/quantize.h"

namespace qfuse {

using namespace detail;

namespace {

std::int64_t count_scales(const Shape& shape, Granularity granularity) {
  check_shape("input", shape);
  check_granularity("granularity", granularity);
  if (granularity == Granularity::kPerTensor) return 1;
  if (shape.rank() == 0) fail("input", "has shape [], expected rank 1 or more");
  const RealRows rows = RealRows::of({.shape = shape});
  return rows.count * scales_per_row(rows.length, granularity);
}

}  // namespace

void detail::check_dynamic_results(const TensorArgument& input, const TensorArgument& output,
                                   std::span<float> scales, std::span<std::int32_t> zero_points,
                                   const DynamicOptions& options) {
  const std::int64_t count = count_scales(input.shape, options.granularity);
  const auto check = [&](std::string_view name, auto values) {
    if (count > 0 || !values.empty()) check_span(name, values.data(), values.size(), count);
    const Region region(values.data(), values.size_bytes());
    check_disjoint(name, region, input.name, Region(input));
    check_disjoint(name, region, output.name, Region(output));
    return region;
  };
  const Region of_scales = check("scales", scales);
  if (options.symmetric && zero_points.empty()) return;
  check_disjoint("zero_points", check("zero_points", zero_points), "scales", of_scales);
}

Quantization detail::dynamic_quantization(const TensorArgument& output, const FiniteRange& found,
                                          std::span<float> scales,
                                          std::span<std::int32_t> zero_points,
                                          const DynamicOptions& options) {
  Quantization chosen = covering(found.range, output.type, options.symmetric);
  if (options.granularity == Granularity::kPerTensor) {
    if (found.has_other_rows) chosen.scale = std::numeric_limits<float>::quiet_NaN();
    scales[0] = chosen.scale;
    if (!zero_points.empty()) zero_points[0] = chosen.zero_point;
  } else if (options.granularity == Granularity::kPerRow && output.shape.rank() == 1) {
    // A vector has no axis of rows.
    chosen = {scales[0], zero_points.empty() ? chosen.zero_point : zero_points[0]};
  } else {
    chosen.scales = scales;
    chosen.zero_points = zero_points;
    chosen.axis = options.granularity == Granularity::kPerRow ? -2 : kAxisOfBlocks;
  }
  return chosen;
}

std::size_t scale_count(const Shape& shape, Granularity granularity) {
  return guarded("scale_count", [&] { return count_scales(shape, granularity); });
}

Quantization quantize_dynamic(const Context& context, const ConstTensorView& input,
                              const TensorView& output, std::span<float> scales,
                              std::span<std::int32_t> zero_points, const DynamicOptions& options) {
  return guarded("quantize_dynamic", [&] {
    const TensorArgument from("input", input);
    const TensorArgument to("output", output);
    check_strided(from, kFloatTypes);
    check_shape_is(to.name, to.shape, from.shape);
    check_strided(to, kByteTypes);
    check_disjoint(to, from);
    check_dynamic_results(from, to, scales, zero_points, options);

    const RealRows rows = RealRows::of(input);
    CodedRows coded{static_cast<std::uint8_t*>(output.data), output.type,
                    std::max(output.row_stride, rows.length)};
    const bool is_shared = options.granularity == Granularity::kPerTensor;
    const ElementwiseCall call{state_of(context), "quantize_dynamic"};
    FiniteRange found;
    call.run("rows", from, [&] {
      if (is_shared) {
        found = range_of_finite_rows(call.state.executor, rows);
        if (found.has_other_rows) fail("input", "has a NaN or an infinity, expected finite values");
      } else {
        coded.scales = scales.data();
        coded.zero_points = zero_points.empty() ? nullptr : zero_points.data();
      }
      quantize_rows(call.state.executor, rows, coded, options, found.range);
    });
    return dynamic_quantization(to, found, scales, zero_points, options);
  });
}

}  // namespace qfuse
