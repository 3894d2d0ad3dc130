// Our own kernel for quantized input times weights in GGUF's types.

#include <algorithm>
#include <cstring>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/blocks/gguf_blocking.h"
#include "primitives/product/drivers/blocks/item.h"
#include "primitives/product/drivers/blocks/plain_layout.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/blocks/gguf.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/blocks/gguf_amx-inl.h"
#include "primitives/product/drivers/blocks/gguf_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Writes the steps of one row, `spacing` apart. With `in_halves`, a sum is two 16-bit lanes.
template <typename T>
HWY_NOINLINE void gather_gguf_steps(const GgufBlocking& b, const KernelCall& call, std::int64_t row,
                                    bool in_halves, GgufStep<T>* step, std::int64_t spacing) {
  const StepForm form(kGgufTypes[b.type], in_halves);
  const int middle =
      form.recentres ? 1 << (b.panels.format.bits - 1) : kGgufTypes[b.type].zero_point;
  RowCodes codes(call, row, b.panels.depth);
  std::uint8_t spare[kInputBlockSize];
  for (std::int64_t k = 0, depth = b.panels.depth; k < depth;
       k += kInputBlockSize, step += spacing) {
    codes.seek(k, kInputBlockSize, spare);
    // Four sums of 16 bits: in each part, of the quads' first pairs and of their second ones.
    const auto sums_of = [&](std::int64_t i) QFUSE_INLINE {
      const auto part = codes.copy_part(i, step->values);
      const auto firsts =
          hn::BitCast(RowCodes::Tag(), hn::Set(hn::Full128<std::uint32_t>(), 0xFFFF));
      return hn::Add(hn::SumsOf8(hn::And(firsts, part)),
                     hn::ShiftLeft<16>(hn::SumsOf8(hn::AndNot(firsts, part))));
    };
    const std::uint64_t sums =
        hn::ReduceSum(hn::Full128<std::uint64_t>(),
                      hn::Add(sums_of(0), hn::ShiftLeft<32>(sums_of(RowCodes::kPart))));
    const auto sum = [&](int i) {
      return static_cast<int>(sums >> 16 * i & 0xFFFF) - 8 * codes.zero_point;
    };
    const auto start = [&](int firsts, int seconds) {
      if (!in_halves) return -middle * (firsts + seconds);
      return static_cast<std::int32_t>((-middle * firsts & 0xFFFFU) | (-middle * seconds & 0xFFFFU)
                                                                          << 16);
    };
    const int total = sum(0) + sum(1) + sum(2) + sum(3);
    step->starts[0] =
        form.parts > 1 ? start(sum(0), sum(1)) : start(sum(0) + sum(2), sum(1) + sum(3));
    step->starts[1] = form.parts > 1 ? start(sum(2), sum(3)) : middle * total;
    step->scale = codes.scale;
    step->real_total = codes.scale * static_cast<float>(total);
  }
}

/// The loops for one type and one method.
struct GgufLoops {
  void (*widened)(const WidenedProduct&) = nullptr;
  /// For int8 input with AVX-512.
  void (*on_amx)(const WidenedProduct&) = nullptr;
  /// For one panel, and for kMostStreams of them. Only the usual methods of fast targets have them.
  void (*packed)(const PackedProduct&) = nullptr;
  void (*streams)(const PackedProduct&) = nullptr;
};

template <std::size_t kType, StepMethod kMethod>
GgufLoops gguf_loops() {
  constexpr GgufType kRow = kGgufTypes[kType];
  constexpr bool kInHalves = kMethod == StepMethod::kShortSums;
  GgufLoops loops;
  if constexpr (!kInHalves || has_short_sums(kRow)) {
    loops.widened = multiply_widened<kMethod, StepForm(kRow, kInHalves)>;
#if HWY_TARGET == HWY_AVX3
    if constexpr (kMethod == StepMethod::kDots)
      loops.on_amx = multiply_widened_on_amx<StepForm(kRow, false)>;
#endif
    if constexpr (kMayHaveDots && (kMethod != StepMethod::kWords || !has_short_sums(kRow))) {
      loops.packed = multiply_packed<kType, kMethod, 1>;
      loops.streams = multiply_packed<kType, kMethod, kMostStreams>;
    }
  }
  return loops;
}

