// Our own kernel for 3x3 convolutions without stride or dilation. It does a quarter of the
// multiplications, and is exact; see transforms-inl.h. The weights stay in 8 bits, in the layout of
// a matrix kernel, and are transformed into the first-level cache as they are needed.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/drivers/winograd/blocking.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/weights/quad_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/winograd/winograd.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/winograd/transforms-inl.h"
#include "primitives/product/epilogue/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

constexpr int kSide = Patch::kSide;

// An input less 128 has a magnitude of at most 128, so no sum reaches 2^25 while the magnitudes of
// its weights add up to less than this. Those of three stretches always do.
constexpr std::int64_t kWeightBound = (1 << 25) / 128;
constexpr std::int64_t kSafeStretches = 3;
static_assert(kSafeStretches * kStretch * 9 * 128 < kWeightBound);

/// One position of all patches, over one stretch.
template <bool kDots, int kWidth>
HWY_NOINLINE void multiply_position(const std::int16_t* inputs, std::int64_t patches,
                                    const std::int16_t* weights, std::int64_t channels,
                                    bool continues, std::int32_t* products) {
  constexpr int kColumns = kWidth * kLanes;
  constexpr int kWhole = kIsWide ? 12 : kDots ? 6 : kTileRows;
  for_each_tile<kWhole>(0, patches, [&]<int kRows>(std::int64_t first) QFUSE_INLINE {
    Tile<kRows, kWidth> tile;
    const std::int16_t* pair = inputs + first * kStretch;
    const std::int16_t* const end = pair + channels;
    const std::int16_t* row_of_weights = weights;
    do {
      tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
        sum.add_products<kDots>(broadcast_pair(pair + row * kStretch),
                                hn::Load(kPairs, row_of_weights + 2 * v * kLanes));
      });
      pair += 2;
      row_of_weights += 2 * kColumns;
    } while (pair < end);
    std::int32_t* out = products + first * kColumns;
    if (continues) {
      tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
        sum.add(hn::Load(kSums, out + row * kColumns + v * kLanes));
      });
    }
    tile.store(out, kColumns);
  });
}

/// One task's walk over items, in its own scratch memory.
template <bool kDots>
class WinogradTask {
 public:
  WinogradTask(const Problem& problem, const WinogradBlocking& blocking, const KernelCall& call,
               std::byte* scratch)
      : problem_(problem),
        b_(blocking),
        call_(call),
        scratch_(scratch),
        channels_(problem.group_channels()),
        last_pixels_(call.input_end - std::min(call.input_end - call.input,
                                               channels_ + WinogradBlocking::kOverread)) {
    std::memset(b_.padding.in(scratch), call.input_zero_point ^ call.input_flip,
                channels_ + WinogradBlocking::kOverread);
    std::copy(last_pixels_, call.input_end, b_.last_pixels.in(scratch));
  }

  void run_item(std::int64_t item) {
    const std::int64_t block = item / b_.column_ranges;
    if (block != block_) load_block(block);
    std::int64_t column = item % b_.column_ranges * b_.item_columns;
    const std::int64_t end = std::min(column + b_.item_columns, problem_.group_out_channels());
    if constexpr (kIsWide) {
      for (; column + kChunk < end; column += 2 * kChunk) run_panels<2>(column);
    }
    for (; column < end; column += kChunk) run_panels<1>(column);
  }

  void prepare_item(std::int64_t item) {
    const std::int64_t patch = item % b_.patches;
    select_block(item / b_.patches * b_.blocks + patch / b_.block_patches);
    transform_input(patch % b_.block_patches, patch / b_.across / b_.down,
                    patch / b_.across % b_.down * kSide, patch % b_.across * kSide);
  }

  std::byte* shared = nullptr;

 private:
  void select_block(std::int64_t block) {
    block_ = block;
    group_ = block / b_.blocks;
    inputs_ = b_.preparations > 0 ? b_.inputs.in(shared) + block * b_.input_values
                                  : b_.inputs.in(scratch_);
  }

