// Our own kernel for matmul and for convolutions that are not depthwise, in 8 bits.

#include <algorithm>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/gemm/quad_layout.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/weights/pack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/gemm/bytes.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/gemm/block-inl.h"
#include "primitives/product/micro/byte_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <bool kDots>
class ByteTask : public GemmTask<ByteTask<kDots>> {
  using Base = GemmTask<ByteTask>;
  using Base::blocking_, Base::call_, Base::problem_, Base::rows_, Base::scratch_;

 public:
  using Base::Base;

  void load_rows(const InputCodes& input, std::int64_t first_row) {
    // A load may reach three bytes past a row.
    const std::int64_t reach = (first_row + rows_ - 1) * input.stride + problem_.channels + 3;
    if (problem_.is_flat() && input.flip == 0 && reach <= input.end - input.data) {
      codes_ = input.data + first_row * input.stride;
      code_stride_ = input.stride;
    } else {
      codes_ = this->template gather<std::uint8_t>(input, first_row);
      code_stride_ = blocking_.input_stride;
    }
    if constexpr (!kDots && kMayTurnBands) turn_bands();
    const std::int32_t zero_point = call_.weights.zero_point;
    if (zero_point == 0 && !problem_.weight_zero_points) return;
    const std::int64_t depth = problem_.depth();
    for (std::int64_t row = 0; row < rows_; ++row) {
      const std::int64_t total =
          add_up_codes(codes_ + row * code_stride_, depth, 0) - depth * input.zero_point;
      blocking_.row_terms.in(scratch_)[row] = static_cast<std::int32_t>(-total * zero_point);
      if (!problem_.weight_zero_points) continue;
      blocking_.input_totals.in(scratch_)[row] = static_cast<std::int32_t>(total);
    }
  }

  void run_columns(std::int64_t column, std::int64_t columns) const {
    // Only a last, ragged panel has to go through memory.
    const bool fuses = ByteFinisher::takes(call_.epilogue) && !call_.corrections.are_due();
    const std::int64_t whole = fuses ? columns / kChunk * kChunk : 0;
    if (whole > 0) run_panels(column, whole, true);
    if (whole < columns) run_panels(column + whole, columns - whole, false);
  }

 private:
  void turn_bands() {
    const GemmBlocking& b = blocking_;
    banded_rows_ = 0;
    if (!b.turns_bands) return;
    const std::uint32_t* lists = lists_of(this->group_ * layout_.group_panels);
    const std::int64_t remainders = lists[layout_.group_panels * QuadLayout::kLists] - lists[0];
    // Turning the codes costs by the depth, and turning the sums back by the columns.
    if (16 * remainders < b.depth + 4 * this->columns_) return;
    for (; banded_rows_ + kBandRows <= rows_; banded_rows_ += kBandRows) {
      turn_band(codes_ + banded_rows_ * code_stride_, code_stride_, b.depth,
                b.band_quads.in(scratch_) + banded_rows_ * b.depth / 4);
    }
    std::fill_n(b.band_sums.in(scratch_), b.pass_columns * kBandRows, 0);
  }

  [[nodiscard]] const std::uint32_t* lists_of(std::int64_t panel) const {
    return reinterpret_cast<const std::uint32_t*>(call_.weights.packed + layout_.index_offset()) +
           panel * QuadLayout::kLists;
  }

  void run_panels(std::int64_t column, std::int64_t columns, bool in_registers) const {
    const GemmBlocking& b = blocking_;
    const std::int64_t output_column = this->group_ * this->columns_ + column;
    const ByteFinisher finisher(call_.epilogue, this->output_row_, output_column);
    ByteProduct p{};
    p.code_stride = code_stride_;
    p.depth = b.depth;
    p.chain = layout_.chain;
    p.column_terms = b.column_terms.in(scratch_);
    p.finisher = in_registers ? &finisher : nullptr;
    p.sums = b.sums.in(scratch_);
    p.sum_stride = b.pass_columns;
    p.band_sums = b.band_sums.in(scratch_);
    call_.weights.packed != nullptr ? find_panels(column, columns, p)
                                    : pack_panels(column, columns, p);

    const std::int64_t strip_rows = in_registers ? rows_ : b.strip_rows;
    for (std::int64_t row = 0; row < rows_; row += strip_rows) {
      p.rows = std::min(strip_rows, rows_ - row);
      p.codes = codes_ + row * code_stride_;
      p.banded_rows = p.index != nullptr ? banded_rows_ - row : 0;
      if (p.banded_rows > 0) p.band_quads = b.band_quads.in(scratch_) + row * b.depth / 4;
      if (call_.weights.zero_point != 0) p.row_terms = b.row_terms.in(scratch_) + row;
      // The next pass's weights follow this one's, and are fetched while it computes.
      p.upcoming = p.panels + columns * b.depth;
      const bool fetches = row == 0 && p.rows > kTileRows && call_.weights.packed != nullptr;
      p.upcoming_lines = fetches ? columns * b.depth / kCacheLine * kTileRows / p.rows + 1 : 0;
      p.upcoming_step = kIsWide && fetches ? spread_over_tiles(p.rows) : 0;
      multiply_byte_panels<kDots>(p, columns);
      if (!in_registers) this->finish_sums(row, p.rows, column, columns);
    }
  }

