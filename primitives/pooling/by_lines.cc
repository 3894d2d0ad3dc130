#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "primitives/elementwise/call.h"
#include "primitives/pooling/kernels.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/pooling/by_lines.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
#include "primitives/elementwise/widen-inl.h"
#include "primitives/pooling/mean-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
// Loops run on to the end of their last vector, and a pixel is copied in whole blocks.
constexpr std::int64_t kSlack = 128;
constexpr std::int64_t kBlock = 16;
// A wider window is first halved, by a pass that joins neighbours.
constexpr std::int64_t kMostTapsInOnePass = 5;

// Calls `work(taps)`, with a constant if there are few, so that the loop over them is unrolled.
template <typename Work>
HWY_INLINE void with_taps(std::int64_t taps, const Work& work) {
  if (taps == 1) return work(std::integral_constant<std::int64_t, 1>());
  if (taps == 2) return work(std::integral_constant<std::int64_t, 2>());
  if (taps == 3) return work(std::integral_constant<std::int64_t, 3>());
  work(taps);
}

// Some whole lines of the output, or a part of one.
struct Sheet {
  std::int64_t first_line;
  std::int64_t lines;
  std::int64_t first_x;
  std::int64_t pixels;
  // The elements of each line of the padded image that its windows cover.
  std::int64_t pitch;
};

// Lane is uint8 for the maximum and uint16 or uint32 for the sum.
template <typename Lane>
class LinePool {
  static constexpr bool kSums = sizeof(Lane) > 1;
  using Means = std::conditional_t<sizeof(Lane) == 4, ExactMeans, ShortMeans>;
  using D = hn::ScalableTag<Lane>;
  using Bytes = hn::Rebind<Byte, D>;
  using Vector = hn::Vec<D>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(D());

 public:
  LinePool(const PoolProblem& problem, const Byte* input, Byte* output_end)
      : problem_(problem),
        y_(problem.geometry.y),
        x_(problem.geometry.x),
        channels_(problem.channels),
        input_(input),
        input_end_(input + problem.batch * y_.input * x_.input * channels_),
        output_end_(output_end),
        means_(problem) {
    const std::int64_t bytes = channels_ * sizeof(Lane);
    for (; picked_ * x_.stride * bytes + bytes <= kBlock; ++picked_) {
      for (std::int64_t i = 0; i < bytes; ++i) {
        picks_[picked_ * bytes + i] = static_cast<Byte>(picked_ * x_.stride * bytes + i);
      }
    }
  }

  void run(const Sheet& sheet, Byte* output) {
    reduce_down(sheet);
    reduce_across(sheet.lines * sheet.pitch);
    if (x_.stride == 1) return write(sheet, lines_.data(), sheet.pitch, output);
    pick_strided(sheet);
    write(sheet, spare_.data(), sheet.pixels * channels_, output);
  }

 private:
  static HWY_INLINE Vector join(Vector a, Vector b) {
    return kSums ? hn::Add(a, b) : hn::Max(a, b);
  }

  static HWY_INLINE void fill(Lane* to, std::int64_t count, Vector values) {
    for (std::int64_t i = 0; i < count; i += kLanes) hn::StoreU(values, D(), to + i);
  }

  static HWY_INLINE Vector widened(hn::Vec<Bytes> codes, Byte flip) {
    codes = hn::Xor(codes, hn::Set(Bytes(), flip));
    if constexpr (kSums) {
      return hn::PromoteTo(D(), codes);
    } else {
      return codes;
    }
  }

  // Reduces `count` columns of `rows` rows of the image.
  HWY_INLINE void reduce_rows(const Byte* top, std::int64_t rows, std::int64_t count,
                              Lane* to) const {
    const std::int64_t step = x_.input * channels_;
    const Byte flip = sign_flip(problem_.input_type);
    const std::int64_t safe = std::min(count, input_end_ - (top + (rows - 1) * step) - kLanes + 1);
    std::int64_t i = 0;
    with_taps(rows, [&](auto taps) HWY_ATTR {
      for (; i < safe; i += kLanes) {
        Vector result = widened(hn::LoadU(Bytes(), top + i), flip);
        for (std::int64_t row = 1; row < taps; ++row) {
          result = join(result, widened(hn::LoadU(Bytes(), top + row * step + i), flip));
        }
        hn::StoreU(result, D(), to + i);
      }
    });
    if (HWY_UNLIKELY(i < count)) {
      Vector result = hn::Zero(D());
      for (std::int64_t row = 0; row < rows; ++row) {
        result =
            join(result, widened(load_before(Bytes(), top + row * step + i, input_end_), flip));
      }
      hn::StoreU(result, D(), to + i);
    }
  }

