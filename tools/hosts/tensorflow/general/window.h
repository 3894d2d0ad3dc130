#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "qfuse/tf/types.h"
#include "tools/hosts/tensorflow/general/numbers.h"

namespace qfuse::tensorflow::general {

/// A window that slides along one axis.
class Window {
 public:
  struct Settings {
    /// What to blame if the window does not fit.
    std::string_view name;
    std::int64_t size = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    /// Before and after. It replaces the call's `padding`.
    std::optional<std::pair<std::int64_t, std::int64_t>> padding{};
  };

  Window(Call& call, std::int64_t length, const Settings& given)
      : length_(length), stride_(given.stride), dilation_(given.dilation) {
    check_int32(given.name, given.size, 0);
    check_int32("strides", stride_, 1);
    check_int32("dilations", dilation_, 1);
    const std::int64_t span = (given.size - 1) * dilation_ + 1;
    if (!given.padding &&
        call.choice<tf::Padding>("padding", {"VALID", "SAME"}) == tf::Padding::kSame) {
      outputs_ = length / stride_ + (length % stride_ != 0 ? 1 : 0);
      before_ = std::max<std::int64_t>(0, (outputs_ - 1) * stride_ - length + span) / 2;
      return;
    }
    const auto [before, after] = given.padding.value_or(std::pair(0, 0));
    check_int32("padding_list", before, 0);
    check_int32("padding_list", after, 0);
    before_ = before;
    // As in TensorFlow, a window that is a little too large leaves an empty output.
    std::int64_t reach = 0;
    const bool overflows = __builtin_add_overflow(length, before + after - span + stride_, &reach);
    outputs_ = reach / stride_;
    if (overflows || outputs_ < 0) {
      refuse(given.name, "spans {} elements, expected at most {} and the padding", span, length);
    }
  }

  [[nodiscard]] std::int64_t outputs() const { return outputs_; }
  /// The index along the input that a tap reads, which is outside it for padding.
  [[nodiscard]] std::int64_t position(std::int64_t output, std::int64_t tap) const {
    return output * stride_ + tap * dilation_ - before_;
  }
  [[nodiscard]] bool is_inside(std::int64_t index) const { return index >= 0 && index < length_; }

 private:
  // TensorFlow reads these attributes as int32, and their products then fit in int64.
  static void check_int32(std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least || value > INT32_MAX) {
      refuse(name, "has the size {}, expected {} to {}", value, least, INT32_MAX);
    }
  }

  std::int64_t length_;
  std::int64_t stride_;
  std::int64_t dilation_;
  std::int64_t before_ = 0;
  std::int64_t outputs_ = 0;
};

}  // namespace qfuse::tensorflow::general