  void find_panels(std::int64_t column, std::int64_t columns, ByteProduct& p) const {
    const std::byte* packed = call_.weights.packed;
    const std::int64_t panel = this->group_ * layout_.group_panels + column / kChunk;
    p.panels = reinterpret_cast<const std::int8_t*>(packed) + panel * layout_.panel_bytes();
    p.remainders = reinterpret_cast<const Remainder*>(packed + layout_.remainders_offset());
    const std::uint32_t* index = lists_of(panel);
    if (index[0] != index[divide_up(columns, kChunk) * QuadLayout::kLists]) p.index = index;
    const std::int32_t* sums = call_.weights.column_sums + this->group_ * this->columns_ + column;
    for (std::int64_t i = 0; i < round_up(columns, kChunk); i += kLanes) {
      set_column_terms(i, hn::LoadU(kSums, sums + i));
    }
  }

  void pack_panels(std::int64_t column, std::int64_t columns, ByteProduct& p) const {
    std::int8_t* panels = blocking_.packed_weights.in(scratch_);
    pack_quads({this->batch_item_.weights.from(0, column), call_.weights.flip, problem_.channels,
                p.depth, columns},
               panels);
    p.panels = panels;
    const Pairs ones = hn::Set(kPairs, 0x101);
    for (std::int64_t i = 0; i < round_up(columns, kChunk); i += kLanes) {
      const std::int8_t* weights = panels + i / kChunk * kChunk * p.depth + i % kChunk * 4;
      Accumulator sum;
      for (std::int64_t k = 0; k < p.depth && call_.input_zero_point != 0; k += 4) {
        // The plain addition has a shorter latency than VNNI's.
        add_byte_products<false>(ones, load_quads(weights + k * kChunk), sum);
      }
      set_column_terms(i, sum.total());
    }
  }

  HWY_INLINE void set_column_terms(std::int64_t column, Sums weight_sums) const {
    hn::Store(hn::Mul(weight_sums, hn::Set(kSums, -call_.input_zero_point)), kSums,
              blocking_.column_terms.in(scratch_) + column);
  }

  const QuadLayout::Sizes layout_{problem_, !kDots};
  const std::uint8_t* codes_ = nullptr;
  std::int64_t code_stride_ = 0;
  std::int64_t banded_rows_ = 0;
};

TaskRunner<GemmBlocking> byte_runner(bool dots) {
  if (dots) return run_task<ByteTask<kMayHaveDots>>;
  return run_task<ByteTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(byte_runner);

bool bytes_is_able(const Problem& p, const Cpu& cpu) {
  // There is no time to trim weights that come with the call.
  if (p.kind == ProductKind::kOneCallMatMul) return cpu.runs_dots;
  return p.depth() <= Remainder::kDeepest && p.depth() * p.out_channels < std::int64_t{1} << 31;
}

// Its loop is as fast as oneDNN's, and it needs no copy of the input for a window of one pixel. Its
// epilogue is faster for a clip, which decides where sums are short and many. So does the code that
// oneDNN generates for each number of rows.
float cost_with_vnni(const Problem& p) {
  const std::int64_t columns = p.group_out_channels();
  if (columns <= 12) return 0.85F;
  const bool short_sums = p.depth() <= 96 && columns >= 64 && !p.is_depthwise() &&
                          p.activation_kind == Activation::Kind::kClip;
  if (short_sums || p.varying_rows) return 0.8F * kCostWithVnni;
  // A few columns do not repay a ragged panel, which goes through memory, or gathering a window.
  const bool is_pointwise = p.x.window * p.y.window == 1;
  if (columns < 64 && (columns % kChunk != 0 || columns == kChunk || !is_pointwise))
    return 1.4F * kCostWithVnni;
  // oneDNN reads a window in place, but pads each tap to four channels.
  return (is_pointwise || p.group_channels() < 4 ? 0.95F : 1.06F) * kCostWithVnni;
}

float bytes_cost(const Problem& p, const Cpu& cpu) {
  if (p.is_depthwise() && p.group_out_channels() < kChunk) return 4;
  // For one row, packing is most of the work.
  if (p.kind == ProductKind::kOneCallMatMul) return p.x.input == 1 ? 1 : 0.55F;
  if (cpu.runs_dots) return cost_with_vnni(p);
  if (!cpu.is_x86) return 1.5F;
  if (p.chain > 1) return 0.68F;
  return p.safe_pairs ? 0.75F : p.few_unsafe_pairs ? 0.85F : 2.5F;
}

std::shared_ptr<Kernel> make_bytes(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  const bool dots = cpu.runs_dots;
  if (p.kind == ProductKind::kOneCallMatMul && !dots) return nullptr;
  return make_task_kernel(p, GemmBlocking(p, cpu, GemmBlocking::Method::kBytes),
                          HWY_DYNAMIC_DISPATCH(byte_runner)(dots),
                          highway_implementation("gemm", dots),
                          std::make_shared<QuadLayout>(QuadLayout::Sizes(p, !dots)));
}

}  // namespace

constinit const KernelRow kGemmBytes{.name = "gemm-bytes",
                                     .backend = KernelRow::Backend::kHighway,
                                     .layout = "quads",
                                     .able = bytes_is_able,
                                     .exact = always_exact,
                                     .cost = bytes_cost,
                                     .make = make_bytes,
                                     .takes_weight_zero_points = true};

}  // namespace qfuse::detail
#endif
