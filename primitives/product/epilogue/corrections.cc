#include "primitives/product/epilogue/corrections.h"

#include "lib/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/epilogue/corrections.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// The results fit int32, so the steps to them may wrap around.

/// `sums[i] -= terms[i] * factor`
HWY_INLINE void subtract_multiple(std::int32_t* sums, const std::int32_t* terms, std::int64_t count,
                                  std::int64_t factor) {
  const auto subtract = [&](auto d, std::int64_t i) QFUSE_INLINE {
    auto* at = reinterpret_cast<std::uint32_t*>(sums) + i;
    const auto product = hn::Mul(hn::LoadU(d, reinterpret_cast<const std::uint32_t*>(terms) + i),
                                 hn::Set(d, static_cast<std::uint32_t>(factor)));
    hn::StoreU(hn::Sub(hn::LoadU(d, at), product), d, at);
  };
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) subtract(hn::RebindToUnsigned<SumTag>(), i);
  for (; i < count; ++i) subtract(hn::CappedTag<std::uint32_t, 1>(), i);
}

void correct_rows(const Corrections& corrections, const RawSums& raw) {
  const Corrections c = corrections;
  const RawSums block = raw;
  const RowCoding coding = c.rows != nullptr ? *c.rows : RowCoding();
  for (std::int64_t row = 0; row < block.rows; ++row) {
    std::int32_t* sums = block.sums + row * block.stride;
    const std::int64_t zero_point = coding.zero_point_at(coding.index_of(block.row + row));
    if (c.rows != nullptr)
      subtract_multiple(sums, c.column_sums + block.column, block.columns, zero_point);
    if (c.weight_zero_points == nullptr) continue;
    subtract_multiple(sums, c.weight_zero_points + block.column, block.columns,
                      block.input_totals[row] - c.depth * zero_point);
  }
}

std::int64_t add_up(const std::uint8_t* codes, std::int64_t count, std::uint8_t flip) {
  const hn::Repartition<std::uint64_t, ByteTag> wide;
  constexpr std::int64_t kStep = 4 * kLanes;
  auto totals = hn::Zero(wide);
  std::int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    totals =
        hn::Add(totals, hn::SumsOf8(hn::Xor(hn::LoadU(kBytes, codes + i), hn::Set(kBytes, flip))));
  }
  auto total = static_cast<std::int64_t>(hn::GetLane(hn::SumOfLanes(wide, totals)));
  for (; i < count; ++i) total += codes[i] ^ flip;
  return total;
}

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

HWY_EXPORT(correct_rows);
HWY_EXPORT(add_up);
HWY_EXPORT(subtract_terms);

void correct(const Corrections& corrections, const RawSums& block) {
  HWY_DYNAMIC_DISPATCH(correct_rows)(corrections, block);
}

std::int64_t add_up_codes(const std::uint8_t* codes, std::int64_t count, std::uint8_t flip) {
  return HWY_DYNAMIC_DISPATCH(add_up)(codes, count, flip);
}

void subtract_zero_points(std::int32_t* sums, std::int64_t rows, std::int64_t columns,
                          std::int32_t zero_point, const std::int32_t* column_sums,
                          const std::int32_t* row_terms) {
  HWY_DYNAMIC_DISPATCH(subtract_terms)(sums, rows, columns, zero_point, column_sums, row_terms);
}

}  // namespace qfuse::detail
#endif
