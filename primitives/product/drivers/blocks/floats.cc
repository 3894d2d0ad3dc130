// Our own kernel for float input that stays unquantized, times weights in blocks.
//
// Each step of the depth adds up `input * (code - zero point)` in float32, in order, and is then
// scaled and added to the total. Every path does just that, so a row's bits depend on no other row.

#include <algorithm>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/blocks/float_blocking.h"
#include "primitives/product/drivers/blocks/item.h"
#include "primitives/product/drivers/blocks/plain_layout.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/blocks/floats.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/blocks/gguf_floats-inl.h"
#include "primitives/product/drivers/blocks/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kFloatStretch = FloatBlocking::kStretch;
constexpr std::int64_t kFloatColumns = FloatBlocking::kColumns;

/// Reads `kCount` vectors of neighbouring columns from `k` on, a step at a time.
template <int kCount>
class StepReader {
 public:
  /// Vectors past the last column read some other one.
  HWY_INLINE StepReader(const BlockPanels& panels, const std::byte* packed, std::int64_t column,
                        std::int64_t k)
      : format_(panels.format),
        header_bytes_(panels.header_bytes()),
        to_next_columns_(panels.record_at(kFloatColumns, 0)) {
    unrolled<kCount>([&](int v) QFUSE_INLINE {
      const std::int64_t own = column + v * kLanes < panels.columns ? column + v * kLanes : column;
      parts_[v] = static_cast<int>(own % kChunk / kLanes);
      line_bytes_[v] = 4 * panels.width(own / kChunk * kChunk);
      lines_[v] = packed + panels.record_at(own / kChunk * kChunk, k >> format_.log2_size) +
                  4 * parts_[v] * kLanes;
    });
    read_header();
    const std::int64_t skipped = k & (format_.size() - 1);
    left_in_block_ -= skipped;
    unrolled<kCount>(
        [&](int v) QFUSE_INLINE { lines_[v] += skipped * format_.bits / 32 * line_bytes_[v]; });
  }

  /// Calls `visit(i, vector, weights)` for each i below `count`, in order for each vector. Then
  /// `scales` are those of this step.
  template <typename Visit>
  HWY_INLINE void read(std::int64_t count, const Visit& visit) {
    if (left_in_block_ == 0) read_header();
    left_in_block_ -= count;
    Pairs codes[kCount];
    const auto next_line = [&]() QFUSE_INLINE {
      unrolled<kCount>([&](int v) QFUSE_INLINE {
        codes[v] = load_line(lines_[v], 0);
        if (v % kVectors == 0) __builtin_prefetch(lines_[v] + to_next_columns_, 0, 2);
        lines_[v] += line_bytes_[v];
      });
    };
    const auto four = [&](std::int64_t first, const auto& bytes_of_vector) QFUSE_INLINE {
      Bytes bytes[kCount];
      unrolled<kCount>(
          [&](int v) QFUSE_INLINE { bytes[v] = hn::BitCast(kBytes, bytes_of_vector(codes[v])); });
      unrolled<4 * kCount>([&](int each) QFUSE_INLINE {
        const int v = each % kCount;
        visit(first + each / kCount, v,
              hn::Sub(hn::ConvertTo(kFloats, byte_of_lanes(bytes[v], each / kCount)),
                      zero_points_[v]));
      });
    };
    for (std::int64_t i = 0; i < count && format_.bits == 4; i += 8) {
      next_line();
      four(i, [](Pairs both) QFUSE_INLINE { return low_halves(both); });
      four(i + 4, [](Pairs both) QFUSE_INLINE { return high_halves(both); });
    }
    for (std::int64_t i = 0; i < count && format_.bits == 8; i += 4) {
      next_line();
      four(i, [](Pairs bytes) QFUSE_INLINE { return bytes; });
    }
  }

  Floats scales[kCount];

