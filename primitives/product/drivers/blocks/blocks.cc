// Our own kernel for a matmul whose weights, or whose input, have a scale for each block.

#include <algorithm>
#include <memory>
#include <utility>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/blocks/blocking.h"
#include "primitives/product/drivers/blocks/item.h"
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

class BlocksTask : public BlockItemTask<BlocksTask, BlocksBlocking> {
 public:
  using BlockItemTask::BlockItemTask;

  void gather() {
    in_bytes_ = (b_.dots || problem_.blocks.bits == 4) &&
                are_centred(*call_.input_coding, first_row_, rows_);
    in_bytes_ ? gather_tiles<std::int8_t>() : gather_tiles<std::int16_t>();
  }

  void multiply(std::int64_t column, std::int64_t columns, float* sums) const {
    const std::int64_t stretch = rows_ <= kTileRows ? stream_columns(columns) : 0;
    for (std::int64_t i = 0; i < stretch; i += kChunk)
      multiply_panels(column + i, stretch, sums + i);
    for (std::int64_t i = kMostStreams * stretch; i < columns; i += kChunk)
      multiply_panels(column + i, 0, sums + i);
  }

 private:
  template <typename T>
  void gather_tiles() const {
    auto* steps = reinterpret_cast<Step<T>*>(b_.inputs.in(scratch_));
    for_each_halving<kTileRows>(rows_, [&]<int kRows>(std::int64_t first) QFUSE_INLINE {
      for (std::int64_t row = 0; row < kRows; ++row) {
        gather_steps(b_, call_, first_row_ + first + row, in_bytes_ && !b_.dots,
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
      with_method(in_bytes_, b_.dots,
                  [&]<StepMethod kMethod>() QFUSE_INLINE { multiply_records<kMethod>(p); });
    }
  }

  const std::int64_t blocks_ = b_.panels.blocks();
  const std::int64_t record_bytes_ = b_.panels.record_bytes();
  const std::int64_t steps_per_block_ = b_.panels.format.size() / b_.step_depth;
  bool in_bytes_ = false;
};

TaskRunner<BlocksBlocking> blocks_runner() { return run_task<BlocksTask>; }

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(blocks_runner);

std::shared_ptr<Kernel> make_blocks(const ContextState& context, const Problem& p) {
  const BlocksBlocking blocking(p, context.cpu());
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(blocks_runner)(),
                          highway_implementation("blocks", blocking.dots),
                          std::make_shared<PlainBlockLayout>(blocking.panels));
}

bool runs_blocks(const Problem& p, const Cpu& /*cpu*/) {
  return !p.keeps_floats() && p.blocks.is_linear();
}

}  // namespace

constinit const KernelRow kBlocks{.name = "blocks",
                                  .backend = KernelRow::Backend::kHighway,
                                  .layout = "block-panels",
                                  .able = runs_blocks,
                                  .estimate = BlocksBlocking::estimate,
                                  .make = make_blocks,
                                  .reads_blocks = true};

}  // namespace qfuse::detail
#endif
