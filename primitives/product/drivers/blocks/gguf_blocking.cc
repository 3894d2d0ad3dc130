#include "primitives/product/drivers/blocks/gguf_blocking.h"

#include <algorithm>
#include <cstring>

namespace qfuse::detail {
namespace {

// Sized for 32 KiB of first-level and 512 KiB of second-level cache.
constexpr std::int64_t kGgufPassSteps = 16;
constexpr std::int64_t kSectionSteps = 4096;
// So many columns share a section's inputs.
constexpr std::int64_t kSectionColumns = 128;
// Beyond this the gathered rows would leave the last cache too.
constexpr std::int64_t kGatheredSteps = 32768;

// Two panels, each with eight lines of codes and two of numbers.
constexpr std::int64_t kWidenedStepBytes = kChunk * 4 * 10 * 2;

}  // namespace

Estimate GgufBlocking::estimate(const Problem& p, const Cpu& cpu, bool uses_amx) {
  const GgufType& type = *gguf_type_of(p.blocks);
  // For the eight quads of a step, which ends in four instructions on floats.
  const double step = cpu.runs_dots          ? cycles_of(cpu, 10, 2)
                      : has_short_sums(type) ? cycles_of(cpu, 11, 9)
                                             : cycles_of(cpu, 18, 22);
  // Against `blocks`, one row saves the branches on the format, and a tile of two panels some
  // loads.
  const double saving = p.rows() == 1 ? 0.9 : cpu.is_wide() ? 0.97 : 1;
  const double vectors = real(p.channels) / (8 * cpu.vector_bytes);
  // Tiles leave the vector units those four instructions, and take about as long themselves.
  const double on_tiles = uses_amx ? real(p.rows() / kAmxRows * kAmxRows) / real(p.rows()) : 0;
  const double mean_step = on_tiles * cycles_of(cpu, 3, 2) + (1 - on_tiles) * step * saving;
  const double per_row = vectors * mean_step + cycles_per_output(p, cpu, 11);
  const double widening = p.rows() > 1 ? vectors * cycles_of(cpu, 0, 24) : 0;
  return {real(p.out_channels) *
          (real(p.rows()) * per_row + widening + real(p.channels) * kCyclesPerFetchedByte)};
}

GgufBlocking::GgufBlocking(const Problem& problem, const Cpu& cpu, bool uses_amx)
    : BlockItems(problem, cpu, estimate(problem, cpu, uses_amx),
                 {kGatheredSteps / divide_up(problem.channels, kInputBlockSize),
                  std::clamp<std::int64_t>(problem.rows(), 8, 128) * kSectionColumns,
                  uses_amx ? kAmxRows : kWholeTileRows}),
      on_amx(uses_amx),
      type(gguf_type_of(problem.blocks) - kGgufTypes.data()),
      steps(divide_up(problem.channels, kInputBlockSize)),
      pass_steps(balanced(steps, kGgufPassSteps, panels.format.size() / kInputBlockSize)),
      section_steps(balanced(steps, std::max(kSectionSteps / item_rows, pass_steps), pass_steps)),
      inputs(scratch.add<std::byte>(item_rows * steps * sizeof(GgufStep<std::int16_t>))),
      widened(scratch.add<std::byte>(pass_steps * kWidenedStepBytes)) {}

void pad_record(const BlockPanels& panels, const std::byte* packed, std::int64_t column,
                std::int64_t block, std::byte* record) {
  const std::int64_t width = panels.width(column);
  const std::byte* from = packed + panels.record_at(column, block);
  std::memset(record, 0, kChunk * panels.record_bytes());
  const auto copy = [&](std::int64_t fields, std::int64_t bytes) {
    for (; fields > 0; --fields, from += width * bytes, record += kChunk * bytes)
      std::memcpy(record, from, width * bytes);
  };
  copy(1, bytes_of(panels.format.scales));
  copy(1, bytes_of(panels.format.minima));
  for (std::int64_t k = 0; k < panels.format.size(); k += kInputBlockSize) {
    copy(panels.factors_of_32(), 1);
    copy(panels.format.bits, 4);
  }
}

}  // namespace qfuse::detail
