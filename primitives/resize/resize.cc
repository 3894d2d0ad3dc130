#include "qfuse/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"
#include "primitives/resize/blend.h"

namespace qfuse {

using namespace detail;

namespace {

/// The height or the width.
class ResizeAxis {
 public:
  ResizeAxis(const ResizeOptions& options, std::int64_t input, std::int64_t output, float scale)
      : options_(options),
        last_(input - 1),
        in_(static_cast<float>(input)),
        out_(static_cast<float>(output)),
        scale_(scale != 0 ? scale : out_ / in_) {}

  [[nodiscard]] ResizeTap tap(std::int64_t pixel) const {
    const float found = coordinate(static_cast<float>(pixel));
    const float x = found > 0 ? std::min(found, in_ - 1) : 0;
    const std::int64_t below = std::min(static_cast<std::int64_t>(x), last_);
    const std::int64_t above = std::min(below + 1, last_);
    const float rest = x - static_cast<float>(below);
    if (options_.interpolation == Interpolation::kBilinear) return {below, above, rest};
    const std::int64_t nearest = rounds_up(rest) ? above : below;
    return {nearest, nearest};
  }

 private:
  [[nodiscard]] float coordinate(float x) const {
    switch (options_.coordinates) {
      case ResizeCoordinates::kHalfPixel:
        break;
      case ResizeCoordinates::kPytorchHalfPixel:
        if (out_ == 1) return 0;
        break;
      case ResizeCoordinates::kHalfPixelSymmetric:
        // ONNX Runtime rounds this one only at the end, which decides the side of a boundary.
        return static_cast<float>(in_ / 2 * (1 - out_ / (scale_ * in_)) + (x + 0.5) / scale_ - 0.5);
      case ResizeCoordinates::kAlignCorners:
        return out_ == 1 ? 0 : x * (in_ - 1) / (out_ - 1);
      case ResizeCoordinates::kAsymmetric:
        return x / scale_;
      case ResizeCoordinates::kTfHalfPixelForNn:
        return (x + 0.5F) / scale_;
    }
    return (x + 0.5F) / scale_ - 0.5F;
  }

  [[nodiscard]] bool rounds_up(float rest) const {
    // Dividing by a rounded scale can move a tie by this much.
    constexpr float kTie = 1e-6F;
    if (options_.rounding == NearestRounding::kHalfDown) return rest - 0.5F > kTie;
    if (options_.rounding == NearestRounding::kHalfUp) return rest - 0.5F >= -kTie;
    return options_.rounding == NearestRounding::kCeil && rest > 0;
  }

  const ResizeOptions& options_;
  std::int64_t last_;
  float in_;
  float out_;
  float scale_;
};

// With a size that is known here, a pixel is one load and one store.
template <std::size_t kBytes>
void pick_pixels(std::span<const ResizeTap> taps, std::size_t bytes, const std::byte* from,
                 std::byte* to) {
  if (kBytes != 0) bytes = kBytes;
  for (const ResizeTap& tap : taps) {
    std::memcpy(to, from + tap.first * bytes, bytes);
    to += bytes;
  }
}

// Doubling is the usual case, and in this form the compiler uses vectors for it.
template <typename Pixel>
void double_pixels(std::span<const ResizeTap> taps, std::size_t /*bytes*/, const std::byte* from,
                   std::byte* to) {
  const auto* const pixels = reinterpret_cast<const Pixel*>(from);
  auto* const pairs = reinterpret_cast<Pixel*>(to);
  for (std::size_t x = 0; x < taps.size() / 2; ++x) pairs[2 * x] = pairs[2 * x + 1] = pixels[x];
}

/// One checked call with at least one output. A tensor's rows here are whole lines of pixels.
class ResizeRun {
 public:
  ResizeRun(const ConstTensorView& input, const TensorView& output, const ResizeOptions& options)
      : in_(input.shape),
        out_(output.shape),
        channels_(in_[3]),
        source_(input),
        target_(output),
        down_(options, in_[1], out_[1], options.height_scale),
        across_(options, in_[2], out_[2], options.width_scale),
        blends_(options.interpolation == Interpolation::kBilinear),
        strip_(blends_ ? std::clamp<std::int64_t>(kFloatsInBlock / channels_, 1, out_[2])
                       : out_[2]),
        strips_(divide_up(out_[2], strip_)) {
    source_.stride = in_[2] * channels_;
    target_.stride = out_[2] * channels_;
    // Counted in steps of the output, the values of an image that keeps its scale are exact.
    const float ratio = source_.format.scale / target_.format.scale;
    if (!is_real(input.type) && !is_real(output.type) && ratio < 1e30F) {
      source_.format.scale = ratio;
      target_.format.scale = 1;
    }
  }

