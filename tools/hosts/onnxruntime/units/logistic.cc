// Tanh and Sigmoid on floats, between two of qfuse's nodes. For a small layer, leaving the fused
// node for them takes longer than the layer.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "tools/hosts/onnxruntime/run/frame.h"
#include "tools/hosts/onnxruntime/run/ranges.h"
#include "tools/hosts/onnxruntime/units/rules.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define QFUSE_FOR_WIDE_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define QFUSE_FOR_WIDE_VECTORS
#endif

namespace qfuse::ort {
namespace {

// exp(x) - 1 for x within 87 of 0, to which others are moved. It has no branch, so loops vectorize.
[[gnu::always_inline]] inline float bounded_expm1(float given) {
  constexpr auto kLargest = std::bit_cast<std::int32_t>(87.F);
  constexpr std::int32_t kInfinity = 0x7F800000;
  constexpr float kRounder = 0x1.8p23F;
  // Integers are compared, since a comparison of floats may trap and so stays a branch.
  const auto bits = std::bit_cast<std::int32_t>(std::abs(given));
  const float x = std::copysign(
      std::bit_cast<float>(bits > kInfinity ? bits : std::min(bits, kLargest)), given);
  const float rounded = x * std::numbers::log2e_v<float> + kRounder;
  const float twos = rounded - kRounder;
  // ln 2 has two parts, the first of which multiplies exactly.
  const float r = x - twos * 0x1.63p-1F - twos * static_cast<float>(std::numbers::ln2 - 0x1.63p-1);
  const float series =
      r + r * r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720)))));
  const auto power = std::bit_cast<float>((std::bit_cast<std::uint32_t>(rounded) + 127) << 23);
  return power * series + (power - 1);
}

QFUSE_FOR_WIDE_VECTORS void tanh_of_floats(const float* from, float* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float grown = bounded_expm1(2 * from[i]);
    to[i] = grown / (grown + 2);
  }
}

QFUSE_FOR_WIDE_VECTORS void sigmoid_of_floats(const float* from, float* to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = 1 / (bounded_expm1(-from[i]) + 2);
}

}  // namespace

Unit match_logistic(Match& match) {
  constexpr std::int64_t kFloatsPerTask = 8 << 10;
  const ValueId input = match.anchor.input(0);
  const ValueId output = match.anchor.output();
  match.use(input, {DataType::kFloat32});
  const auto function = match.anchor.op == "Tanh" ? tanh_of_floats : sigmoid_of_floats;
  Unit unit =
      match.finish({{output, DataType::kFloat32}}, match.layout_of_inputs(), [=](Frame& frame) {
        const Layout layout = frame.layout(input);
        const ConstTensorView from = frame.read(input, layout);
        void* const to = frame.write(output, DataType::kFloat32, from.shape, layout).data;
        in_ranges(from.shape.elements(), kFloatsPerTask, [&](std::int64_t first, std::int64_t end) {
          function(static_cast<const float*>(from.data) + first, static_cast<float*>(to) + first,
                   end - first);
        });
      });
  unit.role = Unit::Role::kLink;
  return unit;
}

}  // namespace qfuse::ort