 private:
  // A panel's next record starts where the lines of the last one end.
  HWY_INLINE void read_header() {
    unrolled<kCount>([&](int v) QFUSE_INLINE {
      const std::byte* record = lines_[v] - 4 * parts_[v] * kLanes;
      const std::int64_t width = line_bytes_[v] >> 2;
      scales[v] = load_numbers(format_.scales, record, parts_[v]);
      zero_points_[v] = format_.zero_points == BlockNumber::kNone
                            ? splat(static_cast<float>(format_.middle_code()))
                            : load_numbers(format_.zero_points,
                                           record + width * bytes_of(format_.scales), parts_[v]);
      lines_[v] += width * header_bytes_;
    });
    left_in_block_ = format_.size();
  }

  static HWY_INLINE Sums byte_of_lanes(Bytes bytes, int place) {
    const auto lanes = hn::BitCast(hn::RebindToUnsigned<SumTag>(), bytes);
    if (place == 3) return hn::BitCast(kSums, hn::ShiftRight<24>(lanes));
    if (place == 0 || !kMayHaveDots)
      return hn::And(hn::BitCast(kSums, hn::ShiftRightSame(lanes, 8 * place)), hn::Set(kSums, 255));
    // An index with its high bit set gives zero.
    alignas(16) static constexpr std::uint8_t kPlaces[2][16] = {
        {1, 128, 128, 128, 5, 128, 128, 128, 9, 128, 128, 128, 13, 128, 128, 128},
        {2, 128, 128, 128, 6, 128, 128, 128, 10, 128, 128, 128, 14, 128, 128, 128}};
    return hn::BitCast(kSums,
                       hn::TableLookupBytesOr0(bytes, load_in_each_block(kPlaces[place - 1])));
  }

  Floats zero_points_[kCount];
  const std::byte* lines_[kCount];
  std::int64_t line_bytes_[kCount];
  int parts_[kCount];
  BlockFormat format_;
  std::int64_t header_bytes_;
  std::int64_t left_in_block_ = 0;
  /// The same place in the next panels is fetched ahead, since a panel may be too short for that.
  std::int64_t to_next_columns_;
};

/// A stretch of the input and of the converted weights, and the sums that it adds to.
struct FloatStretch {
  const float* inputs;
  std::int64_t input_stride;
  const float* weights;
  const float* scales;
  float* sums;
  std::int64_t depth;
  std::int64_t step;
};

template <bool kReproducible, int kRows, int kWidth>
HWY_INLINE void multiply_float_tile(const FloatStretch& s, std::int64_t column) {
  const float* scales = s.scales + column;
  const float* line = s.weights + column;
  for (const float* value = s.inputs; value != s.inputs + s.depth; scales += kFloatColumns) {
    Floats tile[kRows * kWidth];
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { tile[i] = splat(0); });
    const float* const end = value + s.step;
    do {
      unrolled<2 * kRows * kWidth>([&](int each) QFUSE_INLINE {
        const int i = each % (kRows * kWidth);
        const int k = each / (kRows * kWidth);
        tile[i] = multiply_add<kReproducible>(
            splat(value[i / kWidth * s.input_stride + k]),
            hn::Load(kFloats, line + k * kFloatColumns + i % kWidth * kLanes), tile[i]);
      });
      line += 2 * kFloatColumns;
    } while ((value += 2) != end);
    float* const totals = opaque(s.sums + column);
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE {
      float* total = totals + i / kWidth * kFloatColumns + i % kWidth * kLanes;
      const Floats scale = hn::Load(kFloats, scales + i % kWidth * kLanes);
      hn::Store(multiply_add<kReproducible>(tile[i], scale, hn::Load(kFloats, total)), kFloats,
                total);
    });
  }
}

