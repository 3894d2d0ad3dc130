// The loop for many rows of GGUF's types on AMX's tiles, for the AVX-512 target.
//
// Tiles give the same integer sums of a step as VNNI does, and scale_sums() then rounds them alike.

#if defined(QFUSE_BLOCKS_GGUF_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_GGUF_AMX_INL_H
#undef QFUSE_BLOCKS_GGUF_AMX_INL_H
#else
#define QFUSE_BLOCKS_GGUF_AMX_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "lib/cpu/amx.h"
#include "primitives/product/drivers/blocks/gguf_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

static_assert(kAmxRows == amx::kRows);
using ByteStep = GgufStep<std::int8_t>;

/// Two sets of three tiles take turns, since a CPU does not rename tiles.
struct TileSet {
  int sums, inputs, weights;
};
constexpr std::array kTileSets{TileSet{0, 1, 2}, TileSet{3, 4, 5}};

constexpr amx::Shapes tile_shapes(int parts) {
  amx::Shapes shapes;
  for (const TileSet& set : kTileSets) {
    shapes.rows[set.sums] = shapes.rows[set.inputs] = amx::kRows;
    shapes.rows[set.weights] = static_cast<std::uint8_t>(kQuadsOf32 / parts);
    shapes.row_bytes[set.sums] = shapes.row_bytes[set.weights] = amx::kRowBytes;
    shapes.row_bytes[set.inputs] = static_cast<std::uint16_t>(kInputBlockSize / parts);
  }
  return shapes;
}

/// Sixteen rows times one panel of a pass.
template <StepForm kForm>
HWY_NOINLINE void multiply_panel_on_amx(const WidenedProduct& p, std::int64_t first_row,
                                        int panel) {
  const auto* inputs = reinterpret_cast<const ByteStep*>(p.inputs) + first_row * p.all_steps +
                       p.first_step * kAmxRows;
  const std::byte* weights = p.weights + panel * amx::kRowBytes;
  float* const to = p.sums + first_row * p.sum_stride + panel * kLanes;
  const std::int64_t stride = p.sum_stride;
  const std::int64_t parts = p.steps * kForm.parts;
  const bool reproducible = p.reproducible;

  alignas(kCacheLine) std::int32_t sums[2][kAmxRows][kLanes];
  // With two parts to a step, each set has one of them.
  const auto multiply = [&]<int kSet>(std::int64_t part) QFUSE_INLINE {
    constexpr TileSet kTiles = kTileSets[kSet];
    constexpr int kQuad = kSet % kForm.parts * kQuadsOf32 / kForm.parts;
    const std::int64_t step = part / kForm.parts;
    amx::zero<kTiles.sums>();
    amx::load<kTiles.inputs>(inputs[step * kAmxRows].values + 4 * kQuad, sizeof(ByteStep));
    amx::load<kTiles.weights>(weights + step * TileWeights::kSize + kQuad * TileWeights::kLine,
                              TileWeights::kLine);
    amx::add_products<kTiles.sums, kTiles.inputs, kTiles.weights>();
    amx::store<kTiles.sums>(sums[kSet], amx::kRowBytes);
  };

  Floats totals[kAmxRows];
  unrolled<kAmxRows>([&](int row) QFUSE_INLINE {
    totals[row] = p.first_step > 0 ? hn::Load(kFloats, to + row * stride) : splat(0);
  });
  // The next part is multiplied while this one is scaled.
  const auto scale = [&]<int kSet>(std::int64_t part) QFUSE_INLINE {
    if (part + 1 < parts) multiply.template operator()<1 - kSet>(part + 1);
    const std::int64_t step = part / kForm.parts;
    const ByteStep* rows = inputs + step * kAmxRows;
    const auto sum_at = [&](int row, int /*vector*/) QFUSE_INLINE {
      const Sums sum = hn::Load(kSums, sums[kSet][row]);
      if constexpr (kForm.has_minima) return sum;
      return hn::Add(sum, hn::Set(kSums, rows[row].starts[kSet % kForm.parts]));
    };
    scale_sums<kForm, kAmxRows, 1>(rows, TileWeights(weights + step * TileWeights::kSize),
                                   kSet % kForm.parts, sum_at, reproducible, totals);
  };
  multiply.template operator()<0>(0);
  for (std::int64_t part = 0; part < parts; part += 2) {
    scale.template operator()<0>(part);
    if (part + 1 < parts) scale.template operator()<1>(part + 1);
  }
  unrolled<kAmxRows>([&](int row)
                         QFUSE_INLINE { hn::Store(totals[row], kFloats, to + row * stride); });
}

/// The thread's tiles must have tile_shapes(). Rows after the last whole tile take VNNI.
template <StepForm kForm>
HWY_NOINLINE void multiply_widened_on_amx(const WidenedProduct& p) {
  UpcomingWeights upcoming(p);
  const std::int64_t whole = p.rows / kAmxRows * kAmxRows;
  for (std::int64_t row = 0; row < whole; row += kAmxRows) {
    upcoming.fetch_for_rows(row + kAmxRows);
    for (int panel = 0; panel < kGgufWidth; ++panel) multiply_panel_on_amx<kForm>(p, row, panel);
  }
  for_each_halving<kTileRows>(
      p.rows,
      [&]<int kRows>(std::int64_t row)
          QFUSE_INLINE { multiply_widened_tile<StepMethod::kDots, kForm, kRows>(p, row); },
      whole);
}

/// Times both loops in turns on a pass of zeros, for a fraction of a millisecond.
inline bool amx_wins_race() {
  constexpr std::int64_t kRows = 64, kSteps = 16;
  constexpr int kRounds = 24;
  constexpr std::size_t kStepBytes =
      std::max(kRows * sizeof(ByteStep), std::size_t{TileWeights::kSize});
  const auto zeros = hwy::AllocateAligned<std::byte>(kSteps * kStepBytes);
  const auto sums = hwy::AllocateAligned<float>(kRows * kGgufTileColumns);
  if (!zeros || !sums) return false;
  std::fill_n(zeros.get(), kSteps * kStepBytes, std::byte{0});
  WidenedProduct p{};
  p.inputs = p.weights = zeros.get();
  p.all_steps = p.steps = kSteps;
  p.rows = kRows;
  p.sums = sums.get();
  p.sum_stride = kGgufTileColumns;

  using Clock = std::chrono::steady_clock;
  const amx::BorrowedTiles tiles(tile_shapes(1));
  const std::array loops{multiply_widened<StepMethod::kDots, StepForm{}>,
                         multiply_widened_on_amx<StepForm{}>};
  std::array least{Clock::duration::max(), Clock::duration::max()};
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const Clock::time_point start = Clock::now();
    loops[turn % 2](p);
    least[turn % 2] = std::min(least[turn % 2], Clock::now() - start);
  }
  return least[1] < least[0];
}

#else

inline bool amx_wins_race() { return false; }

#endif

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