class GgufTask : public BlockItemTask<GgufTask, GgufBlocking> {
 public:
  using BlockItemTask::BlockItemTask;

  void gather() {
    const GgufType& type = kGgufTypes[b_.type];
    const bool in_bytes = (b_.dots || (has_short_sums(type) && !has_lowest_value())) &&
                          are_centred(*call_.input_coding, first_row_, rows_);
    with_method(in_bytes, b_.dots, [&]<StepMethod kMethod>() QFUSE_INLINE {
      loops_ = with_gguf_type(
          b_.type, []<std::size_t kType>() QFUSE_INLINE { return gguf_loops<kType, kMethod>(); });
      auto* steps = reinterpret_cast<GgufStepFor<kMethod>*>(b_.inputs.in(scratch_));
      const auto gather_tile = [&]<int kRows>(std::int64_t first) QFUSE_INLINE {
        for (std::int64_t row = 0; row < kRows; ++row) {
          gather_gguf_steps(b_, call_, first_row_ + first + row, kMethod == StepMethod::kShortSums,
                            steps + first * b_.steps + row, kRows);
        }
      };
      std::int64_t first = 0;
      for (; is_on_amx() && first + kAmxRows <= rows_; first += kAmxRows)
        gather_tile.template operator()<kAmxRows>(first);
      for_each_halving<kTileRows>(rows_, gather_tile, first);
    });
  }

  void multiply(std::int64_t column, std::int64_t columns, float* sums) const {
    const bool is_packed = rows_ == 1 && loops_.packed != nullptr && !problem_.reproducible;
    const std::int64_t done = is_packed ? columns / kGgufTileColumns * kGgufTileColumns : 0;
    if (done > 0) multiply_one_row(column, done, sums);
#if HWY_TARGET == HWY_AVX3
    if (is_on_amx()) {
      const amx::BorrowedTiles tiles(tile_shapes(StepForm(kGgufTypes[b_.type], false).parts));
      return multiply_all_rows(loops_.on_amx, column, column + columns, sums);
    }
#endif
    if (done < columns)
      multiply_all_rows(loops_.widened, column + done, column + columns, sums + done);
  }

 private:
  [[nodiscard]] bool is_on_amx() const {
    return b_.on_amx && loops_.on_amx != nullptr && rows_ >= kAmxRows;
  }

  // Sixteen products of -128 and -16, or eight of -128 and -32, are one too many for 16 bits.
  [[nodiscard]] bool has_lowest_value() const {
    for (std::int64_t row = first_row_; row < first_row_ + rows_; ++row) {
      if (std::memchr(call_.input + row * call_.input_stride, call_.input_flip, b_.panels.depth) !=
          nullptr)
        return true;
    }
    return false;
  }

  [[nodiscard]] const std::byte* record_at(std::int64_t column, std::int64_t step) const {
    return call_.weights.packed +
           b_.panels.record_at(column, step * kInputBlockSize >> b_.panels.format.log2_size);
  }

  void multiply_one_row(std::int64_t column, std::int64_t columns, float* sums) const {
    const std::int64_t stretch = stream_columns(columns);
    const auto panels_at = [&](std::int64_t i) {
      return PackedProduct{b_.inputs.in(scratch_),  b_.steps, record_at(column + i, 0), sums + i,
                           stretch * column_bytes_, stretch};
    };
    for (std::int64_t i = 0; i < stretch; i += kChunk) loops_.streams(panels_at(i));
    for (std::int64_t i = kMostStreams * stretch; i < columns; i += kChunk)
      loops_.packed(panels_at(i));
  }

