#include "primitives/product/drivers/onednn/estimate.h"

#include <algorithm>

#include "lib/support/integers.h"

namespace qfuse::detail {
namespace {

// Within a network, starting a primitive takes about 7 microseconds.
constexpr double kCyclesToStart = 17'000;
// Generated code is taken to serve so many calls.
constexpr double kCallsOfPrimitive = 100;

/// The CPU as oneDNN's kernels use it.
Cpu as_onednn_sees(Cpu cpu) {
  if (cpu.has_dot_products())
    cpu.vector_bytes = cpu.dot_products == DotProducts::kAvxVnni ? 32 : 64;
  return cpu;
}

// Without VNNI, weights that could saturate are split in two, and large sums take digits.
double passes_of(const Problem& p, const Cpu& cpu) {
  if (cpu.has_dot_products()) return 1;
  return p.exact_input_bits < 8 ? 8. / p.exact_input_bits : p.may_add_pairs() ? 1 : 2;
}

// For one pixel, without the epilogue.
double cycles_to_multiply(const Problem& p, const Cpu& cpu) {
  const std::int64_t lanes = cpu.vector_bytes / 4;
  const double taps = real(p.y.window * p.x.window);
  if (p.is_depthwise() && p.groups > 1) {
    // It loads and widens each tap apart, with AMX too. A multiplier repeats the input first.
    return real(divide_up(p.out_channels, lanes)) *
           (taps * cycles_of(cpu, 1, cpu.has_dot_products() ? 2 : 4) +
            (p.group_out_channels() > 1 ? 8 : 0));
  }
  // It pads each tap to four channels, and each group to a vector of outputs.
  const double vectors = real(p.groups * divide_up(p.group_out_channels(), lanes));
  const double quads = taps * real(divide_up(p.group_channels(), 4));
  const double per_quad = cpu.has_dot_products() ? cycles_of(cpu, 1, 0) : cycles_of(cpu, 2, 1);
  // With one vector of outputs, each product needs a load, and in a group nearly two.
  const double loads = p.group_out_channels() > lanes ? 0 : p.groups > 1 ? 0.9 : 0.6;
  // A tap that ends within a quad is loaded in pieces.
  const double ragged = p.group_channels() % 4 != 0 && taps > 1 ? 1.5 * taps / vectors : 0;
  // It divides a window with a stride unevenly, which costs about this much on two threads already.
  const double uneven = taps > 1 && p.y.stride > 1 ? 1.12 : 1;
  const double with_vectors = uneven * quads * std::max(per_quad, loads) + ragged;
  if (cpu.dot_products != DotProducts::kAmx || p.groups > 1)
    return vectors * with_vectors * passes_of(p, cpu);
  // A tile takes 16 quads of each row in a cycle, and whole layers reach a third of that.
  const double tiles = real(p.y.window * divide_up(p.x.window * p.group_channels(), 64));
  return vectors * std::min(with_vectors, 3 * tiles);
}

// Its code holds a row of the window, and for many rows of a matmul differs with their number.
double cycles_to_generate(const Problem& p) {
  constexpr double kPerPrimitive = 1e6;
  const double wide_window = p.x.window > 16 ? real(p.x.window) * kPerPrimitive : 0;
  return wide_window + (p.varying_rows ? kPerPrimitive : 0);
}

}  // namespace

std::int64_t largest_extent(const Problem& p) {
  const auto of = [](const AxisGeometry& a) {
    return std::max({a.span(), a.stride, a.dilation, a.before, a.after});
  };
  return std::max(of(p.y), of(p.x));
}

Estimate estimate_onednn(const Problem& p, const Cpu& of_cpu) {
  const Cpu cpu = as_onednn_sees(of_cpu);
  const double rows = real(p.rows());
  const double weights = real(p.matrices()) * real(p.depth()) * real(p.out_channels);
  // Then it may have only a reference kernel, which takes a few cycles for each product.
  if (!cpu.is_x86 || largest_extent(p) > 128)
    return {4 * rows * real(p.depth()) * real(p.out_channels), kCyclesToStart};
  const std::int64_t apart = p.is_depthwise() ? 1 : p.groups;
  const double outputs = real(apart * round_up(p.out_channels / apart, cpu.vector_bytes / 4));
  double per_pixel = cycles_to_multiply(p, cpu) + outputs * cycles_per_output(p, cpu, 9);
  // The zero points of weights need the total of each group's window, from a scalar loop.
  if (p.weight_zero_points && !p.is_flat())
    per_pixel += real(p.groups * p.y.window * p.x.window) * 8;
  // A second pass needs a copy of the input.
  if (passes_of(p, cpu) > 1) per_pixel += 10 + real(p.channels) / 4;
  // Weights that come with the call are staged and packed.
  const double per_weight =
      kCyclesPerFetchedByte * passes_of(p, cpu) + (p.kind == ProductKind::kOneCallMatMul ? 0.5 : 0);
  return {rows * per_pixel + weights * per_weight,
          kCyclesToStart + cycles_to_generate(p) / kCallsOfPrimitive};
}

}  // namespace qfuse::detail
