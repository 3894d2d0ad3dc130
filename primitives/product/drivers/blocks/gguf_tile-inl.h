// The inner loops of the kernel for GGUF's types, for each Highway target.
//
// One row reads the packed weights, and more rows share widened ones. Both go through scale_sums(),
// so they round alike, and as the kernel for linear formats does.

#if defined(QFUSE_BLOCKS_GGUF_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_GGUF_TILE_INL_H
#undef QFUSE_BLOCKS_GGUF_TILE_INL_H
#else
#define QFUSE_BLOCKS_GGUF_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/drivers/blocks/gguf_weights-inl.h"
#include "primitives/product/drivers/blocks/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

template <StepMethod kMethod>
using GgufStepFor = GgufStep<InputFor<kMethod>>;

/// With one vector to a chunk, a tile takes two panels, so that each input is loaded half as often.
constexpr int kGgufWidth = kIsWide ? 2 : kVectors;
constexpr std::int64_t kGgufTileColumns = std::int64_t{kGgufWidth} * kLanes;
using TileWeights = WidenedStep<kGgufWidth>;

/// Adds the exact sums of one part of a step to `totals`, in real units.
template <StepForm kForm, int kRows, int kWidth, typename Input, typename Weights, typename SumAt>
HWY_INLINE void scale_sums(const Input* inputs, const Weights& weights, int part,
                           const SumAt& sum_at, bool reproducible, Floats* totals) {
  const auto scale = [&]<bool kReproducible>() QFUSE_INLINE {
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE {
      const auto& input = inputs[i / kWidth];
      const int v = i % kWidth;
      Sums sum = sum_at(i / kWidth, v);
      if constexpr (kForm.recentres) sum = hn::Add(sum, hn::Set(kSums, input.starts[1]));
      Floats total = multiply_add<kReproducible>(
          hn::ConvertTo(kFloats, sum), hn::Mul(weights.scale(part, v), splat(input.scale)),
          totals[i]);
      if constexpr (kForm.has_minima)
        total = multiply_add<kReproducible>(weights.minimum(v), splat(input.real_total), total);
      totals[i] = total;
    });
  };
  if (HWY_NATIVE_FMA && HWY_LIKELY(!reproducible)) {
    scale.template operator()<false>();
  } else {
    scale.template operator()<true>();
  }
}

/// Adds one step of `kRows` rows times `kWidth` vectors to `totals`.
template <StepMethod kMethod, StepForm kForm, int kRows, int kWidth, typename Weights>
HWY_INLINE void add_step(const GgufStepFor<kMethod>* inputs, const Weights& weights,
                         bool reproducible, Floats* totals) {
  constexpr int kQuads = kQuadsOf32 / kForm.parts;
  unrolled<kForm.parts>([&](int part) QFUSE_INLINE {
    StepSums<kMethod, kRows, kWidth> sums([&](int row) {
      return kForm.has_minima && !kForm.recentres ? 0 : inputs[row].starts[part];
    });
    unrolled<kQuads>([&](int i) QFUSE_INLINE {
      const int quad = part * kQuads + i;
      sums.add_four(inputs, 4 * quad, [&](int v) QFUSE_INLINE { return weights.quad(quad, v); });
    });
    const auto sum_at = [&](int row, int v) QFUSE_INLINE { return sums.at(row, v); };
    scale_sums<kForm, kRows, kWidth>(inputs, weights, part, sum_at, reproducible, totals);
  });
}

/// Some rows times a pass of widened weights.
struct WidenedProduct {
  /// Each tile of rows has `all_steps` steps, and each step its rows side by side.
  const std::byte* inputs;
  std::int64_t all_steps;
  std::int64_t rows;
  std::int64_t first_step;
  std::int64_t steps;
  const std::byte* weights;
  bool reproducible;
  /// They hold the sums of the earlier steps.
  float* sums;
  std::int64_t sum_stride;
  /// The packed weights of the next pass, which are fetched while this one computes.
  const std::byte* upcoming;
  std::int64_t upcoming_bytes;
  std::int64_t panel_bytes;
};

