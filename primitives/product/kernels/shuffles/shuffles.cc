// Our own kernel for convolutions with a few channels, or a few in each group. Its lanes are
// neighbouring elements of the output, whichever pixels and groups those belong to. A shuffle
// brings each lane the two input codes that it needs.

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "lib/support/cpu.h"
#include "lib/support/simd.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/kernels/shuffles/blocking.h"
#include "primitives/product/kernels/task_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/kernels/shuffles/shuffles.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/kernels/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Neighbouring folds of one output row.
struct Strip {
  const std::uint8_t* corner;
  std::int64_t fold_step;
  std::int64_t folds;
  const std::int8_t* weights;
  const std::int32_t* column_terms;
  std::int32_t* sums;
};

/// `kLoads`, if not 0, is ShuffleBlocking::loads.
template <bool kDots, int kLoads>
HWY_NOINLINE void multiply_strip(const ShuffleBlocking& b, const Strip& strip) {
  const Strip s = strip;
  const std::int64_t loads = kLoads > 0 ? kLoads : b.loads;
  const std::int64_t columns = b.fold_columns;
  const std::span<const std::int32_t> pair_offsets = b.pair_offsets;
  for_each_tile(0, s.folds, [&]<int kFolds>(std::int64_t first) QFUSE_INLINE {
    const std::int8_t* weights = s.weights;
    const std::int32_t* offsets = b.load_offsets.data();
    const std::uint8_t* shuffles = b.shuffles.data();
    for (std::int64_t column = 0; column < columns; column += kChunk) {
      Tile<kFolds> tile;
      tile.for_each([&](int /*fold*/, int v, Accumulator& sum) QFUSE_INLINE {
        sum.first = hn::Load(kSums, s.column_terms + column + v * kLanes);
      });
      for (const std::int32_t pair_offset : pair_offsets) {
        const std::uint8_t* codes = s.corner + first * s.fold_step + pair_offset;
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          const auto pick = [&](int fold, std::int64_t load) QFUSE_INLINE {
            return hn::TableLookupBytesOr0(
                load_in_each_block(codes + fold * s.fold_step + offsets[v * loads + load]),
                hn::LoadU(kBytes, shuffles + (v * loads + load) * 4 * kLanes));
          };
          Bytes pairs[kFolds];
          unrolled<kFolds>([&](int fold) QFUSE_INLINE { pairs[fold] = pick(fold, 0); });
          for (std::int64_t load = 1; load < loads; ++load) {
            unrolled<kFolds>([&](int fold) QFUSE_INLINE {
              pairs[fold] = hn::Or(pairs[fold], pick(fold, load));
            });
          }
          const Pairs taps = load_weight_pairs(weights + 2 * v * kLanes);
          unrolled<kFolds>([&](int fold) QFUSE_INLINE {
            tile.sums[fold * kVectors + v].template add_products<kDots>(
                hn::BitCast(kPairs, pairs[fold]), taps);
          });
        });
        weights += 2 * kChunk;
      }
      tile.store(s.sums + first * columns + column, columns);
      offsets += kVectors * loads;
      shuffles += kChunk * 4 * loads;
    }
  });
}

template <bool kDots>
class ShuffleTask {
 public:
  ShuffleTask(const Problem& problem, const ShuffleBlocking& blocking, const KernelCall& call,
              std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch), epilogue_(call.epilogue) {
    const std::int64_t channels = problem.out_channels;
    std::int32_t* terms = b_.column_terms.in(scratch);
    for (std::int64_t pixel = 0; pixel < b_.fold_pixels; ++pixel, terms += channels) {
      for (std::int64_t i = 0; i < channels; ++i) {
        terms[i] = -call.input_zero_point * call.weights.column_sums[i];
      }
    }
    epilogue_.output.stride = epilogue_.residual.stride = b_.fold_columns;
    if (b_.fold_pixels == 1) return;
    epilogue_.parameters = repeat_channels(epilogue_.parameters, channels, b_.fold_pixels,
                                           b_.epilogue_arrays.in(scratch));
  }