/// Rows go outermost, so that only the weights need to stay in the first-level cache.
template <bool kReproducible, int kRows, int kWidth>
HWY_NOINLINE void multiply_float_tiles(FloatStretch s, std::int64_t rows, std::int64_t first_column,
                                       std::int64_t end_column) {
  static_assert(kFloatStretch == kFloatColumns);
  for (; rows > 0;
       rows -= kRows, s.inputs += kRows * s.input_stride, s.sums += kRows * kFloatColumns) {
    for (std::int64_t column = first_column; column < end_column; column += kWidth * kLanes) {
      // The last tile of a row fetches what is left of the next rows.
      const std::int64_t end =
          column + kWidth * kLanes < end_column ? column + kWidth * kLanes : kFloatStretch;
      for (std::int64_t at = column; at < end; at += kChunk) {
        unrolled<kRows>([&](int r) QFUSE_INLINE {
          __builtin_prefetch(s.inputs + (kRows + r) * s.input_stride + at);
          __builtin_prefetch(s.sums + (kRows + r) * kFloatColumns + at);
        });
      }
      multiply_float_tile<kReproducible, kRows, kWidth>(s, column);
    }
  }
}

template <bool kReproducible>
class FloatTask : public BlockItemTask<FloatTask<kReproducible>, FloatBlocking> {
  using Base = BlockItemTask<FloatTask, FloatBlocking>;
  using Base::b_, Base::call_, Base::first_row_, Base::problem_, Base::rows_, Base::scratch_;

 public:
  using Base::Base;

  void gather() const {
    if (!b_.reads_in_place)
      with_real_type(problem_.real_input_type, [&]<typename T>() { copy_rows<T>(); });
  }

  void multiply(std::int64_t column, std::int64_t columns, float* sums) const {
    const bool are_few = rows_ <= FloatBlocking::kFewRows && b_.panels.format.is_linear();
    are_few ? multiply_each_row(column, columns, sums) : multiply_all_rows(column, columns, sums);
  }

 private:
  [[nodiscard]] const float* input_at(std::int64_t row, std::int64_t k) const {
    if (!b_.reads_in_place) return copy_at(row, k);
    return reinterpret_cast<const float*>(call_.input) + (first_row_ + row) * call_.input_stride +
           k;
  }

  [[nodiscard]] float* copy_at(std::int64_t row, std::int64_t k) const {
    return b_.inputs.in(scratch_) + (k / kFloatStretch * rows_ + row) * kFloatStretch +
           k % kFloatStretch;
  }

