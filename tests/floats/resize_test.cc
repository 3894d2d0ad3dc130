#include <algorithm>
#include <array>
#include <cmath>

#include "tests/floats/checks.h"

namespace qfuse::test {
namespace {

// The formulas of ONNX, in float32 since that decides on which side of a tie a pixel falls.
double source_of(const ResizeOptions& options, std::int64_t pixel, std::int64_t input,
                 std::int64_t output, float scale) {
  const auto x = static_cast<float>(pixel);
  const auto in = static_cast<float>(input);
  const auto out = static_cast<float>(output);
  if (scale == 0) scale = out / in;
  const std::array<float, 6> by_mode{
      (x + 0.5F) / scale - 0.5F,
      output > 1 ? (x + 0.5F) / scale - 0.5F : 0,
      static_cast<float>(in / 2 * (1 - out / (scale * in)) + (x + 0.5) / scale - 0.5),
      output > 1 ? x * (in - 1) / (out - 1) : 0,
      x / scale,
      (x + 0.5F) / scale};
  const double found = std::clamp(by_mode[static_cast<int>(options.coordinates)], 0.F, in - 1);
  if (options.interpolation == Interpolation::kBilinear) return found;
  return std::array{std::ceil(found - 0.500001), std::floor(found + 0.500001), std::floor(found),
                    std::ceil(found)}[static_cast<int>(options.rounding)];
}

TEST(Resize, MatchesPlainLoops) {
  for_each_trial(300, [](Trial& trial) {
    Random& random = trial.random;
    const std::int64_t channels =
        trial.is_large ? 130 : random.pick<std::int64_t>({1, 3, 4, random.integer(1, 70), 2'100});
    const std::int64_t most = channels > 1'000 ? 2 : 12;
    const Shape in{random.integer(1, 2), random.integer(1, most), random.integer(1, most),
                   channels};
    Shape out{in[0], random.integer(1, most + 1), random.integer(1, most + 1), channels};
    if (random.one_in(4)) out[2] = 2 * in[2];
    if (trial.is_large) out[1] = out[2] = 37;
    ResizeOptions options{static_cast<Interpolation>(random.integer(0, 1)),
                          static_cast<ResizeCoordinates>(random.integer(0, 5)),
                          static_cast<NearestRounding>(random.integer(0, 3))};
    if (random.one_in(3)) options.height_scale = random.pick({0.5F, 0.6F, 2.F, 1e-30F, 1e30F});
    if (random.one_in(3)) options.width_scale = random.pick({0.5F, 1.F, 1.7F, 4.F});
    const GuardedTensor input = trial.filled(trial.any_type(), in, 10, false);
    const bool keeps_format = random.one_in(2);
    GuardedTensor output =
        trial.blank(keeps_format ? input.view.type : trial.any_type(), out, 10, false);
    if (keeps_format) output.view.quantization = input.view.quantization;

    const Doubles values = values_of(input);
    Doubles expected(output.size());
    for (std::int64_t pixel = 0; pixel < output.size() / channels; ++pixel) {
      const double y =
          source_of(options, pixel / out[2] % out[1], in[1], out[1], options.height_scale);
      const double x = source_of(options, pixel % out[2], in[2], out[2], options.width_scale);
      for (std::int64_t from = 0; from < in[1] * in[2]; ++from) {
        const auto [row, column] = std::div(from, in[2]);
        const double weight = std::max(1 - std::abs(y - static_cast<double>(row)), 0.) *
                              std::max(1 - std::abs(x - static_cast<double>(column)), 0.);
        const std::int64_t first = (pixel / out[2] / out[1] * in[1] * in[2] + from) * channels;
        for (std::int64_t c = 0; c < channels && weight > 0; ++c)
          expected[pixel * channels + c] += weight * values[first + c];
      }
    }
    resize(trial.context, input.view, output.view, options);
    const bool copies = keeps_format && options.interpolation == Interpolation::kNearest;
    trial.expect(output, expected, Doubles(expected.size(), copies ? 0 : 5e-6));
  });
}

TEST(Resize, RoundsTiesToEvenWhereTheScaleIsKept) {
  const std::array<std::uint8_t, 3> input{0, 1, 4};
  std::array<std::uint8_t, 5> output{};
  resize(Context(), view(input.data(), {1, 1, 3, 1}, {0.037F}),
         view(output.data(), {1, 1, 5, 1}, {0.037F}),
         {Interpolation::kBilinear, ResizeCoordinates::kAlignCorners});
  EXPECT_EQ(output, (std::array<std::uint8_t, 5>{0, 0, 1, 2, 4}));
}

}  // namespace
}  // namespace qfuse::test
