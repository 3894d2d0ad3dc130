#include "primitives/product/problem.h"

#include <algorithm>

#include "lib/support/integers.h"

namespace qfuse::detail {

Problem Problem::with_rows(std::int64_t count) const {
  Problem flat = *this;
  flat.batch = matrices();
  flat.y = {};
  flat.x = {.input = count, .output = count};
  return flat;
}

Problem Problem::with_usual_size() const {
  // Layers with few weights have larger images.
  constexpr std::int64_t kLeastProducts = 1 << 25;
  const std::int64_t rows = kLeastProducts / std::max<std::int64_t>(depth() * out_channels, 256);
  Problem usual = *this;
  usual.threads = 2;
  if (is_flat()) return usual.with_rows(std::max<std::int64_t>(rows, 128));
  constexpr std::int64_t kSide = 28;
  usual.batch = std::max<std::int64_t>(rows / (kSide * kSide), 1);
  for (AxisGeometry* axis : {&usual.y, &usual.x}) {
    axis->output = kSide;
    axis->input = (axis->output - 1) * axis->stride + axis->span();
    axis->before = axis->after = 0;
  }
  return usual;
}

Problem Problem::as_row() const {
  const std::int64_t width = x.input;
  if (x.window != 1 || x.before != 0 || x.output != width || width >= 64) return *this;
  if (width > 1 && (y.stride != 1 || x.stride != 1)) return *this;
  Problem row = *this;
  row.y = {};
  row.x = y;
  for (std::int64_t* size :
       {&row.x.input, &row.x.dilation, &row.x.before, &row.x.after, &row.x.output}) {
    *size *= width;
  }
  return row;
}

Problem Problem::with_any_gaps() const {
  Problem loose = *this;
  if (input_stride != channels) loose.input_stride = kAnyGaps;
  if (output_stride != output_columns()) loose.output_stride = kAnyGaps;
  if (has_residual && residual_stride != output_columns()) loose.residual_stride = kAnyGaps;
  return loose;
}

std::uint32_t Problem::hash_of_size() const {
  std::uint64_t hash = 0;
  for (const std::int64_t size : {batch, y.input, x.input, input_stride, output_stride,
                                  residual_stride, std::int64_t{threads}}) {
    hash = mix_into_hash(hash, size);
  }
  return static_cast<std::uint32_t>(hash >> 32);
}

}  // namespace qfuse::detail
