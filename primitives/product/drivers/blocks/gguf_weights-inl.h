// Reads the packed weights of GGUF's types, for each Highway target.
//
// Each type's code is compiled from its row of kGgufTypes, so no loop asks which type it has.

#if defined(QFUSE_BLOCKS_GGUF_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_GGUF_WEIGHTS_INL_H
#undef QFUSE_BLOCKS_GGUF_WEIGHTS_INL_H
#else
#define QFUSE_BLOCKS_GGUF_WEIGHTS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "primitives/product/drivers/blocks/gguf_blocking.h"
#include "primitives/product/drivers/blocks/operands-inl.h"
#include "primitives/product/weights/code_lines.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Returns `work.template operator()<kType>()` for the position `type` in kGgufTypes.
template <std::size_t kType = 0, typename Work>
HWY_INLINE auto with_gguf_type(std::size_t type, const Work& work) {
  if constexpr (kType + 1 < kGgufTypes.size()) {
    if (type != kType) return with_gguf_type<kType + 1>(type, work);
  }
  return work.template operator()<kType>();
}

/// One step of a whole panel.
template <std::size_t kType>
class PackedStep {
 public:
  static constexpr GgufType kRow = kGgufTypes[kType];
  static constexpr BlockPanels kLayout{kRow.packed()};
  static constexpr std::size_t kSteps = kRow.size / kInputBlockSize;
  static constexpr std::int64_t kParts = StepForm(kRow, false).parts;

  /// `step` counts from the first of `records`.
  HWY_INLINE PackedStep(const std::byte* records, std::size_t step)
      : record_(records + step / kSteps * kChunk * kLayout.record_bytes()),
        factors_(record_ +
                 kChunk * (kLayout.header_bytes() + step % kSteps * kLayout.bytes_of_32())),
        lines_(factors_ + kChunk * kLayout.factors_of_32()) {}

  // Both are exact, since float32 has room for a float16 times an int8.
  [[nodiscard]] HWY_INLINE Floats scale(int part, int v) const {
    return times_factor(number(record_, v), part, v);
  }
  [[nodiscard]] HWY_INLINE Floats minimum(int v) const {
    return times_factor(number(record_ + kChunk * bytes_of(kRow.scale), v), 1, v);
  }

  /// Four values of each column as unsigned bytes, which count from the type's zero point.
  [[nodiscard]] HWY_INLINE Pairs quad(int index, int v) const {
    if constexpr (kRow.bits == 8) return load_line(lines_ + index * kLineBytes, v);
    const hn::RebindToUnsigned<PairTag> bits;
    Pairs codes = hn::Zero(kPairs);
    unrolled<kMostPieces>([&](int i) QFUSE_INLINE {
      const CodePiece piece = kCodePieces<kRow.bits>[index][i];
      if (piece.mask == 0) return;
      auto line = hn::BitCast(bits, load_line(lines_ + piece.line * kLineBytes, v));
      if (piece.shift > 0) line = hn::ShiftRightSame(line, piece.shift);
      const Pairs mask = hn::Set(kPairs, static_cast<std::int16_t>(piece.mask * 0x101));
      codes = hn::Or(codes, hn::And(hn::BitCast(kPairs, line), mask));
    });
    if constexpr (kRow.codebook != nullptr) {
      alignas(16) static constexpr std::array kValues = unsigned_values();
      codes = hn::BitCast(kPairs, hn::TableLookupBytes(load_in_each_block(kValues.data()),
                                                       hn::BitCast(kBytes, codes)));
    }
    return codes;
  }

  /// The CPU fetches the lines in between by itself.
  HWY_INLINE void fetch_ahead() const {
    unrolled<(kRow.bits + 1) / 2>(
        [&](int i) { __builtin_prefetch(lines_ + kStreamLead + 2 * i * kCacheLine); });
  }

 private:
  static constexpr std::array<std::uint8_t, 16> unsigned_values() {
    std::array<std::uint8_t, 16> values{};
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<std::uint8_t>((*kRow.codebook)[i] + kRow.zero_point);
    return values;
  }

  template <typename Byte>
  static HWY_INLINE Sums load_bytes(const std::byte* from, int v) {
    return hn::PromoteTo(kSums, hn::LoadU(hn::Rebind<Byte, SumTag>(),
                                          reinterpret_cast<const Byte*>(from) + v * kLanes));
  }