  void run(ContextState& state) {
    const std::int64_t items = out_[0] * strips_ * out_[1];
    const auto tasks = static_cast<int>(std::min<std::int64_t>(
        state.executor.tasks_for(out_.elements(), blends_ ? 48 << 10 : 128 << 10), items));
    // A task has a line of the input, and then three strips or that line in the output's type.
    constexpr std::int64_t kLine = kCacheLine / sizeof(float);
    const std::int64_t line_floats = round_up(source_.stride, kLine);
    strip_floats_ = round_up(strip_ * channels_, kLine);
    const std::int64_t task_floats = line_floats + (blends_ ? 3 * strip_floats_ : line_floats);
    ScratchLayout layout;
    const auto taps = layout.add<ResizeTap>(out_[2] + out_[1]);
    const auto buffers = layout.add<float>(tasks * task_floats);
    const ScratchPool::Loan loan(state.scratch, layout.bytes());
    taps_ = {taps.in(loan.data()), static_cast<std::size_t>(out_[2])};
    row_taps_ = taps_.data() + out_[2];
    doubles_ = out_[2] % 2 == 0;
    for (std::int64_t x = 0; x < out_[2]; ++x) {
      taps_[x] = across_.tap(x);
      doubles_ = doubles_ && taps_[x].first == x / 2;
    }
    for (std::int64_t y = 0; y < out_[1]; ++y) row_taps_[y] = down_.tap(y);
    state.executor.run(tasks, [&](int task) {
      float* const line = buffers.in(loan.data()) + task * task_floats;
      const std::int64_t begin = items * task / tasks;
      const std::int64_t end = items * (task + 1) / tasks;
      blends_ ? blend(begin, end, line, line + line_floats)
              : pick(begin, end, line, line + line_floats);
    });
  }

 private:
  void pick(std::int64_t row, std::int64_t end, float* line, void* converted) const {
    const std::size_t bytes = channels_ * size_of(target_.format.type);
    auto copy = bytes == 1 ? pick_pixels<1> : bytes == 4 ? pick_pixels<4> : pick_pixels<0>;
    if (doubles_ && bytes == 1) copy = double_pixels<std::uint8_t>;
    if (doubles_ && channels_ == 1 && target_.is_float32()) copy = double_pixels<float>;
    std::int64_t top = row / out_[1] * in_[1];
    for (std::int64_t last = -1, y = row % out_[1]; row < end; ++row, ++y) {
      if (y == out_[1]) {
        top += in_[1];
        y = 0;
      }
      const std::int64_t from = top + row_taps_[y].first;
      if (std::exchange(last, from) == from) {
        std::memcpy(target_.at(row), target_.at(row - 1), out_[2] * bytes);
      } else if (source_.format == target_.format) {
        copy(taps_, bytes, source_.at(from), target_.at(row));
      } else {
        const float* const floats =
            source_.read({.row = from, .length = source_.stride}, line).data;
        if (!target_.is_float32()) narrow_floats(target_.format, floats, converted, source_.stride);
        const void* const pixels =
            target_.is_float32() ? static_cast<const void*>(floats) : converted;
        copy(taps_, bytes, static_cast<const std::byte*>(pixels), target_.at(row));
      }
    }
  }

