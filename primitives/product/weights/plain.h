#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/cache/packed_weights.h"
#include "lib/support/buffer.h"
#include "lib/tensor/checks.h"
#include "primitives/product/epilogue/scaling.h"
#include "primitives/product/weights/block_panels.h"
#include "primitives/product/weights/facts.h"

namespace qfuse::detail {

/// Checks a bias, and has `terms` borrow it.
void check_bias(std::string_view name, const std::optional<ConstTensorView>& bias,
                std::int64_t channels, ChannelTerms& terms);

/// A hash of a checked tensor's shape, type, values and zero points.
std::uint64_t hash_of_tensor(const TensorArgument& tensor, std::uint64_t seed);

/// Checked constant weights. Unless a weight file has them, they are copied into the one plain
/// order
/// `[taps, channels, columns]`, or into BlockPanels.
struct PlainWeights {
  /// Checks all but the shape's meaning. The caller sets `source` and `fill`.
  PlainWeights(const TensorArgument& weights, int channel_axis, std::int64_t window_taps,
               const std::optional<ConstTensorView>& bias);
  explicit PlainWeights(const BlockPanels& layout);

  [[nodiscard]] std::size_t plain_bytes() const;
  /// Finds the weights in a file, or else fills in `data`, and studies them.
  WeightStudy obtain(const ContextState& context);

  /// Once `data` is filled in: turns it into int8 values, and takes the zero points off if it can.
  void normalize();
  /// Normalizes a matrix, and puts it in blocks.
  void cut_into_blocks();

  /// A hash of all that the plain weights follow from.
  std::uint64_t source = 0;
  /// Sets `data`. It borrows from the host.
  std::function<void(PlainWeights&)> fill;
  /// For an op that is made from a weight file alone.
  std::shared_ptr<const SavedOp> made_from;
  /// In place of `data`.
  SavedWeights saved;

  std::string_view name;
  /// They borrow from the host, or from the three vectors below.
  ChannelTerms terms;
  std::vector<float> own_scales;
  std::vector<float> own_bias;
  std::vector<std::int32_t> own_code_bias;
  /// For each column, as those of int8 values. Empty if all are 0.
  std::vector<std::int32_t> zero_points;
  std::int64_t taps = 1;
  std::int64_t channels = 0;
  std::int64_t columns;
  /// What turns the bytes of `data` into int8 values.
  std::uint8_t flip = 0;
  BlockFormat blocks;
  bool gated = false;
  Buffer data;

 private:
  /// Normalizes the weights, and refuses sums that could overflow.
  WeightStudy normalize_and_study();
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
  std::vector<std::int32_t> zero_points_;
  ChannelTerms terms_;
};

}  // namespace qfuse::detail