  void run_item(std::int64_t item) {
    const std::int64_t first_x = item % b_.stretches * b_.stretch_folds * b_.fold_pixels;
    const std::int64_t end_x = std::min(first_x + b_.stretch_folds * b_.fold_pixels, b_.x.output);
    const std::int64_t first_y = item / b_.stretches % b_.bands * b_.band_rows;
    const std::int64_t image = item / b_.stretches / b_.bands;
    const std::int64_t rows = std::min(b_.band_rows, b_.y.output - first_y);
    copy_input(image, first_y * b_.y.stride - b_.y.before, (rows - 1) * b_.y.stride + b_.y.span(),
               first_x * b_.x.stride - b_.x.before);

    const std::int64_t strip_pixels = b_.strip_folds * b_.fold_pixels;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t x = first_x; x < end_x; x += strip_pixels) {
        const std::int64_t corner = row * b_.y.stride * b_.copy_width + (x - first_x) * b_.x.stride;
        run_strip(b_.copy.in(scratch_) + corner * problem_.channels,
                  (image * b_.y.output + first_y + row) * b_.x.output + x,
                  std::min(strip_pixels, end_x - x));
      }
    }
  }

 private:
  // As unsigned codes, with the zero point in the padding.
  void copy_input(std::int64_t image, std::int64_t top, std::int64_t rows,
                  std::int64_t left) const {
    const std::int64_t channels = problem_.channels;
    const std::int64_t length = b_.copy_width * channels;
    const std::int64_t begin = std::clamp<std::int64_t>(-left, 0, b_.copy_width) * channels;
    const std::int64_t end = std::clamp((b_.x.input - left) * channels, begin, length);
    const std::uint8_t flip = call_.input_flip;
    std::uint8_t* __restrict out = b_.copy.in(scratch_);
    if (begin > 0 || end < length || top < 0 || top + rows > b_.y.input) {
      std::memset(out, call_.input_zero_point, rows * length);
    }
    for (std::int64_t y = top; y < top + rows && begin < end; ++y, out += length) {
      if (y < 0 || y >= b_.y.input) continue;
      const std::uint8_t* in =
          call_.input + (((image * b_.y.input + y) * b_.x.input + left) * channels + begin);
      for (std::int64_t i = 0; i < end - begin; ++i) out[begin + i] = in[i] ^ flip;
    }
  }

  void run_strip(const std::uint8_t* corner, std::int64_t first_pixel, std::int64_t pixels) {
    const std::int64_t whole =
        pixels >> std::countr_zero(static_cast<std::uint64_t>(b_.fold_pixels));
    const std::int64_t rest = (pixels - whole * b_.fold_pixels) * problem_.out_channels;
    std::int32_t* sums = b_.sums.in(scratch_);
    const Strip strip{corner,
                      b_.fold_pixels * b_.x.stride * problem_.channels,
                      whole + (rest > 0 ? 1 : 0),
                      reinterpret_cast<const std::int8_t*>(call_.weights.packed),
                      b_.column_terms.in(scratch_),
                      sums};
    b_.loads == 1 ? multiply_strip<kDots, 1>(b_, strip) : multiply_strip<kDots, 0>(b_, strip);
    epilogue_.output.data = call_.epilogue.output.from(first_pixel).data;
    epilogue_.residual.data = call_.epilogue.residual.from(first_pixel).data;
    const std::int64_t columns = b_.fold_columns;
    if (whole > 0) finish(epilogue_, {sums, columns, 0, whole, 0, columns});
    if (rest > 0) finish(epilogue_, {sums + whole * columns, columns, whole, 1, 0, rest});
  }

  const Problem& problem_;
  const ShuffleBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  /// Its rows are the folds of the strip that is being worked on.
  Epilogue epilogue_;
};

TaskRunner<ShuffleBlocking> shuffle_runner(bool dots) {
  if (dots) return run_task<ShuffleTask<kMayHaveDots>>;
  return run_task<ShuffleTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(shuffle_runner);

bool able(const Problem& p, const Cpu& /*cpu*/) {
  return p.kind == ProductKind::kConvolution && ShuffleBlocking::fits(p);
}

float cost(const Problem& p, const Cpu& /*cpu*/) {
  const std::int64_t loads = ShuffleBlocking::loads_per_vector(p);
  // The depthwise kernel is better once its chunks are mostly full.
  if (p.is_depthwise()) return p.out_channels * (loads + 1) <= 24 ? 0.45F : 5;
  // The matrix kernels fill half a tile at least, and gather each group's taps one by one.
  const std::int64_t outputs = p.group_out_channels();
  return outputs <= 12 && loads <= 4 && outputs * (2 * loads + 1) <= 36 ? 0.6F : 5;
}

std::shared_ptr<Kernel> make(const ContextState& /*context*/, const Problem& p) {
  const bool dots = highway_has_dot_products();
  ShuffleBlocking blocking(p, highway_vector_bytes() / 4);
  const std::size_t table_bytes =
      blocking.shuffles.size() + 4 * (blocking.pair_offsets.size() + blocking.load_offsets.size());
  std::shared_ptr<Kernel> kernel =
      make_task_kernel(p, std::move(blocking), HWY_DYNAMIC_DISPATCH(shuffle_runner)(dots),
                       highway_implementation(p.is_depthwise() ? "depthwise" : "convolution", dots),
                       ShuffleBlocking::layout(p));
  kernel->extra_bytes += table_bytes;
  return kernel;
}

}  // namespace

constinit const KernelRow kShuffles{.name = "shuffles",
                                    .backend = KernelRow::Backend::kHighway,
                                    .layout = "folds",
                                    .able = able,
                                    .exact = always_exact,
                                    .cost = cost,
                                    .make = make};

}  // namespace qfuse::detail
#endif