  void load_block(std::int64_t block) {
    select_block(block);
    const std::int64_t first = block % b_.blocks * b_.block_patches;
    patches_ = std::min(b_.block_patches, b_.patches - first);
    const std::int64_t height = problem_.y.output;
    const std::int64_t width = problem_.x.output;
    std::int64_t x = first % b_.across * kSide;
    std::int64_t y = first / b_.across % b_.down * kSide;
    std::int64_t image = first / b_.across / b_.down;
    for (std::int64_t i = 0; i < patches_; ++i) {
      b_.block.in(scratch_)[i] = {
          (image * height + y) * width + x,
          static_cast<std::int32_t>(std::min<std::int64_t>(kSide, height - y)),
          static_cast<std::int32_t>(std::min<std::int64_t>(kSide, width - x))};
      if (b_.preparations == 0) transform_input(i, image, y, x);
      x += kSide;
      if (x < width) continue;
      x = 0;
      y += kSide;
      if (y < height) continue;
      y = 0;
      ++image;
    }
  }

  void transform_input(std::int64_t index, std::int64_t image, std::int64_t top,
                       std::int64_t left) {
    const AxisGeometry& y = problem_.y;
    const AxisGeometry& x = problem_.x;
    top -= y.before;
    left -= x.before;
    const std::int64_t step = problem_.channels;
    const std::int64_t corner =
        ((image * y.input + top) * x.input + left) * step + group_ * channels_;
    const std::int64_t far_corner = corner + (kReach - 1) * (x.input + 1) * step;
    const bool is_inner = top >= 0 && top + kReach <= y.input && left >= 0 &&
                          left + kReach <= x.input && far_corner < last_pixels_ - call_.input;
    std::array<const std::uint8_t*, Patch::kPositions> pixels;
    for (int i = 0; i < kReach; ++i) {
      const std::int64_t line = corner + i * x.input * step;
      const bool has_row = top + i >= 0 && top + i < y.input;
      for (int j = 0; j < kReach; ++j) {
        const bool inside = has_row && left + j >= 0 && left + j < x.input;
        pixels[i * kReach + j] = is_inner ? call_.input + (line + j * step)
                                 : inside ? readable(call_.input + (line + j * step))
                                          : b_.padding.in(scratch_);
      }
    }
    std::int16_t* inputs = inputs_ + index * kStretch;
    (call_.input_flip != 0
         ? transform_patch<std::int8_t>
         : transform_patch<std::uint8_t>)(pixels.data(), channels_, b_.position_stride, inputs);
  }

  // Whole vectors can be read from the copy of the input's end.
  const std::uint8_t* readable(const std::uint8_t* pixel) const {
    return pixel < last_pixels_ ? pixel : b_.last_pixels.in(scratch_) + (pixel - last_pixels_);
  }

