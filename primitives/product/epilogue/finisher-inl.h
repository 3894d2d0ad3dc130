// The usual epilogue, for sums that are still in registers, for each Highway target.

#if defined(QFUSE_FINISHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_FINISHER_INL_H
#undef QFUSE_FINISHER_INL_H
#else
#define QFUSE_FINISHER_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/epilogue/store_codes-inl.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Requantizes whole chunks to 8 bits, with a clip and an 8-bit residual if there are any. A kernel
/// keeps it in a local variable, where stores of bytes cannot alias it. finish() does all the rest.
class ByteFinisher {
 public:
  using Mode = EpilogueParameters::Mode;

  ByteFinisher() = default;

  /// Its row 0 and column 0 are at `row` and `column` of the output.
  HWY_INLINE ByteFinisher(const Epilogue& e, std::int64_t row, std::int64_t column)
      : multiplier_(e.parameters.affine.multiplier),
        offset_(e.parameters.affine.offset),
        output_(static_cast<std::uint8_t*>(e.output.data)),
        residual_(static_cast<const std::uint8_t*>(e.residual.data)),
        output_stride_(e.output.stride),
        residual_stride_(e.residual.stride),
        residual_scale_(e.parameters.residual_scale),
        low_(e.parameters.activation.low),
        high_(e.parameters.activation.high),
        clips_(e.parameters.mode != Mode::kScale),
        signed_output_(e.output.type == DataType::kInt8),
        signed_residual_(e.residual.type == DataType::kInt8) {
    if (!e.is_plain_requantization()) return;
    multiplier_ += column;
    offset_ += column;
    output_ += row * output_stride_ + column;
    if (residual_ != nullptr) residual_ += row * residual_stride_ + column;
  }

  /// Writes `kChunks` chunks of `kRows` rows. `sum_at(row, vector)` gives their sums. With AVX-512,
  /// fewer `columns` than that may be written, of one or two chunks.
  template <int kRows, int kChunks = 1, bool kMayHaveResidual = true, typename SumAt>
  HWY_INLINE void finish(std::int64_t row, std::int64_t column, const SumAt& sum_at,
                         std::int64_t columns = kChunks * kChunk) const {
    constexpr int kWidth = kChunks * kVectors;
    Floats values[kRows * kWidth];
    const auto change_each = [&](const auto& change) QFUSE_INLINE {
      unrolled<kRows * kWidth>([&](int i)
                                   QFUSE_INLINE { change(i / kWidth, i % kWidth, values[i]); });
    };
    change_each([&](int r, int v, Floats& value) QFUSE_INLINE {
      value = hn::MulAdd(hn::ConvertTo(kFloats, sum_at(r, v)),
                         hn::LoadU(kFloats, multiplier_ + column + v * kLanes),
                         hn::LoadU(kFloats, offset_ + column + v * kLanes));
    });
    if (clips_) {
      const auto add_residual = [&]<typename T>(const T* codes) QFUSE_INLINE {
        codes = opaque(codes + row * residual_stride_ + column);
        change_each([&](int r, int v, Floats& value) QFUSE_INLINE {
          const hn::Rebind<T, SumTag> d;
          const T* at = codes + r * residual_stride_ + v * kLanes;
          const auto loaded = kIsWide && !is_constantly(columns, kChunks * kChunk)
                                  ? hn::MaskedLoad(hn::FirstN(d, columns - v * kLanes), d, at)
                                  : hn::LoadU(d, at);
          value = hn::MulAdd(hn::ConvertTo(kFloats, hn::PromoteTo(kSums, loaded)),
                             splat(residual_scale_), value);
        });
      };
      if constexpr (kMayHaveResidual) {
        if (residual_ != nullptr && signed_residual_) {
          add_residual(reinterpret_cast<const std::int8_t*>(residual_));
        } else if (residual_ != nullptr) {
          add_residual(residual_);
        }
      }
      change_each([&](int /*row*/, int /*vector*/, Floats& value)
                      QFUSE_INLINE { value = hn::Clamp(value, splat(low_), splat(high_)); });
    }
    std::uint8_t* out = opaque(output_ + row * output_stride_ + column);
    if (!signed_output_) return store_codes<kRows, kChunks>(values, out, output_stride_, columns);
    store_codes<kRows, kChunks>(values, reinterpret_cast<std::int8_t*>(out), output_stride_,
                                columns);
  }

 private:
  const float* multiplier_ = nullptr;
  const float* offset_ = nullptr;
  std::uint8_t* output_ = nullptr;
  const std::uint8_t* residual_ = nullptr;
  std::int64_t output_stride_ = 0;
  std::int64_t residual_stride_ = 0;
  float residual_scale_ = 0;
  float low_ = 0;
  float high_ = 0;
  bool clips_ = false;
  bool signed_output_ = false;
  bool signed_residual_ = false;
};

/// The same for whole vectors of an Epilogue::is_plain_scaling(), with the bits that finish()
/// gives.
class FloatFinisher {
 public:
  /// Its row 0 and column 0 are at `row` and `column` of the output.
  HWY_INLINE FloatFinisher(const Epilogue& e, std::int64_t row, std::int64_t column)
      : e_(e), first_row_(row), first_column_(column) {}

  template <int kRows, int kWidth>
  HWY_INLINE void finish(std::int64_t row, std::int64_t column,
                         const Tile<kRows, kWidth>& tile) const {
    row += first_row_;
    column += first_column_;
    const AffineStep affine = e_.parameters.affine;
    const RowCoding* const coding = e_.row_scales;
    const Rows<const void> residual = e_.residual;
    const Rows<void> output = e_.output;
    float* out = static_cast<float*>(output.data) + row * output.stride + column;
    unrolled<kRows>([&](int r) QFUSE_INLINE {
      const Floats scale =
          splat(coding != nullptr ? coding->scale_at(coding->index_of(row + r)) : 1);
      Floats values[kWidth];
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        const std::int64_t at = column + v * kLanes;
        values[v] = hn::MulAdd(hn::ConvertTo(kFloats, tile.at(r, v)),
                               hn::Mul(hn::LoadU(kFloats, affine.multiplier + at), scale),
                               hn::LoadU(kFloats, affine.offset + at));
      });
      if (residual.data != nullptr) {
        const float* added =
            static_cast<const float*>(residual.data) + (row + r) * residual.stride + column;
        unrolled<kWidth>([&](int v) QFUSE_INLINE {
          values[v] = hn::Add(hn::LoadU(kFloats, added + v * kLanes), values[v]);
        });
      }
      unrolled<kWidth>([&](int v)
                           QFUSE_INLINE { hn::StoreU(values[v], kFloats, out + v * kLanes); });
      out = opaque(out + output.stride);
    });
  }

 private:
  const Epilogue& e_;
  std::int64_t first_row_;
  std::int64_t first_column_;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
