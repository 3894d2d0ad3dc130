#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "qfuse/context.h"

namespace qfuse::detail {

/// What a tuning file tells calls apart by.
struct TunedCall {
  /// A hash. Two layers that share it can only lose speed.
  std::size_t layer = 0;
  std::int64_t size = 1;
  int threads = 1;
};

/// Nothing for a key that is garbled, or of an op that is not tuned. The ops define this.
std::optional<TunedCall> tuned_call_of(std::string_view key);

/// A tuning file, whose format is in docs/reference/formats.md. It never changes once read.
class Tuning {
 public:
  /// An empty path means QFUSE_TUNING. A file that cannot be used gives a tuning without entries.
  static Tuning read(const std::string& path);
  /// `header` is what the text must start with.
  static Tuning parse(std::string_view text, std::string_view header);

  [[nodiscard]] TuningState state() const { return state_; }
  [[nodiscard]] const std::string& report() const { return report_; }
  [[nodiscard]] bool empty() const { return layers_.empty(); }

  /// The kernel that was chosen for the layer at the nearest thread count, and among those at the
  /// nearest size. Empty if the layer was not measured.
  [[nodiscard]] std::string_view kernel_for(const TunedCall& call) const;

 private:
  Tuning(TuningState state, std::string report) : state_(state), report_(std::move(report)) {}

  TuningState state_;
  std::string report_;
  std::map<std::size_t, std::vector<std::pair<TunedCall, std::string>>> layers_;
};

}  // namespace qfuse::detail