  // Padding at the sides becomes the lowest code for the maximum, and real zero for the sum.
  void reduce_down(const Sheet& sheet) {
    const std::int64_t step = x_.input * channels_;
    const std::int64_t start = (sheet.first_x * x_.stride - x_.before) * channels_;
    const std::int64_t left = std::max<std::int64_t>(-start, 0);
    const std::int64_t right = std::min(sheet.pitch, step - start);
    const std::int64_t zero =
        kSums ? problem_.input.zero_point + sign_flip(problem_.input_type) : 0;
    std::int64_t image = sheet.first_line / y_.output;
    std::int64_t y = sheet.first_line % y_.output;
    for (std::int64_t line = 0; line < sheet.lines; ++line) {
      const WindowInterval rows(y_, y);
      const Vector border = hn::Set(D(), static_cast<Lane>(zero * rows.size));
      Lane* const to = lines_.data() + line * sheet.pitch;
      fill(to, left, border);
      reduce_rows(input_ + (image * y_.input + rows.first) * step + (start + left), rows.size,
                  right - left, to + left);
      fill(to + right, sheet.pitch - right, border);
      if (++y == y_.output) y = 0, ++image;
    }
  }

  // `to[i]` becomes the reduction of `first[i]` and of `more` elements `step` apart from `next[i]`.
  static HWY_INLINE void fold(const Lane* first, const Lane* next, std::int64_t step,
                              std::int64_t more, std::int64_t count, Lane* to) {
    with_taps(more, [&](auto taps) HWY_ATTR {
      for (std::int64_t i = 0; i < count; i += kLanes) {
        Vector result = hn::LoadU(D(), first + i);
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          result = join(result, hn::LoadU(D(), next + tap * step + i));
        }
        hn::StoreU(result, D(), to + i);
      }
    });
  }

  // Reduces the window that starts at each pixel, in place and through all lines at once.
  void reduce_across(std::int64_t length) {
    Lane* const lines = lines_.data();
    const std::int64_t count = length - (x_.window - 1) * channels_;
    std::int64_t taps = x_.window;
    std::int64_t step = channels_;
    // The taps that were left over when an odd number was halved gather in the spare buffer.
    bool has_rest = false;
    for (; taps > kMostTapsInOnePass; taps /= 2, step *= 2) {
      if (taps % 2 == 1) {
        fold(lines + (taps - 1) * step, spare_.data(), 0, has_rest ? 1 : 0, count, spare_.data());
        has_rest = true;
      }
      length -= step;
      fold(lines, lines + step, 0, 1, length, lines);
    }
    if (has_rest) {
      fold(spare_.data(), lines, step, taps, count, lines);
    } else if (taps > 1) {
      fold(lines, lines + step, step, taps - 1, count, lines);
    }
  }

  // Copies the pixels at which a window starts to the spare buffer, without gaps.
  void pick_strided(const Sheet& sheet) {
    const hn::FixedTag<Byte, kBlock> d;
    const auto picks = hn::LoadU(d, picks_.data());
    const std::int64_t bytes = channels_ * sizeof(Lane);
    const std::int64_t length = sheet.pixels * bytes;
    const std::int64_t written = std::max<std::int64_t>(picked_, 1) * bytes;
    const std::int64_t read = written * x_.stride;
    const bool shuffles = picked_ > 0;
    for (std::int64_t line = 0; line < sheet.lines; ++line) {
      const auto* from = reinterpret_cast<const Byte*>(lines_.data() + line * sheet.pitch);
      auto* to = reinterpret_cast<Byte*>(spare_.data()) + line * length;
      if (shuffles) {
        for (std::int64_t i = 0, source = 0; i < length; i += written, source += read) {
          hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, from + source), picks), d, to + i);
        }
      } else {
        for (std::int64_t i = 0, source = 0; i < length; i += written, source += read) {
          std::memcpy(to + i, from + source, (kMostStridedChannels + 1) * sizeof(Lane));
        }
      }
    }
  }

  // What is stored past `count` is overwritten by what follows.
  HWY_INLINE void write_codes(const Lane* from, std::int64_t count, Byte* to) const {
    const auto flip = hn::Set(Bytes(), sign_flip(problem_.output_type));
    const Means means = means_;
    const auto codes = [&](std::int64_t i) HWY_ATTR {
      if constexpr (sizeof(Lane) == 4) {
        return hn::TruncateTo(Bytes(), means.of(hn::LoadU(D(), from + i)));
      } else if constexpr (kSums) {
        return hn::Xor(hn::DemoteTo(Bytes(), means.of(hn::LoadU(D(), from + i))), flip);
      } else {
        return hn::Xor(hn::LoadU(D(), from + i), flip);
      }
    };
    const std::int64_t safe = output_end_ - to - kLanes;
    for (std::int64_t i = 0; i < count; i += kLanes) {
      const auto result = codes(i);
      if (HWY_UNLIKELY(i > safe)) return store_few(result, Bytes(), to + i, count - i);
      hn::StoreU(result, Bytes(), to + i);
    }
  }

  void write(const Sheet& sheet, const Lane* from, std::int64_t pitch, Byte* to) {
    const std::int64_t length = sheet.pixels * channels_;
    if constexpr (kSums) {
      // Up to this pixel, a window that starts on the image also ends on it.
      const std::int64_t inner_end = (x_.before + x_.input - x_.window) / x_.stride + 1;
      std::int64_t y = sheet.first_line % y_.output;
      for (std::int64_t line = 0; line < sheet.lines; ++line) {
        write_means(sheet, WindowInterval(y_, y).size, inner_end - sheet.first_x,
                    from + line * pitch, to + line * length);
        if (++y == y_.output) y = 0;
      }
    } else {
      for (std::int64_t line = 0; line < sheet.lines; ++line) {
        write_codes(from + line * pitch, length, to + line * length);
      }
    }
  }

  // Goes through a line in stretches whose pixels have one divisor.
  HWY_INLINE void write_means(const Sheet& sheet, std::int64_t rows, std::int64_t inner_end,
                              const Lane* from, Byte* to) {
    for (std::int64_t x = 0, end = 0; x < sheet.pixels; x = end) {
      const std::int64_t columns = WindowInterval(x_, sheet.first_x + x).size;
      end = problem_.kind == PoolKind::kAverageWithPadding ? sheet.pixels
            : columns == x_.window                         ? std::min(inner_end, sheet.pixels)
                                                           : x + 1;
      means_.set_window(rows * x_.window, divisor_of(problem_, rows * columns));
      write_codes(from + x * channels_, (end - x) * channels_, to + x * channels_);
    }
  }

  alignas(kCacheLine) std::array<Lane, kLineElements + kSlack> lines_;
  alignas(kCacheLine) std::array<Lane, kLineElements + kSlack> spare_;
  const PoolProblem& problem_;
  const AxisGeometry y_;
  const AxisGeometry x_;
  const std::int64_t channels_;
  const Byte* const input_;
  const Byte* const input_end_;
  Byte* const output_end_;
  Means means_;
  // A shuffle of one block gathers this many of the pixels at which a window starts.
  std::int64_t picked_ = 0;
  std::array<Byte, kBlock> picks_{};
};

