// Gathers the input of our matrix kernel, for each Highway target: one row of 16-bit values per
// output pixel, with the zero point taken off, so that padding is plain zeros.

#if defined(QFUSE_GEMM_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_ROWS_INL_H
#undef QFUSE_GEMM_ROWS_INL_H
#else
#define QFUSE_GEMM_ROWS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/chunk-inl.h"
#include "primitives/product/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Appends to a row. Each step may write up to a vector too far, which the next one overwrites.
class RowWriter {
 public:
  static constexpr int kStep = 2 * kLanes;

  explicit HWY_INLINE RowWriter(const KernelCall& call) : call_(call), end_(call.input_end) {
    flip_ = hn::Set(kBytes, call.input_flip);
    zero_point_ = hn::Set(kPairs, static_cast<std::int16_t>(call.input_zero_point));
  }

  HWY_INLINE void start(std::int16_t* row) { next_ = row; }

  /// For codes that at least kStep more bytes of the input follow.
  HWY_INLINE void add_inner_codes(const std::uint8_t* codes, std::int64_t count) {
    widen(codes, next_);
    for (std::int64_t i = kStep; i < count; i += kStep) widen(codes + i, next_ + i);
    next_ += count;
  }

  HWY_INLINE void add_codes(const std::uint8_t* codes, std::int64_t count) {
    if (HWY_LIKELY(end_ - codes >= count + kStep)) return add_inner_codes(codes, count);
    std::int64_t i = 0;
    for (; i + kStep <= count; i += kStep) widen(codes + i, next_ + i);
    for (; i < count; ++i) {
      next_[i] = static_cast<std::int16_t>((codes[i] ^ call_.input_flip) - call_.input_zero_point);
    }
    next_ += count;
  }

  HWY_INLINE void add_zeros(std::int64_t count) {
    for (std::int64_t i = 0; i < count; i += kStep) hn::StoreU(hn::Zero(kPairs), kPairs, next_ + i);
    next_ += count;
  }

  HWY_INLINE void end() { add_zeros(kStep); }

 private:
  using ByteTag = hn::Rebind<std::uint8_t, PairTag>;
  static constexpr ByteTag kBytes{};

  HWY_INLINE void widen(const std::uint8_t* codes, std::int16_t* out) const {
    const Pairs values = hn::PromoteTo(kPairs, hn::Xor(hn::LoadU(kBytes, codes), flip_));
    hn::StoreU(hn::Sub(values, zero_point_), kPairs, out);
  }

  Pairs zero_point_;
  hn::Vec<ByteTag> flip_;
  const KernelCall& call_;
  const std::uint8_t* end_;
  std::int16_t* next_ = nullptr;
};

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

/// Gathers `rows` rows from `first_row` on. `input` points at the group's first channel.
HWY_NOINLINE void gather_rows(const Problem& problem, const KernelCall& call,
                              const std::uint8_t* input, std::int64_t first_row, std::int64_t rows,
                              std::int16_t* out, std::int64_t out_stride) {
  const AxisGeometry y = problem.y;
  const AxisGeometry x = problem.x;
  const std::int64_t channels = problem.group_channels();
  const std::int64_t pixel_step = problem.input_stride;
  RowWriter writer(call);

  const auto pointwise = [](const AxisGeometry& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.output == axis.input;
  };
  if (pointwise(y) && pointwise(x)) {
    for (std::int64_t row = 0; row < rows; ++row) {
      writer.start(out + row * out_stride);
      writer.add_codes(input + (first_row + row) * pixel_step, channels);
      writer.end();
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
  for (std::int64_t row = 0; row < rows; ++row) {
    writer.start(out + row * out_stride);
    const std::int64_t left = out_x * x.stride - x.before;
    const std::int64_t top = out_y * y.stride - y.before;
    const bool one_run = adjacent_taps && left >= 0 && left + x.window <= x.input;
    const std::int64_t corner = ((image * y.input + top) * x.input + left) * pixel_step;
    if (one_run && top >= 0 && top + y.span() < y.input && has_room_below) {
      for (std::int64_t i = 0; i < y.window; ++i) {
        writer.add_inner_codes(input + corner + i * line_step, run);
      }
    } else {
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
    writer.end();
    if (++out_x < x.output) continue;
    out_x = 0;
    if (++out_y < y.output) continue;
    out_y = 0;
    ++image;
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
