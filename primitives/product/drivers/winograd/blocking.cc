#include "primitives/product/drivers/winograd/blocking.h"

#include <algorithm>

namespace qfuse::detail {
namespace {

// Without VNNI, transforming the weights takes as long as multiplying so many more patches, the
// input as so many more columns, and the products as so many more input channels.
constexpr double kPatchesOfWeights = 3.5;
constexpr double kColumnsOfInput = 5;
constexpr double kChannelsOfOutput = 9;

double cycles_per_product(const Cpu& cpu, bool with_dot_products) {
  return cycles_of(cpu, 2, with_dot_products ? 0 : 2.3) / cpu.vector_bytes;
}

// VNNI shortens only the multiplications.
double weight_of_transforms(const Cpu& cpu, bool with_dot_products) {
  return cycles_per_product(cpu, false) / cycles_per_product(cpu, with_dot_products);
}

double winograd_cycles(const Problem& p, const Cpu& cpu, bool with_dot_products) {
  const std::int64_t patches =
      p.batch * divide_up(p.y.output, Patch::kSide) * divide_up(p.x.output, Patch::kSide);
  const double blocks = real(divide_up(patches, WinogradBlocking::kMostPatches));
  const double inputs = real(round_up(p.group_channels(), 4));
  const double outputs = real(round_up(p.group_out_channels(), kChunk));
  const double transformed = real(round_up(p.group_channels(), cpu.vector_bytes / 2));
  const double products =
      real(patches) * inputs * outputs +
      weight_of_transforms(cpu, with_dot_products) *
          (blocks * kPatchesOfWeights * inputs * outputs +
           real(patches) * (kColumnsOfInput * transformed + kChannelsOfOutput * outputs));
  const double per_product = cycles_per_product(cpu, with_dot_products);
  // Its 36 pixels must be found, and a last, partial chunk of outputs goes through memory.
  const double per_patch = 200 + (p.group_out_channels() % kChunk != 0 ? 300 : 0);
  // As measured with VNNI, so few patches gain nothing even when all of them are whole.
  const double few = with_dot_products && patches <= 16 ? 1.25 : 1;
  return real(p.groups) *
         (real(patches) * per_patch + Patch::kPositions * products * per_product * few +
          blocks * 9 * inputs * outputs * kCyclesPerFetchedByte +
          real(p.rows()) * outputs * cycles_per_output(p, cpu, 6));
}

}  // namespace

WinogradBlocking::WinogradBlocking(const Problem& problem, const Cpu& cpu, bool with_dot_products)
    : TaskBlocking(Effort(problem, winograd_cycles(problem, cpu, with_dot_products))),
      across(divide_up(problem.x.output, Patch::kSide)),
      down(divide_up(problem.y.output, Patch::kSide)),
      patches(problem.batch * across * down),
      stretches(divide_up(problem.group_channels(), kStretch)) {
  const double transforms = weight_of_transforms(cpu, with_dot_products);
  // Each block transforms all the weights, so a deep layer's blocks are large although they leave
  // the second-level cache. Those of all tasks still fit the context's default scratch memory.
  const std::int64_t block_values = std::min(1 << 20, (20 << 20) / effort.tasks);
  const std::int64_t fitting = block_values / (Patch::kPositions * kStretch * stretches);
  const std::int64_t columns = problem.group_out_channels();
  const std::int64_t column_step = cpu.is_wide() ? kWidest : kChunk;
  const bool may_share = effort.tasks > 2;
  const Division item =
      divide(effort, problem.groups,
             {patches, 4, std::clamp<std::int64_t>(fitting, 4, kMostPatches),
              kPatchesOfWeights * transforms},
             {columns, column_step, columns, may_share ? 2 : kColumnsOfInput * transforms});
  // The other kernels waste up to about a quarter, which their estimates leave out too.
  estimate.shared =
      winograd_cycles(problem, cpu, with_dot_products) * std::max(item.waste / 1.25, 1.);
  block_patches = item.rows;
  blocks = divide_up(patches, block_patches);
  item_columns = round_up(item.columns, column_step);
  column_ranges = divide_up(columns, item_columns);
  items = problem.groups * blocks * column_ranges;
  // Where several tasks take one block, its input is transformed once for all of them.
  if (may_share && problem.groups * blocks < tasks()) preparations = problem.groups * patches;

  // The extra line keeps the positions in different sets of the cache.
  position_stride = block_patches * kStretch + kCacheLine / sizeof(std::int16_t);
  const std::int64_t pixel_bytes = problem.group_channels() + kOverread;
  block = scratch.add<Patch>(block_patches);
  padding = scratch.add<std::uint8_t>(pixel_bytes);
  last_pixels = scratch.add<std::uint8_t>(2 * pixel_bytes);
  input_values = stretches * Patch::kPositions * position_stride;
  inputs = preparations > 0 ? shared.add<std::int16_t>(problem.groups * blocks * input_values)
                            : scratch.add<std::int16_t>(input_values);
  if (problem.group_channels() % 4 != 0) {
    whole_quads = scratch.add<std::int8_t>(9 * round_up(problem.group_channels(), 4) * kWidest);
  }
  weights = scratch.add<std::int16_t>(Patch::kReach * kStretch * kWidest);
  products = scratch.add<std::int32_t>(Patch::kReach * (block_patches + 1) * kWidest);
  half_done = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kReach * kWidest);
  sums = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kSide * kWidest);
}

}  // namespace qfuse::detail