  static HWY_INLINE Floats number(const std::byte* from, int v) {
    if constexpr (kRow.scale == BlockNumber::kExponent) {
      // The two least are subnormal, so their bit is in the fraction.
      const Sums exponent = load_bytes<std::uint8_t>(from, v);
      const Sums one = hn::Set(kSums, 1);
      return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<23>(hn::Sub(exponent, one)),
                                          hn::ShiftLeft<21>(hn::Add(exponent, one))));
    } else {
      return load_numbers(kRow.scale, from, v);
    }
  }

  [[nodiscard]] HWY_INLINE Floats times_factor(Floats value, int index, int v) const {
    if constexpr (kRow.sub_blocks == 0) return value;
    return hn::Mul(value,
                   hn::ConvertTo(kFloats, load_bytes<std::int8_t>(factors_ + index * kChunk, v)));
  }

  const std::byte* record_;
  const std::byte* factors_;
  const std::byte* lines_;
};

/// One step of `kWidth` vectors of columns, as whole bytes and float32. It has a line for each
/// quad, one for the scales, and one for the minima or the scales of a second part.
template <int kWidth>
class WidenedStep {
 public:
  static constexpr std::int64_t kLine = std::int64_t{4} * kLanes * kWidth;
  static constexpr std::int64_t kSize = (kQuadsOf32 + 2) * kLine;

  explicit HWY_INLINE WidenedStep(const std::byte* lines) : lines_(lines) {}

  [[nodiscard]] HWY_INLINE Pairs quad(int index, int v) const {
    return load_line(lines_ + index * kLine, v);
  }
  [[nodiscard]] HWY_INLINE Floats scale(int part, int v) const {
    return hn::BitCast(kFloats, quad(kQuadsOf32 + part, v));
  }
  [[nodiscard]] HWY_INLINE Floats minimum(int v) const { return scale(1, v); }

 private:
  const std::byte* lines_;
};

/// Writes `steps` steps of a whole panel to the first columns of WidenedSteps whose lines have
/// `line_bytes`.
template <std::size_t kType>
HWY_NOINLINE void widen_steps(const std::byte* records, std::int64_t first, std::int64_t steps,
                              std::byte* to, std::int64_t line_bytes) {
  using Packed = PackedStep<kType>;
  for (std::int64_t step = first; step < first + steps; ++step) {
    const Packed packed(records, step);
    const auto put_line = [&](const auto& vector_at) QFUSE_INLINE {
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        hn::Store(hn::BitCast(kBytes, vector_at(v)), kBytes,
                  reinterpret_cast<std::uint8_t*>(to) + 4 * kLanes * v);
      });
    };
    unrolled<kQuadsOf32>([&](int i) QFUSE_INLINE {
      put_line([&](int v) QFUSE_INLINE { return packed.quad(i, v); });
      to += line_bytes;
    });
    put_line([&](int v) QFUSE_INLINE { return packed.scale(0, v); });
    to += line_bytes;
    if constexpr (Packed::kParts > 1)
      put_line([&](int v) QFUSE_INLINE { return packed.scale(1, v); });
    if constexpr (Packed::kRow.has_minimum)
      put_line([&](int v) QFUSE_INLINE { return packed.minimum(v); });
    to += line_bytes;
  }
}

/// Reads any type, for the loops that know none.
class PanelWidener {
 public:
  HWY_INLINE PanelWidener(const BlockPanels& panels, const std::byte* packed)
      : type(*gguf_type_of(panels.format)),
        panels_(panels),
        packed_(packed),
        widen_(with_gguf_type(&type - kGgufTypes.data(), []<std::size_t kType>() QFUSE_INLINE {
          return &widen_steps<kType>;
        })) {}

  /// As widen_steps(), for the panel whose first column is `column`. A narrow one ends in zeros.
  template <int kWidth>
  HWY_NOINLINE void widen(std::int64_t column, std::int64_t first, std::int64_t steps,
                          std::byte* to) const {
    using Widened = WidenedStep<kWidth>;
    if (panels_.width(column) == kChunk)
      return widen_(packed_ + panels_.record_at(column, 0), first, steps, to, Widened::kLine);
    const std::int64_t block_steps = panels_.format.size() / kInputBlockSize;
    alignas(kCacheLine) std::byte record[kChunk * kLargestRecord];
    for (const std::int64_t end = first + steps; first < end;) {
      const std::int64_t count = std::min(block_steps - first % block_steps, end - first);
      pad_record(panels_, packed_, column, first / block_steps, record);
      widen_(record, first % block_steps, count, to, Widened::kLine);
      first += count;
      to += count * Widened::kSize;
    }
  }

  const GgufType& type;

 private:
  static constexpr std::int64_t kLargestRecord = [] {
    std::int64_t bytes = 0;
    for (const GgufType& each : kGgufTypes)
      bytes = std::max(bytes, BlockPanels{each.packed()}.record_bytes());
    return bytes;
  }();

  const BlockPanels& panels_;
  const std::byte* packed_;
  decltype(&widen_steps<0>) widen_;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