  void multiply_all_rows(void (*loop)(const WidenedProduct&), std::int64_t first, std::int64_t end,
                         float* sums) const {
    const PanelWidener widener(b_.panels, call_.weights.packed);
    std::byte* const widened = b_.widened.in(scratch_);
    WidenedProduct p{};
    p.inputs = b_.inputs.in(scratch_);
    p.all_steps = b_.steps;
    p.rows = rows_;
    p.weights = widened;
    p.reproducible = problem_.reproducible;
    p.sum_stride = b_.finished_columns;
    p.upcoming_bytes = kChunk * column_bytes_ * b_.pass_steps / b_.steps;
    p.panel_bytes = kChunk * column_bytes_;
    for (Pass pass{first, 0}; pass.column < end;) {
      const Pass next = pass_after(pass, first, end);
      p.first_step = pass.step;
      p.steps = std::min(b_.pass_steps, b_.steps - pass.step);
      for (std::int64_t i = 0; i < kGgufTileColumns; i += kChunk) {
        // A tile that reaches past the last panel multiplies that one twice.
        widener.widen<kGgufWidth>(pass.column + (pass.column + i < end ? i : 0), pass.step, p.steps,
                                  widened + 4 * i);
      }
      p.sums = sums + (pass.column - first);
      p.upcoming = record_at(next.column < b_.panels.columns ? next.column : first, next.step);
      loop(p);
      pass = next;
    }
  }

  struct Pass {
    std::int64_t column;
    std::int64_t step;
  };

  /// Each section takes all columns from `first` to `end`. After the last one, those beyond follow.
  [[nodiscard]] Pass pass_after(Pass pass, std::int64_t first, std::int64_t end) const {
    const std::int64_t section = pass.step / b_.section_steps * b_.section_steps;
    const std::int64_t section_end = std::min(section + b_.section_steps, b_.steps);
    if (pass.step + b_.pass_steps < section_end) return {pass.column, pass.step + b_.pass_steps};
    if (pass.column + kGgufTileColumns < end) return {pass.column + kGgufTileColumns, section};
    return section_end < b_.steps ? Pass{first, section_end} : Pass{end, 0};
  }

  const std::int64_t column_bytes_ = b_.panels.blocks() * b_.panels.record_bytes();
  GgufLoops loops_;
};

TaskRunner<GgufBlocking> gguf_runner() { return run_task<GgufTask>; }

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(gguf_runner);
HWY_EXPORT(amx_wins_race);

template <bool kOnAmx>
std::shared_ptr<Kernel> make_gguf(const ContextState& context, const Problem& p) {
  // Both kernels give the same bits, so a race on this CPU may overrule the estimate.
  if (kOnAmx && context.kernel == 0) {
    static const bool is_faster = HWY_DYNAMIC_DISPATCH(amx_wins_race)();
    if (!is_faster) return nullptr;
  }
  const GgufBlocking blocking(p, context.cpu(), kOnAmx);
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(gguf_runner)(),
                          kOnAmx ? highway_implementation("gguf-amx")
                                 : highway_implementation("gguf-blocks", blocking.dots),
                          std::make_shared<PlainBlockLayout>(blocking.panels));
}

template <bool kOnAmx>
Estimate estimate_gguf(const Problem& p, const Cpu& cpu) {
  return GgufBlocking::estimate(p, cpu, kOnAmx);
}

bool runs_gguf(const Problem& p, const Cpu& /*cpu*/) {
  return !p.keeps_floats() && gguf_type_of(p.blocks) != nullptr;
}

bool runs_gguf_on_amx(const Problem& p, const Cpu& cpu) {
  return cpu.dot_products == DotProducts::kAmx && cpu.is_wide() && runs_gguf(p, cpu);
}

}  // namespace

constinit const KernelRow kGgufBlocks{.name = "gguf-blocks",
                                      .backend = KernelRow::Backend::kHighway,
                                      .layout = "block-panels",
                                      .able = runs_gguf,
                                      .estimate = estimate_gguf<false>,
                                      .make = make_gguf<false>,
                                      .reads_blocks = true};

constinit const KernelRow kGgufAmx{.name = "gguf-amx",
                                   .backend = KernelRow::Backend::kHighway,
                                   .layout = "block-panels",
                                   .able = runs_gguf_on_amx,
                                   .estimate = estimate_gguf<true>,
                                   .make = make_gguf<true>,
                                   .reads_blocks = true};

}  // namespace qfuse::detail
#endif