  PanelStretch panel_at(std::int64_t column, int index) const {
    const std::int64_t columns = round_up(problem_.group_out_channels(), kChunk);
    const auto* packed = reinterpret_cast<const std::int8_t*>(call_.weights.packed) +
                         (group_ * columns + column) * panel_depth(problem_);
    if (channels_ % 4 == 0) return {packed, channels_ * kChunk};
    // Most taps start within a quad, so the quads are made anew, and each tap ends in zeros.
    const std::int64_t tap_step = round_up(channels_, 4) * kChunk;
    std::int8_t* whole = b_.whole_quads.in(scratch_) + index * 9 * tap_step;
    const hn::RebindToUnsigned<SumTag> d;
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      const auto* from =
          reinterpret_cast<const std::uint32_t*>(packed) + tap * channels_ / 4 * kChunk;
      auto* to = reinterpret_cast<std::uint32_t*>(whole + tap * tap_step);
      const auto shift = static_cast<int>(tap * channels_ % 4 * 8);
      for (std::int64_t i = 0; i < tap_step / 4; i += kLanes) {
        const auto next = hn::ShiftLeft<1>(hn::Load(d, from + i + kChunk));
        const std::uint32_t present = i < tap_step / 4 - kChunk ? ~0U : ~(~0U << channels_ % 4 * 8);
        hn::Store(hn::And(hn::Or(hn::ShiftRightSame(hn::Load(d, from + i), shift),
                                 hn::ShiftLeftSame(next, 31 - shift)),
                          hn::Set(d, present)),
                  d, to + i);
      }
    }
    return {whole, tap_step};
  }

  template <int kPanels>
  void run_panels(std::int64_t column) const {
    constexpr int kColumns = kPanels * kChunk;
    constexpr std::array kTransforms{transform_panel<0>, transform_panel<1>, transform_panel<2>,
                                     transform_panel<3>, transform_panel<4>, transform_panel<5>};
    std::array<PanelStretch, kPanels> panels;
    for (int i = 0; i < kPanels; ++i) panels[i] = panel_at(column + i * kChunk, i);
    const std::int8_t* upcoming = panels.back().first_tap + 9 * panels.back().tap_step;
    std::int16_t* weights = b_.weights.in(scratch_);
    std::int32_t* products = b_.products.in(scratch_);
    const std::int64_t product_stride = (patches_ + 1) * kColumns;
    const std::int64_t part =
        call_.weights.largest_magnitudes < kWeightBound ? b_.stretches : kSafeStretches;

    for (std::int64_t first = 0; first < b_.stretches; first += part) {
      const std::int64_t end = std::min(first + part, b_.stretches);
      for (int x = 0; x < kReach; ++x) {
        for (std::int64_t stretch = first; stretch < end; ++stretch) {
          const std::int64_t channels =
              std::min(kStretch, round_up(channels_, 4) - stretch * kStretch);
          for (int i = 0; i < kPanels; ++i) {
            const PanelStretch& p = panels[i];
            kTransforms[x]({p.first_tap + stretch * kStretch * kChunk, p.tap_step, channels},
                           kColumns, weights + 2 * i * kChunk);
          }
          const std::int16_t* inputs =
              inputs_ + (stretch * kReach + x) * kReach * b_.position_stride;
          for (int y = 0; y < kReach; ++y) {
            // At this rate the next panels have arrived when these are done.
            for (int i = 0; i < 4 * kPanels; ++i, upcoming += kCacheLine) {
              __builtin_prefetch(upcoming, 0, 2);
            }
            multiply_position<kDots, kPanels * kVectors>(
                inputs + y * b_.position_stride, patches_, weights + y * kStretch * kColumns,
                channels, stretch > first, products + y * product_stride);
          }
        }
        transform_down<kColumns>(x, product_stride);
      }
      for (int i = 0; i < kPanels; ++i) {
        transform_across(b_.half_done.in(scratch_) + i * kChunk, kColumns, column + i * kChunk,
                         first > 0, end == b_.stretches,
                         b_.sums.in(scratch_) + i * patches_ * kSide * kSide * kChunk);
      }
    }
  }

  template <int kColumns>
  void transform_down(int x, std::int64_t product_stride) const {
    const std::int32_t* products = b_.products.in(scratch_);
    std::int32_t* out = b_.half_done.in(scratch_) + x * kColumns;
    for (std::int64_t left = patches_; left > 0; --left) {
      for (int lane = 0; lane < kColumns; lane += kLanes) {
        transform_products(
            [&](int y)
                QFUSE_INLINE { return hn::Load(kSums, products + y * product_stride + lane); },
            [&](int row, Sums value)
                QFUSE_INLINE { hn::Store(value, kSums, out + row * kReach * kColumns + lane); });
      }
      products += kColumns;
      out += kSide * kReach * kColumns;
    }
  }

  // One chunk of one part of the depth. `kept` has the sums of earlier parts.
  HWY_NOINLINE void transform_across(const std::int32_t* half_done, std::int64_t stride,
                                     std::int64_t column, bool continues, bool is_last,
                                     std::int32_t* kept) const {
    const std::int64_t columns = std::min(kChunk, problem_.group_out_channels() - column);
    column += group_ * problem_.group_out_channels();
    const ByteFinisher finisher(call_.epilogue, 0, column);
    const bool direct = is_last && columns == kChunk && call_.epilogue.is_plain_requantization();
    const std::int64_t line = problem_.x.output;
    Sums zero_point_terms[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      zero_point_terms[v] =
          hn::Mul(hn::LoadU(kSums, call_.weights.column_sums + column + v * kLanes),
                  hn::Set(kSums, 128 - call_.input_zero_point));
    }
    for (std::int64_t index = 0; index < patches_; ++index) {
      const Patch patch = b_.block.in(scratch_)[index];
      for (int row = 0; row < patch.height; ++row) {
        const std::int32_t* products = half_done + (index * kSide + row) * kReach * stride;
        std::int32_t* saved =
            kept + (is_last && !continues ? 0 : index * kSide + row) * kSide * kChunk;
        Sums sums[kSide][kVectors];
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          transform_products(
              [&](int x)
                  QFUSE_INLINE { return hn::Load(kSums, products + x * stride + v * kLanes); },
              [&](int x, Sums value) QFUSE_INLINE {
                sums[x][v] = hn::Add(divide_by_576(value),
                                     continues ? hn::Load(kSums, saved + x * kChunk + v * kLanes)
                                               : zero_point_terms[v]);
              });
        });
        const std::int64_t pixel = patch.first_pixel + row * line;
        if (direct && patch.width == kSide) {
          finisher.finish<kSide>(pixel, 0, [&](int x, int v) QFUSE_INLINE { return sums[x][v]; });
          continue;
        }
        unrolled<kSide * kVectors>([&](int i) QFUSE_INLINE {
          hn::Store(sums[i / kVectors][i % kVectors], kSums, saved + i * kLanes);
        });
        if (is_last) finish(call_.epilogue, {saved, kChunk, pixel, patch.width, column, columns});
      }
    }
  }

  const Problem& problem_;
  const WinogradBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  std::int64_t channels_;
  const std::uint8_t* last_pixels_;

  // The block of patches that is in the scratch memory.
  std::int64_t block_ = -1;
  std::int64_t group_ = 0;
  std::int64_t patches_ = 0;
  std::int16_t* inputs_ = nullptr;
};

