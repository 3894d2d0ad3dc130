// Prepares the operands of the kernel for weights in blocks, for each Highway target.

#if defined(QFUSE_BLOCKS_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_OPERANDS_INL_H
#undef QFUSE_BLOCKS_OPERANDS_INL_H
#else
#define QFUSE_BLOCKS_OPERANDS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "primitives/elementwise/reals-inl.h"
#include "primitives/product/drivers/blocks/blocking.h"
#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr std::int64_t kLineBytes = 4 * kChunk;

/// Vector `v` of a record's scales or zero points.
HWY_INLINE Floats load_numbers(BlockNumber number, const std::byte* from, int v) {
  const int lane = v * kLanes;
  if (number == BlockNumber::kFloat32)
    return load_reals(kFloats, reinterpret_cast<const float*>(from) + lane);
  if (number == BlockNumber::kFloat16)
    return load_reals(kFloats, reinterpret_cast<const Float16*>(from) + lane);
  if (number == BlockNumber::kNone) return splat(1);
  if (number == BlockNumber::kBFloat16)
    return load_reals(kFloats, reinterpret_cast<const BFloat16*>(from) + lane);
  const auto codes = hn::LoadU(hn::Rebind<std::uint8_t, SumTag>(),
                               reinterpret_cast<const std::uint8_t*>(from) + lane);
  return hn::ConvertTo(kFloats, hn::PromoteTo(kSums, codes));
}

/// Vector `v` of a line of codes.
HWY_INLINE Pairs load_line(const std::byte* line, int v) {
  return hn::BitCast(
      kPairs, hn::LoadU(kBytes, reinterpret_cast<const std::uint8_t*>(line) + 4 * v * kLanes));
}

HWY_INLINE Pairs low_halves(Pairs codes) { return hn::And(codes, hn::Set(kPairs, 0x0F0F)); }
HWY_INLINE Pairs high_halves(Pairs codes) { return low_halves(hn::ShiftRight<4>(codes)); }

/// Writes `blocks` records of a panel of `width` columns as those of `b.widened_panel`.
HWY_NOINLINE inline void widen_records(const BlocksBlocking& b, const std::byte* from,
                                       std::int64_t width, std::int64_t blocks, std::byte* to) {
  const BlockFormat format = b.panels.format;
  const std::int64_t lines = b.panels.lines();
  const auto put = [&](auto vector) QFUSE_INLINE {
    hn::Store(hn::BitCast(kBytes, vector), kBytes, reinterpret_cast<std::uint8_t*>(to));
    to += 4 * kLanes;
  };
  const auto put_numbers = [&](BlockNumber number) QFUSE_INLINE {
    // A narrow panel's numbers may be misaligned, and what follows them could be subnormal.
    alignas(float) std::byte whole[kChunk * sizeof(float)];
    const std::byte* numbers = from;
    from += width * bytes_of(number);
    if (width < kChunk) {
      std::memset(whole, 0, sizeof(whole));
      numbers = static_cast<const std::byte*>(std::memcpy(whole, numbers, from - numbers));
    }
    unrolled<kVectors>([&](int v) QFUSE_INLINE { put(load_numbers(number, numbers, v)); });
  };
  for (; blocks > 0; --blocks) {
    put_numbers(format.scales);
    if (format.zero_points != BlockNumber::kNone) put_numbers(format.zero_points);
    for (std::int64_t line = 0; line < lines; ++line, from += 4 * width) {
      Pairs codes[kVectors];
      unrolled<kVectors>([&](int v) QFUSE_INLINE { codes[v] = load_line(from, v); });
      if (format.bits == 8) {
        unrolled<kVectors>([&](int v) QFUSE_INLINE { put(codes[v]); });
      } else {
        unrolled<kVectors>([&](int v) QFUSE_INLINE { put(low_halves(codes[v])); });
        unrolled<kVectors>([&](int v) QFUSE_INLINE { put(high_halves(codes[v])); });
      }
    }
  }
}

/// Whether the values of these rows fit int8.
inline bool are_centred(const RowCoding& coding, std::int64_t first, std::int64_t rows) {
  if (coding.zero_points == nullptr) return coding.zero_point_at(0) == 128;
  bool all = true;
  for (std::int64_t row = first; row < first + rows; ++row) {
    const std::int64_t index = coding.index_of(row);
    for (std::int64_t i = 0; i < coding.blocks; ++i) all &= coding.zero_point_at(index + i) == 128;
  }
  return all;
}

