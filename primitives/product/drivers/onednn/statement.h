#pragma once

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "lib/onednn/bridge.h"
#include "primitives/product/drivers/onednn/fusion.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

enum class DnnlOp : std::uint8_t { kConvolution, kMatMul };

/// What is done beyond the direct form of a problem. Each is the remedy for a trap of oneDNN's.
struct Precautions {
  /// Move int8 input up to uint8.
  bool shifts_input = false;
  /// See ChannelPlan::split_weights.
  bool splits_weights = false;
  /// Write the padding around the input, and tell oneDNN of none.
  bool writes_border = false;
  /// Pad an odd number of channels with a zero weight.
  bool even_channels = false;
  /// Pass the input in digits so short that float32 holds their sums.
  bool digits = false;
};

/// How channels are rearranged so that a oneDNN kernel is exact, or is willing to take them.
struct ChannelPlan {
  /// Each input channel comes twice, with half of its weight each time. The two products that
  /// such a CPU adds in 16 bits then make up a single one, which cannot overflow.
  bool split_weights = false;
  /// How often each input channel comes: for the split, or for a depth multiplier.
  std::int64_t repeats = 1;
  /// The sizes that oneDNN sees. Those of a group may be padded with zero weights.
  std::int64_t groups = 1;
  std::int64_t group_channels = 0;
  std::int64_t group_out_channels = 0;

  friend bool operator==(const ChannelPlan&, const ChannelPlan&) = default;
};

/// The codes that oneDNN is given for the caller's.
struct InputForm {
  /// int8 codes are moved up by 128.
  bool shifted = false;
  bool has_border = false;
  int digit_bits = 8;
};

/// A problem as it is put to oneDNN.
struct Statement {
  Statement(const Problem& of_problem, DnnlOp of_op, const Precautions& precautions);

  /// The size of the input as oneDNN sees it.
  [[nodiscard]] std::int64_t height() const;
  [[nodiscard]] std::int64_t width() const;
  /// Whether oneDNN can never read the caller's input where it lies.
  [[nodiscard]] bool rewrites_input() const;
  /// The sums of one output pixel, with those of the padding in groups.
  [[nodiscard]] std::int64_t sum_stride() const {
    return channels.groups * channels.group_out_channels;
  }
  /// Whether oneDNN takes transposed weights in the order that they come in.
  [[nodiscard]] bool stays_transposed() const {
    return op == DnnlOp::kMatMul && problem.transposed_weights && !channels.split_weights;
  }
  [[nodiscard]] dnnl::memory::desc any_weights() const;

  /// The kernel that oneDNN picks for weights in this layout, if it has one.
  [[nodiscard]] std::optional<DnnlChoice> ask(const Executor& executor, int threads,
                                              const dnnl::memory::desc& weights) const;

  Problem problem;
  DnnlOp op;
  ChannelPlan channels;
  InputForm form;
  /// Without one, oneDNN gives the sums of the raw uint8 codes, and our own epilogue follows.
  std::optional<Fusion> fusion;
  dnnl::memory::desc input;
  dnnl::memory::desc plain_weights;
  dnnl::memory::desc output;
};

/// Whether two channels of one tap could overflow 16 bits, against the host's will.
inline bool channels_can_saturate(const Problem& p) {
  return !p.may_add_pairs() && p.group_channels() > 1;
}

inline bool has_padding(const Problem& p) {
  return p.y.before + p.y.after + p.x.before + p.x.after > 0;
}

}  // namespace qfuse::detail
