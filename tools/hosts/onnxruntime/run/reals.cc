#include "tools/hosts/onnxruntime/run/reals.h"

#include <algorithm>

#include "tools/hosts/onnxruntime/run/ranges.h"

namespace qfuse::ort {
namespace {

// The element of `tensor` that is broadcast to `index` of `shape`.
std::int64_t source_of(const Shape& tensor, const Shape& shape, std::int64_t index) {
  std::int64_t source = 0;
  std::int64_t step = 1;
  for (int back = 1; back <= tensor.rank(); ++back) {
    const std::int64_t size = tensor[tensor.rank() - back];
    if (size != 1) source += index % size * step;
    index /= shape[shape.rank() - back];
    step *= size;
  }
  return source;
}

}  // namespace

void add_reals(const ConstTensorView& a, const ConstTensorView& b, const TensorView& output) {
  const auto* x = static_cast<const float*>(a.data);
  const auto* y = static_cast<const float*>(b.data);
  auto* sums = static_cast<float*>(output.data);
  const Shape& shape = output.shape;
  const std::int64_t count = shape.elements();
  if (a.shape.elements() == count && b.shape.elements() == count) {
    return in_ranges(count, kRealsPerTask, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) sums[i] = x[i] + y[i];
    });
  }
  if (count == 0) return;
  const std::int64_t length = shape[shape.rank() - 1];
  const auto has_rows = [&](const Shape& of) {
    return of.rank() > 0 && of[of.rank() - 1] == length;
  };
  if (!has_rows(a.shape) && has_rows(b.shape)) return add_reals(b, a, output);
  in_ranges(count / length, kRealsPerTask / length, [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      const float* first = x + source_of(a.shape, shape, row * length);
      const float* second = y + source_of(b.shape, shape, row * length);
      float* to = sums + row * length;
      if (has_rows(b.shape)) {
        for (std::int64_t i = 0; i < length; ++i) to[i] = first[i] + second[i];
      } else if (!has_rows(a.shape)) {
        std::fill_n(to, length, *first + *second);
      } else {
        std::transform(first, first + length, to,
                       [term = *second](float value) { return value + term; });
      }
    }
  });
}

void apply_ramp(const Ramp& ramp, const ConstTensorView& input, const TensorView& output) {
  const auto* from = static_cast<const float*>(input.data);
  in_ranges(input.shape.elements(), kRealsPerTask, [&](std::int64_t begin, std::int64_t end) {
    std::transform(from + begin, from + end, static_cast<float*>(output.data) + begin,
                   [ramp](float x) {
                     return std::min(std::max(x * (x < 0 ? ramp.slope : 1), ramp.low), ramp.high);
                   });
  });
}

}  // namespace qfuse::ort
