#include "primitives/product/epilogue/epilogue.h"

#include <cstring>
#include <limits>
#include <type_traits>

#include "lib/support/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/epilogue/epilogue.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/kernels/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Mode = EpilogueParameters::Mode;

// Two fixed-size moves that may overlap, because a call to memcpy costs more than a whole chunk.
template <typename T>
HWY_INLINE void copy_part_of_chunk(const T* from, std::int64_t count, T* to) {
  const auto both_ends = [&](std::int64_t size) {
    std::memcpy(to, from, size * sizeof(T));
    std::memcpy(to + count - size, from + count - size, size * sizeof(T));
  };
  if (count >= 8) return both_ends(8);
  if (count >= 4) return both_ends(4);
  if (count >= 2) return both_ends(2);
  *to = *from;
}

// 8-bit values saturate, provided that they are within int32.
template <typename Out>
HWY_INLINE void store_chunk(const Floats (&values)[kVectors], Out* out) {
  if constexpr (std::is_same_v<Out, float>) {
    for (int v = 0; v < kVectors; ++v) hn::StoreU(values[v], kFloats, out + v * kLanes);
  } else if constexpr (std::is_same_v<Out, std::int32_t>) {
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(hn::NearestInt(values[v]), kSums, out + v * kLanes);
  } else {
    store_codes<1, 1>(values, out, 0);
  }
}

template <typename T, bool kReproducible>
HWY_INLINE void add_residual(const Epilogue& e, std::int64_t index, std::int64_t count,
                             Floats (&values)[kVectors]) {
  const T* residual = static_cast<const T*>(e.residual.data) + index;
  T part[kChunk];
  if (count < kChunk) {
    std::memset(part, 0, sizeof(part));
    copy_part_of_chunk(residual, count, part);
    residual = part;
  }
  for (int v = 0; v < kVectors; ++v) {
    const auto loaded = hn::LoadU(hn::Rebind<T, SumTag>(), residual + v * kLanes);
    Floats real;
    if constexpr (std::is_same_v<T, float>) {
      real = loaded;
    } else {
      real = hn::ConvertTo(kFloats, hn::PromoteTo(kSums, loaded));
    }
    values[v] = multiply_add<kReproducible>(real, splat(e.parameters.residual_scale), values[v]);
  }
}

/// Calls `compute(sums, row, out)` for each row of the chunk at `first`, to fill a whole chunk.
template <typename Out, typename Compute>
HWY_INLINE void for_each_row(const Epilogue& e, const SumBlock& block, std::int64_t first,
                             const Compute& compute) {
  const std::int64_t count = block.columns - first;
  const std::int32_t* sums = block.sums + first;
  Out* out = static_cast<Out*>(e.output.data) + block.row * e.output.stride + block.column + first;
  const std::int64_t end = block.row + block.rows;
  if (count >= kChunk) {
#pragma GCC unroll 2
    for (std::int64_t row = block.row; row < end; ++row) {
      compute(sums, row, out);
      sums += block.stride;
      out += e.output.stride;
    }
    return;
  }
  for (std::int64_t row = block.row; row < end; ++row) {
    Out chunk[kChunk];
    compute(sums, row, chunk);
    copy_part_of_chunk(chunk, count, out);
    sums += block.stride;
    out += e.output.stride;
  }
}

template <bool kReproducible>
HWY_INLINE Floats activate(const Activation& activation, Floats x) {
  if (activation.kind == Activation::Kind::kClip) {
    return hn::Clamp(x, splat(activation.low), splat(activation.high));
  }
  return activation.kind == Activation::Kind::kGelu ? gelu<kReproducible>(x)
                                                    : hard_swish<kReproducible>(x);
}

template <bool kReproducible>
HWY_INLINE void add_byte_residual(const Epilogue& e, std::int64_t index, std::int64_t count,
                                  Floats (&values)[kVectors]) {
  if (e.residual.type == DataType::kUInt8) {
    add_residual<std::uint8_t, kReproducible>(e, index, count, values);
  } else {
    add_residual<std::int8_t, kReproducible>(e, index, count, values);
  }
}