template <StepMethod kMethod, StepForm kForm, int kRows>
HWY_NOINLINE void multiply_widened_tile(const WidenedProduct& p, std::int64_t first_row) {
  const auto* inputs = reinterpret_cast<const GgufStepFor<kMethod>*>(p.inputs) +
                       first_row * p.all_steps + p.first_step * kRows;
  float* const sums = p.sums + first_row * p.sum_stride;
  const std::int64_t stride = p.sum_stride;
  const auto sum_at = [&](int i) {
    return sums + i / kGgufWidth * stride + i % kGgufWidth * kLanes;
  };
  Floats totals[kRows * kGgufWidth];
  unrolled<kRows * kGgufWidth>([&](int i) QFUSE_INLINE {
    totals[i] = p.first_step > 0 ? hn::Load(kFloats, sum_at(i)) : splat(0);
  });
  const bool reproducible = p.reproducible;
  const std::byte* weights = p.weights;
  for (const auto* end = inputs + p.steps * kRows; inputs != end; inputs += kRows) {
    add_step<kMethod, kForm, kRows, kGgufWidth>(inputs, TileWeights(weights), reproducible, totals);
    weights += TileWeights::kSize;
  }
  unrolled<kRows * kGgufWidth>([&](int i)
                                   QFUSE_INLINE { hn::Store(totals[i], kFloats, sum_at(i)); });
}

/// Spreads the fetching of the next pass over the rows of this one.
class UpcomingWeights {
 public:
  explicit HWY_INLINE UpcomingWeights(const WidenedProduct& p)
      : p_(p), bytes_per_row_(divide_up(p.upcoming_bytes, p.rows)) {}

  HWY_INLINE void fetch_for_rows(std::int64_t rows) {
    for (; fetched_ < rows * bytes_per_row_; fetched_ += kCacheLine) {
      unrolled<kGgufWidth / kVectors>([&](int panel) {
        __builtin_prefetch(p_.upcoming + panel * p_.panel_bytes + fetched_, 0, 2);
      });
    }
  }

 private:
  const WidenedProduct& p_;
  std::int64_t bytes_per_row_;
  std::int64_t fetched_ = 0;
};

template <StepMethod kMethod, StepForm kForm>
HWY_NOINLINE void multiply_widened(const WidenedProduct& p) {
  UpcomingWeights upcoming(p);
  for_each_halving<kTileRows>(p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    upcoming.fetch_for_rows(row + kRows);
    multiply_widened_tile<kMethod, kForm, kRows>(p, row);
  });
}

/// One row times whole panels.
struct PackedProduct {
  const std::byte* inputs;
  std::int64_t steps;
  const std::byte* records;
  float* sums;
  /// From one of the panels to the next.
  std::int64_t panel_bytes;
  std::int64_t panel_columns;
};

/// It takes turns among the panels, and fetches ahead in each.
template <std::size_t kType, StepMethod kMethod, int kPanels>
HWY_NOINLINE void multiply_packed(const PackedProduct& product) {
  constexpr StepForm kForm(kGgufTypes[kType], kMethod == StepMethod::kShortSums);
  const PackedProduct p = product;
  const auto* inputs = reinterpret_cast<const GgufStepFor<kMethod>*>(p.inputs);
  Floats totals[kPanels][kVectors];
  unrolled<kPanels * kVectors>([&](int i)
                                   QFUSE_INLINE { totals[i / kVectors][i % kVectors] = splat(0); });
  for (std::int64_t step = 0; step < p.steps; ++step) {
    // Each panel has loads of its own, since a CPU follows the stride of each instruction.
    unrolled<kPanels>([&](int panel) QFUSE_INLINE {
      const PackedStep<kType> weights(p.records + panel * p.panel_bytes, step);
      weights.fetch_ahead();
      // GCC would load a step's inputs once for all panels, and spill them.
      const auto* input = inputs + step;
      if constexpr (!kIsWide) asm volatile("" : "+r"(input));
      add_step<kMethod, kForm, 1, kVectors>(input, weights, false, totals[panel]);
    });
  }
  unrolled<kPanels * kVectors>([&](int i) QFUSE_INLINE {
    hn::Store(totals[i / kVectors][i % kVectors], kFloats,
              p.sums + i / kVectors * p.panel_columns + i % kVectors * kLanes);
  });
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
