// The epilogue in real units, which has every step.

#include <limits>
#include <type_traits>

#include "lib/cpu/simd.h"
#include "lib/tensor/types.h"
#include "primitives/product/epilogue/epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/epilogue/general.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/epilogue/chunk_steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Chunk = Floats[kVectors];

HWY_INLINE Floats add_exactly(Sums sum, const ExactAddend& addend, std::int64_t channel) {
  const Sums low = hn::And(sum, hn::Set(kSums, ExactAddend::kUnit - 1));
  return hn::Add(
      hn::Add(hn::ConvertTo(kFloats, hn::Sub(sum, low)), hn::LoadU(kFloats, addend.high + channel)),
      hn::Add(hn::ConvertTo(kFloats, low), hn::LoadU(kFloats, addend.low + channel)));
}

/// One block of sums. It has copies, so that a store of bytes cannot alias them and force a reload.
/// A type for `Out` saves branches. It is for integer sums without row scales or an addend.
template <bool kReproducible, typename Out = void>
class GeneralSteps {
 public:
  HWY_INLINE GeneralSteps(const Epilogue& epilogue, const SumBlock& block)
      : e_(epilogue), block_(block) {}

  /// For whole chunks of a float32 output that has only its scales and a bias.
  HWY_INLINE void run_plain() const {
    for (std::int64_t row = 0; row < block_.rows; ++row) {
      const Floats scale = scale_of(row);
      float* out = static_cast<float*>(e_.output.from(block_.row + row).data) + block_.column;
      for (std::int64_t first = 0; first < block_.columns; first += kChunk) {
        Chunk values;
        to_real<false>(row, Affine(*this, first), scale, values);
        store_chunk(values, out + first);
      }
    }
  }