template <bool kReproducible>
HWY_INLINE void apply_general_steps(const Epilogue& e, std::int64_t row, std::int64_t channel,
                                    std::int64_t count, Floats (&values)[kVectors]) {
  const EpilogueParameters& p = e.parameters;
  bool may_be_nan = false;
  if (e.residual.data != nullptr) {
    const std::int64_t index = row * e.residual.stride + channel;
    if (is_byte_code(e.residual.type)) {
      add_byte_residual<kReproducible>(e, index, count, values);
    } else {
      add_residual<float, kReproducible>(e, index, count, values);
      may_be_nan = true;
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    Floats result = activate<kReproducible>(p.activation, values[v]);
    Floats nan_result = splat(p.nan_result);
    if (p.rescale.factor != nullptr) {
      nan_result = hn::LoadU(kFloats, p.rescale.zero_point + channel + v * kLanes);
      result = multiply_add<kReproducible>(
          result, hn::LoadU(kFloats, p.rescale.factor + channel + v * kLanes), nan_result);
    }
    // What a minimum or a conversion makes of a NaN differs from CPU to CPU.
    if (may_be_nan) {
      result = hn::IfThenElse(hn::And(hn::Eq(values[v], values[v]), hn::Eq(result, result)), result,
                              nan_result);
    }
    values[v] = result;
  }
}

HWY_INLINE Floats add_exactly(Sums sum, const ExactAddend& addend, std::int64_t channel) {
  const Sums low = hn::And(sum, hn::Set(kSums, ExactAddend::kUnit - 1));
  return hn::Add(
      hn::Add(hn::ConvertTo(kFloats, hn::Sub(sum, low)), hn::LoadU(kFloats, addend.high + channel)),
      hn::Add(hn::ConvertTo(kFloats, low), hn::LoadU(kFloats, addend.low + channel)));
}

template <typename Out, Mode kMode, bool kReproducible>
HWY_NOINLINE void finish_in_float(const Epilogue& epilogue, const SumBlock& sum_block) {
  // Copies, so that a store of bytes cannot alias them and force a reload.
  const Epilogue e = epilogue;
  const EpilogueParameters& p = e.parameters;
  const SumBlock block = sum_block;
  constexpr bool kGeneral = kMode == Mode::kGeneral;
  using Limits = std::numeric_limits<Out>;
  const Floats low = splat(kGeneral ? static_cast<float>(Limits::lowest()) : p.activation.low);
  const Floats high = splat(kGeneral ? static_cast<float>(Limits::max()) : p.activation.high);
  for (std::int64_t first = 0; first < block.columns; first += kChunk) {
    const std::int64_t channel = block.column + first;
    Floats multiplier[kVectors];
    Floats offset[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      multiplier[v] = hn::LoadU(kFloats, p.affine.multiplier + channel + v * kLanes);
      offset[v] = hn::LoadU(kFloats, p.affine.offset + channel + v * kLanes);
    }
    for_each_row<Out>(
        e, block, first, [&](const std::int32_t* sums, std::int64_t row, Out* out) QFUSE_INLINE {
          Floats values[kVectors];
          for (int v = 0; v < kVectors; ++v) {
            const Sums exact = hn::LoadU(kSums, sums + v * kLanes);
            const Floats sum = kGeneral && p.addend.high != nullptr
                                   ? add_exactly(exact, p.addend, channel + v * kLanes)
                                   : hn::ConvertTo(kFloats, exact);
            values[v] = multiply_add<kReproducible>(sum, multiplier[v], offset[v]);
          }
          if constexpr (kGeneral) {
            apply_general_steps<kReproducible>(e, row, channel, block.columns - first, values);
          } else if (kMode == Mode::kLinear && e.residual.data != nullptr) {
            add_byte_residual<kReproducible>(e, row * e.residual.stride + channel,
                                             block.columns - first, values);
          }
          if constexpr (kMode == Mode::kLinear || (kGeneral && sizeof(Out) == 1)) {
            for (Floats& value : values) value = hn::Clamp(value, low, high);
          }
          store_chunk(values, out);
        });
  }
}

HWY_NOINLINE void finish_in_integers(const Epilogue& e, const SumBlock& block) {
  const IntegerSteps& steps = e.parameters.integer;
  for (std::int64_t first = 0; first < block.columns; first += kChunk) {
    for_each_row<std::int32_t>(
        e, block, first,
        [&](const std::int32_t* sums, std::int64_t /*row*/, std::int32_t* out) QFUSE_INLINE {
          for (int lane = 0; lane < kChunk; lane += kLanes) {
            const auto of_channel = [&](const std::int32_t* array) QFUSE_INLINE {
              return hn::LoadU(kSums, array + block.column + first + lane);
            };
            Sums sum = hn::LoadU(kSums, sums + lane);
            if (e.parameters.mode == Mode::kInteger) {
              const Sums shift = of_channel(steps.shift);
              sum = hn::Add(sum, hn::And(hn::Xor(sum, shift), of_channel(steps.tie)));
              sum = hn::Add(hn::Clamp(sum, of_channel(steps.lowest), of_channel(steps.highest)),
                            shift);
            }
            hn::StoreU(sum, kSums, out + lane);
          }
        });
  }
}

template <typename Out>
HWY_INLINE void finish_as(const Epilogue& e, const SumBlock& block) {
  const Mode mode = e.parameters.mode;
  const bool reproducible = e.parameters.reproducible;
  if (mode == Mode::kGeneral) {
    return reproducible ? finish_in_float<Out, Mode::kGeneral, true>(e, block)
                        : finish_in_float<Out, Mode::kGeneral, false>(e, block);
  }
  if constexpr (std::is_same_v<Out, std::int32_t>) {
    finish_in_integers(e, block);
  } else if (reproducible) {
    finish_in_float<Out, Mode::kLinear, true>(e, block);
  } else if (mode == Mode::kScale) {
    finish_in_float<Out, Mode::kScale, false>(e, block);
  } else {
    finish_in_float<Out, Mode::kLinear, false>(e, block);
  }
}

SumBlock without_first(SumBlock block, std::int64_t columns) {
  block.sums += columns;
  block.column += columns;
  block.columns -= columns;
  return block;
}

// Returns what is left of the block, which is less than a chunk wide.
HWY_NOINLINE SumBlock finish_whole_chunks(const Epilogue& e, SumBlock block) {
  const ByteFinisher finisher(e, block.row, block.column);
  const std::int64_t columns = block.columns / kChunk * kChunk;
  const std::int64_t stride = block.stride;
  const std::int32_t* const sums = block.sums;
  for_each_halving<kTileRows>(block.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    for (std::int64_t column = 0; column < columns; column += kChunk) {
      finisher.finish<kRows>(row, column, [&](int r, int v) QFUSE_INLINE {
        return hn::LoadU(kSums, sums + (row + r) * stride + column + v * kLanes);
      });
    }
  });
  return without_first(block, columns);
}

