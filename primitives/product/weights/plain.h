#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/support/buffer.h"
#include "lib/tensor/checks.h"
#include "primitives/product/epilogue/scaling.h"
#include "primitives/product/weights/facts.h"

namespace qfuse::detail {

/// Checks the parts of an op that have one value per output channel, and borrows them.
ChannelTerms check_channel_terms(const TensorArgument& weights, int channel_axis,
                                 const std::optional<ConstTensorView>& bias);

/// Checked constant weights, copied into the one plain order `[taps, channels, columns]`.
struct PlainWeights {
  /// Checks all but the shape's meaning, and makes room. The caller fills in `data`.
  PlainWeights(const TensorArgument& weights, int channel_axis, std::int64_t window_taps,
               const std::optional<ConstTensorView>& bias);

  /// Once `data` is filled in: turns it into int8 values, and refuses sums that could overflow.
  WeightStudy normalize_and_study();

  std::string_view name;
  ChannelTerms terms;
  std::int64_t taps;
  std::int64_t channels = 0;
  std::int64_t columns;
  /// What turns the bytes of `data` into int8 values.
  std::uint8_t flip;
  Buffer data;
};

/// An op's own copy of its terms.
class OwnedTerms {
 public:
  OwnedTerms(const ChannelTerms& borrowed, WeightStudy study);
  OwnedTerms(const OwnedTerms&) = delete;
  OwnedTerms& operator=(const OwnedTerms&) = delete;

  [[nodiscard]] const ChannelTerms& get() const { return terms_; }

 private:
  std::vector<float> scales_;
  std::vector<float> real_bias_;
  std::vector<std::int32_t> code_bias_;
  std::vector<std::int32_t> column_sums_;
  ChannelTerms terms_;
};

}  // namespace qfuse::detail
