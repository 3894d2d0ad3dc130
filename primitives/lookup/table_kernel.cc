#include "primitives/lookup/table_kernel.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/lookup/table_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
#include "primitives/elementwise/widen-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

using Bytes = hn::ScalableTag<std::uint8_t>;

// A shuffle looks up 16 entries, and gives 0 for a negative index. Each half of the table is eight
// such lines. With 16 taken off the index for each, a byte picks from its own line and all before
// it, so the lines are stored as differences that cancel.
class ShuffledTable {
 public:
  explicit ShuffledTable(const ByteTable& table) {
    for (std::size_t i = 0; i < table.size(); ++i) {
      differences_[i] = i % 128 < 16 ? table[i] : table[i] ^ table[i - 16];
    }
  }

  HWY_INLINE hn::Vec<Bytes> operator()(hn::Vec<Bytes> bytes) const {
    const hn::RebindToSigned<Bytes> d;
    auto index = hn::BitCast(d, hn::And(bytes, hn::Set(Bytes(), 0x7F)));
    auto lower = hn::Zero(d);
    auto upper = lower;
    HWY_UNROLL(8)
    for (std::size_t line = 0; line < 128; line += 16) {
      const auto* entries = reinterpret_cast<const std::int8_t*>(differences_.data()) + line;
      lower = hn::Xor(lower, hn::TableLookupBytesOr0(hn::LoadDup128(d, entries), index));
      upper = hn::Xor(upper, hn::TableLookupBytesOr0(hn::LoadDup128(d, entries + 128), index));
      index = hn::Sub(index, hn::Set(d, 16));
    }
    return hn::BitCast(Bytes(),
                       hn::IfThenElse(hn::Lt(hn::BitCast(d, bytes), hn::Zero(d)), upper, lower));
  }

 private:
  alignas(16) ByteTable differences_;
};

void look_up_row(const ByteTable& table, const std::uint8_t* input, std::uint8_t* output,
                 std::int64_t count) {
  map_bytes(ShuffledTable(table), count, output, input);
}

#else

// With 16 bytes in a vector, the shuffles take as long as plain loads.
void look_up_row(const ByteTable& table, const std::uint8_t* input, std::uint8_t* output,
                 std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) output[i] = table[input[i]];
}

#endif

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(look_up_row);

void look_up_bytes(const ByteTable& table, const std::uint8_t* input, std::uint8_t* output,
                   std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_row)(table, input, output, count);
}

}  // namespace qfuse::detail
#endif
