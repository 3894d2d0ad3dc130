#include "primitives/product/drivers/gemm/gather.h"

#include <algorithm>

#include "lib/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/gemm/gather.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Appends to a row. Each step may write up to a vector too far, which the next one overwrites.
class RowWriter {
 public:
  static constexpr int kStep = 4 * kLanes;

  explicit HWY_INLINE RowWriter(const InputCodes& input) : input_(input), end_(input.end) {
    flip_ = hn::Set(kBytes, input.flip);
    zero_point_ = hn::Set(kBytes, static_cast<std::uint8_t>(input.zero_point));
  }

  HWY_INLINE void start(std::uint8_t* row) { next_ = row; }

  /// For codes that at least kStep more bytes of the input follow.
  HWY_INLINE void add_inner_codes(const std::uint8_t* codes, std::int64_t count) {
    convert(codes, next_);
    for (std::int64_t i = kStep; i < count; i += kStep) convert(codes + i, next_ + i);
    next_ += count;
  }

  HWY_INLINE void add_codes(const std::uint8_t* codes, std::int64_t count) {
    if (HWY_LIKELY(end_ - codes >= count + kStep)) return add_inner_codes(codes, count);
    std::int64_t i = 0;
    for (; i + kStep <= count; i += kStep) convert(codes + i, next_ + i);
    for (; i < count; ++i) {
      next_[i] = static_cast<std::uint8_t>(codes[i] ^ input_.flip);
    }
    next_ += count;
  }

  /// Adds what stands for real zero.
  HWY_INLINE void add_zeros(std::int64_t count) {
    for (std::int64_t i = 0; i < count; i += kStep) {
      hn::StoreU(zero_point_, kBytes, next_ + i);
    }
    next_ += count;
  }

 private:
  HWY_INLINE void convert(const std::uint8_t* codes, std::uint8_t* out) const {
    hn::StoreU(hn::Xor(hn::LoadU(kBytes, codes), flip_), kBytes, out);
  }

  Bytes zero_point_;
  Bytes flip_;
  const InputCodes& input_;
  const std::uint8_t* end_;
  std::uint8_t* next_ = nullptr;
};

/// Copies `count` runs, each as one vector of `kMostBytes` or fewer. A wider one would only cross
/// more cache lines.
template <int kMostBytes>
HWY_INLINE void copy_short_runs(const std::uint8_t* codes, std::int64_t step, std::uint8_t flip,
                                std::int64_t count, std::uint8_t* out, std::int64_t out_stride) {
  const hn::CappedTag<std::uint8_t, kMostBytes> d;
  const auto flips = hn::Set(d, flip);
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i, codes += step, out += out_stride)
    hn::StoreU(hn::Xor(hn::LoadU(d, codes), flips), d, out);
}

/// One row of the window, tap by tap. Its first is pixel `left` of the image, at `input[first]`.
HWY_INLINE void add_taps(RowWriter& writer, const AxisGeometry& x, std::int64_t left,
                         const std::uint8_t* input, std::int64_t first, std::int64_t pixel_step,
                         std::int64_t channels) {
  for (std::int64_t offset = 0; offset < x.span(); offset += x.dilation) {
    if (left + offset < 0 || left + offset >= x.input) {
      writer.add_zeros(channels);
    } else {
      writer.add_codes(input + (first + offset * pixel_step), channels);
    }
  }
}

void gather_windows(const Problem& problem, const InputCodes& source, std::int64_t first_row,
                    std::int64_t rows, std::uint8_t* out, std::int64_t out_stride) {
  const AxisGeometry y = problem.y;
  const AxisGeometry x = problem.x;
  const std::int64_t channels = problem.group_channels();
  const std::int64_t pixel_step = source.stride;
  const std::uint8_t* const input = source.data;
  RowWriter writer(source);

  if (y.is_pointwise() && x.is_pointwise()) {
    for (std::int64_t row = 0; row < rows; ++row) {
      writer.start(out + row * out_stride);
      writer.add_codes(input + (first_row + row) * pixel_step, channels);
    }
    return;
  }

  const bool adjacent_taps = x.dilation == 1 && channels == pixel_step;
  const std::int64_t run = x.window * channels;
  const std::int64_t line_step = y.dilation * x.input * pixel_step;
  const bool has_room_below = x.input * pixel_step >= RowWriter::kStep;
  std::int64_t out_x = first_row % x.output;
  std::int64_t out_y = first_row / x.output % y.output;
  std::int64_t image = first_row / x.output / y.output;
  // One past the last output whose window ends within its row of the image.
  const std::int64_t inner_end = (x.input + x.before - x.window) / x.stride + 1;
  for (std::int64_t row = 0; row < rows;) {
    const std::int64_t left = out_x * x.stride - x.before;
    const std::int64_t top = out_y * y.stride - y.before;
    const bool one_run = adjacent_taps && left >= 0 && left + x.window <= x.input;
    const std::int64_t corner = ((image * y.input + top) * x.input + left) * pixel_step;
    std::uint8_t* const first = out + row * out_stride;
    std::int64_t count = 1;
    if (one_run && top >= 0 && top + y.span() < y.input && has_room_below) {
      // The pixels up to the right border need no more checks.
      count = std::min(rows - row, inner_end - out_x);
      for (std::int64_t i = 0; i < y.window; ++i) {
        const std::uint8_t* codes = input + corner + i * line_step;
        const std::int64_t step = x.stride * pixel_step;
        if (run <= std::min(32, RowWriter::kStep)) {
          run <= 16
              ? copy_short_runs<16>(codes, step, source.flip, count, first + i * run, out_stride)
              : copy_short_runs<32>(codes, step, source.flip, count, first + i * run, out_stride);
          continue;
        }
        for (std::int64_t pixel = 0; pixel < count; ++pixel, codes += step) {
          writer.start(first + pixel * out_stride + i * run);
          writer.add_inner_codes(codes, run);
        }
      }
    } else {
      writer.start(first);
      for (std::int64_t i = 0, in_y = top; i < y.window; ++i, in_y += y.dilation) {
        const std::int64_t line = corner + i * line_step;
        if (in_y < 0 || in_y >= y.input) {
          writer.add_zeros(run);
        } else if (one_run) {
          writer.add_codes(input + line, run);
        } else {
          add_taps(writer, x, left, input, line, pixel_step, channels);
        }
      }
    }
    row += count;
    out_x += count;
    if (out_x < x.output) continue;
    out_x = 0;
    if (++out_y < y.output) continue;
    out_y = 0;
    ++image;
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(gather_windows);

void gather_rows(const Problem& problem, const InputCodes& source, std::int64_t first_row,
                 std::int64_t rows, std::uint8_t* out, std::int64_t out_stride) {
  HWY_DYNAMIC_DISPATCH(gather_windows)(problem, source, first_row, rows, out, out_stride);
}

}  // namespace qfuse::detail
#endif