  template <bool kGated>
  HWY_INLINE void run() const {
    constexpr std::int64_t kSumsPerOutput = kGated ? 2 : 1;
    const EpilogueParameters& p = e_.parameters;
    const bool may_be_nan = kGated || e_.row_scales != nullptr || block_.reals != nullptr ||
                            (e_.residual.data != nullptr && is_real(e_.residual.type));
    for (std::int64_t first = 0; first < block_.columns; first += kSumsPerOutput * kChunk) {
      const std::int64_t channel = (block_.column + first) / kSumsPerOutput;
      const std::int64_t count = (block_.columns - first) / kSumsPerOutput;
      const Affine affine(*this, first);
      for (std::int64_t row = 0; row < block_.rows; ++row) {
        const Floats scale = scale_of(row);
        Chunk values;
        Chunk results;
        to_real(row, affine, scale, values);
        if constexpr (kGated) {
          Chunk more;
          to_real(row, Affine(*this, count > kChunk / 2 ? first + kChunk : first), scale, more);
          apply_gate(more, values, results);
          add_any_residual(row, channel, count, results);
        } else {
          add_any_residual(row, channel, count, values);
          activate(values, results);
        }
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          Floats result = results[v];
          Floats nan_result = splat(p.nan_result);
          if (!std::is_same_v<Out, float> && p.rescale.factor != nullptr) {
            nan_result = hn::LoadU(kFloats, p.rescale.zero_point + channel + v * kLanes);
            result = multiply_add<kReproducible>(
                result, hn::LoadU(kFloats, p.rescale.factor + channel + v * kLanes), nan_result);
          }
          // What a minimum or a conversion makes of a NaN differs from CPU to CPU.
          if (may_be_nan) {
            const auto is_number = hn::And(hn::Eq(values[v], values[v]), hn::Eq(result, result));
            result = hn::IfThenElse(is_number, result, nan_result);
          }
          results[v] = result;
        });
        store(row, channel, count, results);
      }
    }
  }

 private:
  static constexpr bool kTakesAll = std::is_void_v<Out>;

  /// Of the block's chunk at `first`.
  struct Affine {
    HWY_INLINE Affine(const GeneralSteps& steps, std::int64_t column) : first(column) {
      const AffineStep& step = steps.e_.parameters.affine;
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        multiplier[v] =
            hn::LoadU(kFloats, step.multiplier + steps.block_.column + first + v * kLanes);
        offset[v] = hn::LoadU(kFloats, step.offset + steps.block_.column + first + v * kLanes);
      });
    }

    Chunk multiplier;
    Chunk offset;
    std::int64_t first;
  };

  [[nodiscard]] HWY_INLINE Floats scale_of(std::int64_t row) const {
    const RowCoding* coding = kTakesAll ? e_.row_scales : nullptr;
    return splat(coding != nullptr ? coding->scale_at(coding->index_of(block_.row + row)) : 1);
  }

  template <bool kMayHaveAddend = true>
  HWY_INLINE void to_real(std::int64_t row, const Affine& affine, Floats scale,
                          Chunk& values) const {
    const ExactAddend& addend = e_.parameters.addend;
    const std::int64_t index = row * block_.stride + affine.first;
    const auto convert = [&](const auto& sum_at) QFUSE_INLINE {
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        const Floats multiplier =
            kTakesAll ? hn::Mul(affine.multiplier[v], scale) : affine.multiplier[v];
        values[v] = multiply_add<kReproducible>(sum_at(v * kLanes), multiplier, affine.offset[v]);
      });
    };
    if (kTakesAll && block_.reals != nullptr) {
      convert([&](int lane)
                  QFUSE_INLINE { return hn::LoadU(kFloats, block_.reals + index + lane); });
    } else if (kTakesAll && kMayHaveAddend && addend.high != nullptr) {
      convert([&](int lane) QFUSE_INLINE {
        return add_exactly(hn::LoadU(kSums, block_.sums + index + lane), addend,
                           block_.column + affine.first + lane);
      });
    } else {
      convert([&](int lane) QFUSE_INLINE {
        return hn::ConvertTo(kFloats, hn::LoadU(kSums, block_.sums + index + lane));
      });
    }
  }

  HWY_INLINE void activate(const Chunk& values, Chunk& results) const {
    using enum Activation::Kind;
    const Activation& activation = e_.parameters.activation;
    const auto apply = [&](const auto& function) QFUSE_INLINE {
      unrolled<kVectors>([&](int v) QFUSE_INLINE { results[v] = function(values[v]); });
    };
    if (activation.kind == kClip) {
      apply([&](Floats x) QFUSE_INLINE {
        return hn::Clamp(x, splat(activation.low), splat(activation.high));
      });
    } else if (activation.kind == kGelu) {
      apply([](Floats x) QFUSE_INLINE { return gelu<kReproducible>(x); });
    } else if (activation.kind == kHardSwish) {
      apply([](Floats x) QFUSE_INLINE { return hard_swish<kReproducible>(x); });
    } else if (activation.kind == kSigmoid) {
      apply([](Floats x) QFUSE_INLINE { return sigmoid<kReproducible>(x); });
    } else if (activation.kind == kTanh) {
      apply([](Floats x) QFUSE_INLINE { return hyperbolic_tangent<kReproducible>(x); });
    } else {
      apply([&](Floats x) QFUSE_INLINE {
        return times_sigmoid<kReproducible>(x, activation.kind == kGeluTanh);
      });
    }
  }

  /// `values` and `more` have each gate before its partner. Afterwards `values` has the gates.
  HWY_INLINE void apply_gate(const Chunk& more, Chunk& values, Chunk& results) const {
    Chunk gates;
    Chunk partners;
    unrolled<kVectors>([&](int v) QFUSE_INLINE {
      const auto at = [&](int i) QFUSE_INLINE {
        return i < kVectors ? values[i % kVectors] : more[i % kVectors];
      };
      gates[v] = hn::ConcatEven(kFloats, at(2 * v + 1), at(2 * v));
      partners[v] = hn::ConcatOdd(kFloats, at(2 * v + 1), at(2 * v));
    });
    activate(gates, results);
    unrolled<kVectors>([&](int v) QFUSE_INLINE {
      values[v] = gates[v];
      results[v] =
          multiply_add<kReproducible>(results[v], partners[v], splat(e_.parameters.gated_offset));
    });
  }

  HWY_INLINE void add_any_residual(std::int64_t row, std::int64_t channel, std::int64_t count,
                                   Chunk& values) const {
    if (e_.residual.data == nullptr) return;
    const std::int64_t index = (block_.row + row) * e_.residual.stride + channel;
    if (is_byte_code(e_.residual.type))
      return add_byte_residual<kReproducible>(e_, index, count, values);
    if (e_.residual.type == DataType::kFloat32)
      return add_residual<float, kReproducible>(e_, index, count, values);
    if (e_.residual.type == DataType::kFloat16)
      return add_residual<Float16, kReproducible>(e_, index, count, values);
    add_residual<BFloat16, kReproducible>(e_, index, count, values);
  }

  template <typename T>
  HWY_INLINE void store_as(std::int64_t index, std::int64_t count, Chunk& values) const {
    if constexpr (sizeof(T) == 1) {
      using Limits = std::numeric_limits<T>;
      for (Floats& value : values)
        value = hn::Clamp(value, splat(Limits::lowest()), splat(Limits::max()));
    }
    T* out = static_cast<T*>(e_.output.data) + index;
    if (count >= kChunk) return store_chunk(values, out);
    T chunk[kChunk];
    store_chunk(values, chunk);
    copy_part_of_chunk(chunk, count, out);
  }

  HWY_INLINE void store(std::int64_t row, std::int64_t channel, std::int64_t count,
                        Chunk& values) const {
    const std::int64_t index = (block_.row + row) * e_.output.stride + channel;
    if constexpr (!kTakesAll) return store_as<Out>(index, count, values);
    switch (e_.output.type) {
      case DataType::kUInt8:
        return store_as<std::uint8_t>(index, count, values);
      case DataType::kInt8:
        return store_as<std::int8_t>(index, count, values);
      case DataType::kInt32:
        return store_as<std::int32_t>(index, count, values);
      case DataType::kFloat32:
        return store_as<float>(index, count, values);
      case DataType::kBFloat16:
        return store_as<BFloat16>(index, count, values);
      case DataType::kFloat16:
        return store_as<Float16>(index, count, values);
    }
  }

  const Epilogue e_;
  const SumBlock block_;
};