/// The codes of one row of a call's input, a step at a time.
class RowCodes {
 public:
  static constexpr std::int64_t kPart = 16;
  using Tag = hn::Full128<std::uint8_t>;

  HWY_INLINE RowCodes(const KernelCall& call, std::int64_t row, std::int64_t depth)
      : coding_(*call.input_coding),
        first_index_(coding_.index_of(row)),
        codes_(call.input + row * call.input_stride),
        flip_(call.input_flip),
        depth_(depth) {}

  /// Moves to the `count` codes from `k` on. Those beyond the depth stand for 0.
  HWY_INLINE void seek(std::int64_t k, std::int64_t count, std::uint8_t (&spare)[kInputBlockSize]) {
    const std::int64_t index = first_index_ + (coding_.blocks > 1 ? k / kInputBlockSize : 0);
    zero_point = coding_.zero_point_at(index);
    scale = coding_.scale_at(index);
    step_ = codes_ + k;
    if (HWY_UNLIKELY(k + count > depth_)) {
      std::memset(spare, zero_point ^ flip_, sizeof(spare));
      step_ = static_cast<const std::uint8_t*>(std::memcpy(spare, step_, depth_ - k));
    }
  }

  /// Writes kPart of a step's `values` from `i` on, as Step has them. Returns their unsigned codes.
  template <typename T>
  HWY_INLINE hn::Vec<Tag> copy_part(std::int64_t i, T* values) const {
    const Tag bytes;
    const auto part = hn::Xor(hn::LoadU(bytes, step_ + i), hn::Set(bytes, flip_));
    if constexpr (sizeof(T) == 1) {
      hn::StoreU(hn::Xor(part, hn::Set(bytes, 0x80)), bytes,
                 reinterpret_cast<std::uint8_t*>(values) + i);
    } else {
      static constexpr std::uint8_t kOrder[kPart] = {0, 2,  1, 3,  4,  6,  5,  7,
                                                     8, 10, 9, 11, 12, 14, 13, 15};
      const hn::Full128<std::int16_t> words;
      const hn::Half<Tag> half;
      const auto ordered = hn::TableLookupBytes(part, hn::LoadU(bytes, kOrder));
      const auto point = hn::Set(words, static_cast<std::int16_t>(zero_point));
      hn::StoreU(hn::Sub(hn::PromoteTo(words, hn::LowerHalf(half, ordered)), point), words,
                 values + i);
      hn::StoreU(hn::Sub(hn::PromoteTo(words, hn::UpperHalf(half, ordered)), point), words,
                 values + i + kPart / 2);
    }
    return part;
  }

  std::int32_t zero_point = 0;
  float scale = 0;

 private:
  RowCoding coding_;
  std::int64_t first_index_;
  const std::uint8_t* codes_;
  std::uint8_t flip_;
  std::int64_t depth_;
  const std::uint8_t* step_ = nullptr;
};

/// Writes the steps of one row, `spacing` apart. With `in_halves`, a sum is two 16-bit lanes.
template <typename T>
HWY_NOINLINE void gather_steps(const BlocksBlocking& b, const KernelCall& call, std::int64_t row,
                               bool in_halves, Step<T>* step, std::int64_t spacing) {
  const std::int64_t depth = b.panels.depth;
  const std::int64_t step_depth = b.step_depth;
  const std::int32_t middle = b.panels.format.middle_code();
  RowCodes codes(call, row, depth);
  std::uint8_t spare[kInputBlockSize];
  for (std::int64_t k = 0; k < depth; k += step_depth, step += spacing) {
    codes.seek(k, step_depth, spare);
    auto sums = hn::SumsOf8(codes.copy_part(0, step->values));
    if (step_depth > RowCodes::kPart)
      sums = hn::Add(sums, hn::SumsOf8(codes.copy_part(RowCodes::kPart, step->values)));
    const auto total = static_cast<std::int32_t>(hn::ReduceSum(hn::Full128<std::uint64_t>(), sums) -
                                                 step_depth * codes.zero_point);
    const std::int32_t start = -middle * total;
    step->start = in_halves ? static_cast<std::int32_t>((start / 2 & 0xFFFFU) * 0x10001U) : start;
    step->scale = codes.scale;
    step->total = static_cast<float>(total);
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