// The same for hard swish, which is cheap enough for the general steps to take most of the time.
template <typename Out>
HWY_NOINLINE SumBlock finish_hard_swish(const Epilogue& e, SumBlock block) {
  const std::int64_t columns = block.columns / kChunk * kChunk;
  const std::int64_t stride = e.output.stride;
  Out* const out = static_cast<Out*>(e.output.data) + block.row * stride + block.column;
  const EpilogueParameters p = e.parameters;
  for_each_halving<4>(block.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    for (std::int64_t column = 0; column < columns; column += kChunk) {
      Floats values[kRows * kVectors];
      unrolled<kRows * kVectors>([&](int i) QFUSE_INLINE {
        const std::int64_t lane = column + i % kVectors * kLanes;
        const auto of_channel = [&](const float* array) QFUSE_INLINE {
          return hn::LoadU(kFloats, array + block.column + lane);
        };
        const Sums sum = hn::LoadU(kSums, block.sums + (row + i / kVectors) * block.stride + lane);
        const Floats real = hard_swish<false>(hn::MulAdd(hn::ConvertTo(kFloats, sum),
                                                         of_channel(p.affine.multiplier),
                                                         of_channel(p.affine.offset)));
        values[i] = hn::Clamp(
            hn::MulAdd(real, of_channel(p.rescale.factor), of_channel(p.rescale.zero_point)),
            splat(-256), splat(256));
      });
      store_codes<kRows, 1>(values, out + row * stride + column, stride);
    }
  });
  return without_first(block, columns);
}

bool is_plain_hard_swish(const Epilogue& e) {
  const EpilogueParameters& p = e.parameters;
  return p.mode == Mode::kGeneral && p.activation.kind == Activation::Kind::kHardSwish &&
         is_byte_code(e.output.type) && !p.reproducible && e.residual.data == nullptr &&
         p.addend.high == nullptr && p.rescale.factor != nullptr;
}

void finish_block(const Epilogue& e, const SumBlock& whole) {
  SumBlock block = whole;
  if (block.columns >= kChunk && ByteFinisher::takes(e)) {
    block = finish_whole_chunks(e, block);
  } else if (is_plain_hard_swish(e)) {
    block = e.output.type == DataType::kInt8 ? finish_hard_swish<std::int8_t>(e, block)
                                             : finish_hard_swish<std::uint8_t>(e, block);
  }
  if (block.columns == 0) return;
  switch (e.output.type) {
    case DataType::kUInt8:
      return finish_as<std::uint8_t>(e, block);
    case DataType::kInt8:
      return finish_as<std::int8_t>(e, block);
    case DataType::kInt32:
      return finish_as<std::int32_t>(e, block);
    case DataType::kFloat32:
      return finish_as<float>(e, block);
  }
}

// The result fits int32, so the steps to it may wrap around.
void subtract_terms(std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                    std::int32_t zero_point, const std::int32_t* column_sums,
                    const std::int32_t* row_terms) {
  const auto subtract = [&](auto d, std::int64_t column) QFUSE_INLINE {
    const hn::RebindToUnsigned<decltype(d)> wrapping;
    const auto bits = [&](auto value) QFUSE_INLINE { return hn::BitCast(wrapping, value); };
    const auto term =
        hn::Mul(bits(hn::LoadU(d, column_sums + column)), bits(hn::Set(d, zero_point)));
    for (std::int64_t row = 0; row < rows; ++row) {
      std::int32_t* at = sums + row * columns + column;
      auto sum = hn::Sub(bits(hn::LoadU(d, at)), term);
      if (row_terms != nullptr) sum = hn::Sub(sum, bits(hn::Set(d, row_terms[row])));
      hn::StoreU(hn::BitCast(d, sum), d, at);
    }
  };
  std::int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) subtract(kSums, column);
  for (; column < columns; ++column) subtract(hn::CappedTag<std::int32_t, 1>(), column);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(finish_block);
HWY_EXPORT(subtract_terms);

void finish(const Epilogue& epilogue, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(finish_block)(epilogue, block);
}

void subtract_zero_points(std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                          std::int32_t zero_point, const std::int32_t* column_sums,
                          const std::int32_t* row_terms) {
  HWY_DYNAMIC_DISPATCH(subtract_terms)(sums, rows, columns, zero_point, column_sums, row_terms);
}

}  // namespace qfuse::detail
#endif