template <bool kReproducible, bool kGated, typename Out = void>
HWY_NOINLINE void run_steps(const Epilogue& epilogue, const SumBlock& block) {
  GeneralSteps<kReproducible, Out>(epilogue, block).template run<kGated>();
}

bool is_plain(const Epilogue& e, const SumBlock& block) {
  const EpilogueParameters& p = e.parameters;
  return e.output.type == DataType::kFloat32 && e.residual.data == nullptr && !p.gated &&
         p.activation == Activation::none() && p.addend.high == nullptr &&
         block.columns % kChunk == 0;
}

void finish_with_all_steps(const Epilogue& e, const SumBlock& block) {
  const bool gated = e.parameters.gated;
  if (e.parameters.reproducible)
    return (gated ? run_steps<true, true> : run_steps<true, false>)(e, block);
  if (is_plain(e, block)) return GeneralSteps<false>(e, block).run_plain();
  if (!gated && e.row_scales == nullptr && block.reals == nullptr &&
      e.parameters.addend.high == nullptr) {
    if (e.output.type == DataType::kUInt8) return run_steps<false, false, std::uint8_t>(e, block);
    if (e.output.type == DataType::kInt8) return run_steps<false, false, std::int8_t>(e, block);
    if (e.output.type == DataType::kFloat32) return run_steps<false, false, float>(e, block);
  }
  (gated ? run_steps<false, true> : run_steps<false, false>)(e, block);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(finish_with_all_steps);

void finish_generally(const Epilogue& epilogue, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(finish_with_all_steps)(epilogue, block);
}

}  // namespace qfuse::detail
#endif
