#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/context.h"

namespace qfuse::detail {

/// The kernel that `qfuse tune` chose for one shape of a layer.
struct Measurement {
  std::string kernel;
  double size = 1;
  double threads = 1;
};

using Measurements = std::vector<Measurement>;

/// The measurement of the nearest thread count, and among those of the nearest size.
const Measurement& nearest(const Measurements& measurements, double size, double threads);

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

  /// All that was measured of the layer that a cache key belongs to, or null.
  [[nodiscard]] const Measurements* find(std::string_view key) const;

 private:
  Tuning(TuningState state, std::string report) : state_(state), report_(std::move(report)) {}

  TuningState state_;
  std::string report_;
  std::map<std::string, Measurements, std::less<>> layers_;
};

}  // namespace qfuse::detail