TaskRunner<WinogradBlocking> winograd_runner(bool dots) {
  if (dots) return run_task<WinogradTask<kMayHaveDots>>;
  return run_task<WinogradTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(winograd_runner);

bool suits_winograd(const Problem& p) {
  // Beyond this even the smallest block of patches takes megabytes.
  constexpr std::int64_t kMostChannels = 8192;
  const auto fits = [](const AxisGeometry& a) {
    return a.window == 3 && a.stride == 1 && a.dilation == 1;
  };
  return fits(p.y) && fits(p.x) && !p.is_depthwise() && p.group_channels() <= kMostChannels;
}

template <bool kDots>
constexpr KernelRow winograd_row(std::string_view name) noexcept {
  return {.name = name,
          .backend = KernelRow::Backend::kHighway,
          .layout = "quads",
          .able = [](const Problem& p,
                     const Cpu& cpu) { return (!kDots || cpu.runs_dots) && suits_winograd(p); },
          .estimate = [](const Problem& p,
                         const Cpu& cpu) { return WinogradBlocking(p, cpu, kDots).estimate; },
          .make =
              [](const ContextState& context, const Problem& p) {
                return make_task_kernel(p, WinogradBlocking(p, context.cpu(), kDots),
                                        HWY_DYNAMIC_DISPATCH(winograd_runner)(kDots),
                                        highway_implementation("winograd", kDots),
                                        quad_layout(p, context.cpu()));
              }};
}

}  // namespace

constinit const KernelRow kWinograd = winograd_row<false>("winograd");
constinit const KernelRow kWinogradVnni = winograd_row<true>("winograd-vnni");

}  // namespace qfuse::detail
#endif