template <typename Lane>
void pool_sheets(const PoolProblem& problem, const PoolTile& tile, const Byte* input,
                 Byte* output) {
  const AxisGeometry& x = problem.geometry.x;
  const std::int64_t most_pixels = most_outputs_by_lines(problem);
  LinePool<Lane> pool(problem, input, output + tile.end_pixel * problem.channels);
  for (std::int64_t pixel = tile.first_pixel; pixel < tile.end_pixel;) {
    const std::int64_t left = tile.end_pixel - pixel;
    const std::int64_t first_x = pixel % x.output;
    const std::int64_t pixels = std::min({x.output - first_x, left, most_pixels});
    const std::int64_t pitch = ((pixels - 1) * x.stride + x.window) * problem.channels;
    const std::int64_t lines =
        pixels == x.output ? std::min(kLineElements / pitch, left / pixels) : 1;
    pool.run({pixel / x.output, lines, first_x, pixels, pitch}, output + pixel * problem.channels);
    pixel += lines * pixels;
  }
}

void lines_kernel(const PoolProblem& problem, const PoolTile& tile, const Byte* input,
                  Byte* output) {
  const auto pool = problem.kind == PoolKind::kMax ? pool_sheets<Byte>
                    : pixels_by_lines(problem.geometry) <= kMostPixelsOfShortSum
                        ? pool_sheets<std::uint16_t>
                        : pool_sheets<std::uint32_t>;
  pool(problem, tile, input, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(lines_kernel);

void pool_by_lines(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                   std::uint8_t* output) {
  HWY_DYNAMIC_DISPATCH(lines_kernel)(problem, tile, input, output);
}

}  // namespace qfuse::detail
#endif
