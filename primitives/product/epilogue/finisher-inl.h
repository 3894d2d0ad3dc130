// The usual epilogue, for sums that are still in registers, for each Highway target.

#if defined(QFUSE_FINISHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_FINISHER_INL_H
#undef QFUSE_FINISHER_INL_H
#else
#define QFUSE_FINISHER_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "lib/tensor/types.h"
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

  static bool takes(const Epilogue& e) {
    return is_byte_code(e.output.type) && !e.parameters.reproducible &&
           e.parameters.mode != Mode::kGeneral;
  }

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
    if (!takes(e)) return;
    multiplier_ += column;
    offset_ += column;
    output_ += row * output_stride_ + column;
    if (residual_ != nullptr) residual_ += row * residual_stride_ + column;
  }

  /// Writes `kChunks` chunks of `kRows` rows. `sum_at(row, vector)` gives their sums.
  template <int kRows, int kChunks = 1, bool kMayHaveResidual = true, typename SumAt>
  HWY_INLINE void finish(std::int64_t row, std::int64_t column, const SumAt& sum_at) const {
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
        codes += row * residual_stride_ + column;
        change_each([&](int r, int v, Floats& value) QFUSE_INLINE {
          const auto loaded =
              hn::LoadU(hn::Rebind<T, SumTag>(), codes + r * residual_stride_ + v * kLanes);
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
    std::uint8_t* out = output_ + row * output_stride_ + column;
    if (!signed_output_) return store_codes<kRows, kChunks>(values, out, output_stride_);
    store_codes<kRows, kChunks>(values, reinterpret_cast<std::int8_t*>(out), output_stride_);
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

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
