#include "primitives/product/epilogue/epilogue.h"

#include "lib/cpu/simd.h"
#include "lib/tensor/types.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/epilogue/epilogue.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/epilogue/chunk_steps-inl.h"
#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Mode = EpilogueParameters::Mode;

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

template <typename Out, Mode kMode, bool kReproducible>
HWY_NOINLINE void finish_in_float(const Epilogue& epilogue, const SumBlock& sum_block) {
  // Copies, so that a store of bytes cannot alias them and force a reload.
  const Epilogue e = epilogue;
  const EpilogueParameters& p = e.parameters;
  const SumBlock block = sum_block;
  const Floats low = splat(p.activation.low);
  const Floats high = splat(p.activation.high);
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
            const Floats sum = hn::ConvertTo(kFloats, hn::LoadU(kSums, sums + v * kLanes));
            values[v] = multiply_add<kReproducible>(sum, multiplier[v], offset[v]);
          }
          if constexpr (kMode == Mode::kLinear) {
            if (e.residual.data != nullptr) {
              add_byte_residual<kReproducible>(e, row * e.residual.stride + channel,
                                               block.columns - first, values);
            }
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
  if (e.parameters.reproducible) {
    finish_in_float<Out, Mode::kLinear, true>(e, block);
  } else if (e.parameters.mode == Mode::kScale) {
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
         p.addend.high == nullptr && p.rescale.factor != nullptr && e.row_scales == nullptr &&
         !p.gated;
}

void finish_block(const Epilogue& e, const SumBlock& whole) {
  SumBlock block = whole;
  if (block.columns >= kChunk && e.is_plain_requantization()) {
    block = finish_whole_chunks(e, block);
  } else if (is_plain_hard_swish(e)) {
    block = e.output.type == DataType::kInt8 ? finish_hard_swish<std::int8_t>(e, block)
                                             : finish_hard_swish<std::uint8_t>(e, block);
  }
  if (block.columns == 0) return;
  if (e.parameters.mode == Mode::kGeneral) return finish_generally(e, block);
  if (e.output.type == DataType::kUInt8) return finish_as<std::uint8_t>(e, block);
  if (e.output.type == DataType::kInt8) return finish_as<std::int8_t>(e, block);
  is_real(e.output.type) ? finish_as<float>(e, block) : finish_in_integers(e, block);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(finish_block);

void finish(const Epilogue& epilogue, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(finish_block)(epilogue, block);
}

}  // namespace qfuse::detail
#endif