  template <typename T>
  HWY_NOINLINE void copy_rows() const {
    const std::int64_t depth = problem_.channels;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const T* values =
          reinterpret_cast<const T*>(call_.input) + (first_row_ + row) * call_.input_stride;
      for (std::int64_t k = 0; k < depth; k += kFloatStretch) {
        T last[kFloatStretch];
        const T* from = values + k;
        if (k + kFloatStretch > depth) {
          std::fill(std::copy(from, values + depth, last), last + kFloatStretch, T{});
          from = last;
        }
        float* const to = copy_at(row, k);
        for (std::int64_t i = 0; i < kFloatStretch; i += kLanes)
          hn::Store(load_reals(kFloats, from + i), kFloats, to + i);
      }
    }
  }

  // Four vectors side by side hide the latency of each one's sum.
  HWY_NOINLINE void multiply_each_row(std::int64_t column, std::int64_t columns, float* out) const {
    constexpr int kCount = 4;
    const BlockPanels panels = b_.panels;
    for (std::int64_t first = 0; first < columns; first += kCount * kLanes) {
      for (std::int64_t row = 0; row < rows_; ++row) {
        Floats totals[kCount];
        unrolled<kCount>([&](int v) QFUSE_INLINE { totals[v] = splat(0); });
        StepReader<kCount> reader(panels, call_.weights.packed, column + first, 0);
        for (std::int64_t k = 0; k < b_.depth; k += b_.step) {
          const float* values = input_at(row, k);
          Floats sums[kCount];
          unrolled<kCount>([&](int v) QFUSE_INLINE { sums[v] = splat(0); });
          reader.read(b_.step, [&](std::int64_t i, int v, Floats weights) QFUSE_INLINE {
            sums[v] = multiply_add<kReproducible>(splat(values[i]), weights, sums[v]);
          });
          unrolled<kCount>([&](int v) QFUSE_INLINE {
            totals[v] = multiply_add<kReproducible>(sums[v], reader.scales[v], totals[v]);
          });
        }
        unrolled<kCount>([&](int v) QFUSE_INLINE {
          hn::Store(totals[v], kFloats, out + row * kFloatColumns + first + v * kLanes);
        });
      }
    }
  }

  HWY_NOINLINE void convert_weights(std::int64_t column, std::int64_t columns, std::int64_t first_k,
                                    std::int64_t depth) const {
    const BlockPanels panels = b_.panels;
    if (!panels.format.is_linear()) {
      // A minimum is no zero point, so these weights are scaled at once.
      const PanelWidener widener(panels, call_.weights.packed);
      for (std::int64_t first = 0; first < columns; first += kChunk) {
        dequantize_panel(widener, column + first, first_k, depth, b_.weights.in(scratch_) + first,
                         kFloatColumns);
      }
      std::fill_n(b_.scales.in(scratch_), depth / b_.step * kFloatColumns, 1.F);
      return;
    }
    for (std::int64_t first = 0; first < columns; first += kChunk) {
      float* scales = b_.scales.in(scratch_) + first;
      StepReader<kVectors> reader(panels, call_.weights.packed, column + first, first_k);
      for (std::int64_t k = 0; k < depth; k += b_.step, scales += kFloatColumns) {
        float* const weights = b_.weights.in(scratch_) + k * kFloatColumns + first;
        reader.read(b_.step, [&](std::int64_t i, int v, Floats values) QFUSE_INLINE {
          hn::Store(values, kFloats, weights + i * kFloatColumns + v * kLanes);
        });
        unrolled<kVectors>(
            [&](int v) QFUSE_INLINE { hn::Store(reader.scales[v], kFloats, scales + v * kLanes); });
      }
    }
  }

  void multiply_all_rows(std::int64_t column, std::int64_t columns, float* sums) const {
    std::fill_n(sums, rows_ * kFloatColumns, 0.F);
    for (std::int64_t k = 0; k < b_.depth; k += kFloatStretch) {
      const std::int64_t depth = std::min(kFloatStretch, b_.depth - k);
      convert_weights(column, columns, k, depth);
      std::int64_t done = 0;
      const auto take = [&]<int kTallest, int kWidth>() QFUSE_INLINE {
        const std::int64_t end =
            done + (round_up(columns, kLanes) - done) / (kWidth * kLanes) * (kWidth * kLanes);
        if (end == done) return;
        for_each_halving<kTallest>(rows_, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
          // One call takes all the tallest tiles.
          if (kRows == kTallest && row > 0) return;
          multiply_float_tiles<kReproducible, kRows, kWidth>(
              {input_at(row, k), b_.reads_in_place ? call_.input_stride : kFloatStretch,
               b_.weights.in(scratch_), b_.scales.in(scratch_), sums + row * kFloatColumns, depth,
               b_.step},
              kRows == kTallest ? rows_ / kRows * kRows : kRows, done, end);
        });
        done = end;
      };
      take.template operator()<6, kIsWide ? 4 : 2>();
      take.template operator()<8, 1>();
    }
  }
};

TaskRunner<FloatBlocking> float_runner(bool reproducible) {
  // Without a fused multiply-add the two are the same.
  if (reproducible) return run_task<FloatTask<true>>;
  return run_task<FloatTask<!HWY_NATIVE_FMA>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(float_runner);

std::shared_ptr<Kernel> make_floats(const ContextState& context, const Problem& p) {
  const FloatBlocking blocking(p, context.cpu());
  return make_task_kernel(p, blocking, HWY_DYNAMIC_DISPATCH(float_runner)(p.reproducible),
                          highway_implementation("floats"),
                          std::make_shared<PlainBlockLayout>(blocking.panels));
}

bool runs_float_blocks(const Problem& p, const Cpu& /*cpu*/) { return p.keeps_floats(); }

}  // namespace

constinit const KernelRow kFloatBlocks{.name = "float-blocks",
                                       .backend = KernelRow::Backend::kHighway,
                                       .layout = "block-panels",
                                       .able = runs_float_blocks,
                                       .estimate = FloatBlocking::estimate,
                                       .make = make_floats,
                                       .reads_blocks = true};

}  // namespace qfuse::detail
#endif
