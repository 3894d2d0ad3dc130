// Our own kernel for a matmul whose weights, or whose input, have a scale for each block.

#include <algorithm>
#include <memory>
#include <utility>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/blocks/blocking.h"
#include "primitives/product/drivers/blocks/plain_layout.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/blocks/blocks.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/blocks/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <bool kDots>
class BlocksTask {
 public:
  BlocksTask(const Problem& problem, const BlocksBlocking& blocking, const KernelCall& call,
             std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t item) {
    const std::int64_t first_row = item / b_.column_ranges * b_.item_rows;
    if (first_row != first_row_) gather(first_row);
    const std::int64_t first = item % b_.column_ranges * b_.item_columns;
    const std::int64_t end = std::min(first + b_.item_columns, problem_.out_channels);
    float* sums = b_.sums.in(scratch_);
    for (std::int64_t column = first; column < end; column += b_.finished_columns) {
      const std::int64_t columns = std::min(b_.finished_columns, end - column);
      const std::int64_t stretch =
          rows_ <= kTileRows && b_.in_streams ? columns / kChunk / kMostStreams * kChunk : 0;
      for (std::int64_t i = 0; i < stretch; i += kChunk)
        multiply_panels(column + i, stretch, sums + i);
      for (std::int64_t i = kMostStreams * stretch; i < columns; i += kChunk)
        multiply_panels(column + i, 0, sums + i);
      finish_generally(call_.epilogue,
                       {nullptr, b_.finished_columns, first_row, rows_, column, columns, sums});
    }
  }

 private:
  static constexpr StepMethod kInBytes = kDots ? StepMethod::kDots : StepMethod::kShortSums;

  void gather(std::int64_t first_row) {
    first_row_ = first_row;
    rows_ = std::min(b_.item_rows, call_.rows - first_row);
    in_bytes_ =
        (kDots || problem_.blocks.bits == 4) && are_centred(*call_.input_coding, first_row, rows_);
    in_bytes_ ? gather_tiles<std::int8_t>() : gather_tiles<std::int16_t>();
  }

  template <typename T>
  void gather_tiles() const {
    auto* steps = reinterpret_cast<Step<T>*>(b_.inputs.in(scratch_));
    for_each_halving<kTileRows>(rows_, [&]<int kRows>(std::int64_t first) QFUSE_INLINE {
      for (std::int64_t row = 0; row < kRows; ++row) {
        gather_steps(b_, call_, first_row_ + first + row, in_bytes_ && !kDots,
                     steps + first * b_.steps + row, kRows);
      }
    });
  }

  /// One panel, or with a `spacing` in columns, kMostStreams of them.
  void multiply_panels(std::int64_t column, std::int64_t spacing, float* sums) const {
    const BlockPanels& panels = b_.panels;
    const std::int64_t width = panels.width(column);
    // A few rows read each weight once, straight from memory.
    const bool streams = rows_ <= kTileRows && width == kChunk;
    const bool widens = width < kChunk || (panels.format.bits == 4 && rows_ >= 3 * kTileRows);
    const std::int64_t pass_blocks = streams ? blocks_ : b_.pass_blocks;
    RecordProduct p{};
    p.inputs = b_.inputs.in(scratch_);
    p.all_steps = b_.steps;
    p.rows = rows_;
    p.panels = spacing > 0 ? kMostStreams : 1;
    p.panel_columns = spacing;
    p.panel_bytes = spacing * blocks_ * record_bytes_;
    p.format = widens ? b_.widened_panel.format : panels.format;
    p.middle_code = static_cast<float>(panels.format.middle_code());
    p.reproducible = problem_.reproducible;
    p.sums = sums;
    p.sum_stride = b_.finished_columns;
    const std::byte* records = call_.weights.packed + column * blocks_ * record_bytes_;
    for (std::int64_t block = 0; block < blocks_; block += pass_blocks, p.first_step += p.steps) {
      const std::int64_t blocks = std::min(pass_blocks, blocks_ - block);
      const std::int64_t bytes = blocks * width * record_bytes_;
      p.steps = std::min(blocks * steps_per_block_, b_.steps - p.first_step);
      p.records = std::exchange(records, records + bytes);
      if (widens) {
        widen_records(b_, p.records, width, blocks, b_.widened.in(scratch_));
        p.records = b_.widened.in(scratch_);
      }
      // The next pass's weights follow this one's, and are fetched while it computes.
      p.upcoming = records;
      if (!streams) {
        p.upcoming_bytes = std::min<std::int64_t>(
            divide_up(bytes, p.steps * divide_up(rows_, kTileRows)), kCacheLine);
      }
      in_bytes_ ? multiply_records<kInBytes>(p) : multiply_records<StepMethod::kWords>(p);
    }
  }

  const Problem& problem_;
  const BlocksBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  const std::int64_t blocks_ = b_.panels.blocks();
  const std::int64_t record_bytes_ = b_.panels.record_bytes();
  const std::int64_t steps_per_block_ = b_.panels.format.size() / b_.step_depth;

  // The rows that are gathered.
  std::int64_t first_row_ = -1;
  std::int64_t rows_ = 0;
  bool in_bytes_ = false;
};

TaskRunner<BlocksBlocking> blocks_runner(bool dots) {
  if (dots) return run_task<BlocksTask<kMayHaveDots>>;
  return run_task<BlocksTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(blocks_runner);

std::shared_ptr<Kernel> make_blocks(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  const bool dots = cpu.runs_dots;
  const BlocksBlocking blocking(p, cpu);
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(blocks_runner)(dots),
                          highway_implementation("blocks", dots),
                          std::make_shared<PlainBlockLayout>(blocking.panels));
}

}  // namespace

constinit const KernelRow kBlocks{
    .name = "blocks",
    .backend = KernelRow::Backend::kHighway,
    .layout = "block-panels",
    .able = [](const Problem& p, const Cpu& /*cpu*/) { return !p.keeps_floats(); },
    .estimate = BlocksBlocking::estimate,
    .make = make_blocks,
    .reads_blocks = true};

}  // namespace qfuse::detail
#endif