  // Goes down one strip after another. An input line is stretched once for all rows that need it.
  void blend(std::int64_t item, std::int64_t end, float* line, float* strips) const {
    std::array<std::int64_t, 2> held{-1, -1};
    for (; item < end; ++item) {
      const std::int64_t y = item % out_[1];
      const std::int64_t x = item / out_[1] % strips_ * strip_;
      const std::int64_t image = item / out_[1] / strips_;
      if (y == 0) held = {-1, -1};
      const std::span<const ResizeTap> taps = taps_.subspan(x, std::min(strip_, out_[2] - x));
      const auto stretched = [&](std::int64_t input_y) {
        float* const strip = strips + input_y % 2 * strip_floats_;
        if (std::exchange(held[input_y % 2], input_y) == input_y) return strip;
        const RowBlock pixels{image * in_[1] + input_y, 1, taps.front().first * channels_,
                              (taps.back().second + 1 - taps.front().first) * channels_};
        blend_pixels(taps, channels_, source_.read(pixels, line).data, strip);
        return strip;
      };
      const ResizeTap tap = row_taps_[y];
      const RowBlock block{image * out_[1] + y, 1, x * channels_, std::ssize(taps) * channels_};
      const FloatsOut result = target_.room(block, strips + 2 * strip_floats_);
      blend_lines(stretched(tap.first), stretched(tap.second), tap.weight, block.length,
                  result.data);
      target_.write(block, result);
    }
  }

  const Shape& in_;
  const Shape& out_;
  std::int64_t channels_;
  FloatRows source_;
  FloatRows target_;
  ResizeAxis down_;
  ResizeAxis across_;
  bool blends_;
  /// Output pixels side by side, as many as keep their floats in the first-level cache.
  std::int64_t strip_;
  std::int64_t strips_;
  std::int64_t strip_floats_ = 0;
  std::span<ResizeTap> taps_;
  ResizeTap* row_taps_ = nullptr;
  bool doubles_ = false;
};

void check_resize_options(const ResizeOptions& options) {
  const auto check_value = [](std::string_view name, auto value, auto last, const char* type) {
    if (value > last) fail(name, "is {}, expected a value of {}", static_cast<int>(value), type);
  };
  check_value("interpolation", options.interpolation, Interpolation::kBilinear, "Interpolation");
  check_value("coordinates", options.coordinates, ResizeCoordinates::kTfHalfPixelForNn,
              "ResizeCoordinates");
  check_value("rounding", options.rounding, NearestRounding::kCeil, "NearestRounding");
  for (const auto& [name, scale] : {std::pair("height_scale", options.height_scale),
                                    std::pair("width_scale", options.width_scale)}) {
    if (!std::isfinite(scale) || scale < 0)
      fail(name, "is {}, expected a finite value of 0 or more", scale);
  }
}

}  // namespace

void resize(const Context& context, const ConstTensorView& input, const TensorView& output,
            const ResizeOptions& options) {
  guarded("resize", [&] {
    const TensorArgument from("input", input);
    const TensorArgument to("output", output);
    for (const TensorArgument& image : {from, to}) {
      check_image_rank(image.name, image.shape);
      check_dense(image, kFloatAndByteTypes);
    }
    check_per_tensor(from, ScaleUse::kFactor);
    check_per_tensor(to, ScaleUse::kDivisor);
    check_shape_is(to.name, to.shape, {from.shape[0], to.shape[1], to.shape[2], from.shape[3]});
    if (input.shape.elements() == 0 && output.shape.elements() > 0)
      fail("input", "has shape {}, expected at least one pixel", to_string(input.shape));
    check_disjoint(to, from);
    check_resize_options(options);
    const ElementwiseCall call{state_of(context), "resize"};
    call.run(options.interpolation == Interpolation::kBilinear ? "bilinear" : "nearest", to, [&] {
      if (output.shape.elements() > 0) ResizeRun(input, output, options).run(call.state);
    });
  });
}

}  // namespace qfuse
