#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "qfuse/context.h"
#include "tools/bench/cases.h"
#include "tools/bench/tensor.h"

namespace qfuse::bench {

/// One way to compute a case, ready to be timed.
struct Contender {
  void with_threads(const std::function<void()>& timing) const {
    context ? context->hold_threads(timing) : timing();
  }

  std::function<void()> run{};
  /// Of qfuse's own contenders. Its threads are held while `run` is timed, as the peers' spin.
  std::optional<Context> context{};
  /// If set, what another thread does over and over while `run` is timed.
  std::function<void()> rival{};
  /// Holds the result after the first run. Empty if the contender computes nothing to check.
  Tensor output{};
  std::string implementation{};
  /// The work of one run.
  double multiply_adds = 0;
  double bytes = 0;
  /// The time that it took to make the op from its weights, which belongs to the first call.
  double setup_seconds = 0;
  /// Packed weight bytes per int8 weight, where the variant measures that.
  double packed_ratio = 0;
};

/// All that another engine needs to compute a case on the same data.
struct CaseData {
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, double> numbers{};

  /// Adds the tensor's scale and zero point to the numbers.
  void add_quantization(const std::string& name, const Tensor& tensor);
  /// Adds a case's strides and padding to them.
  void add_window(const Case& c);
};

enum class Weights : std::uint8_t {
  kUniform,   ///< Over -127 to 127.
  kSevenBit,  ///< Uniform over -63 to 63.
  kBell,      ///< Like trained ones.
};
/// The endings of the variants whose weights are not kUniform.
inline constexpr const char* kSevenBitSuffix = "_7bit";
inline constexpr const char* kBellSuffix = "_bell";

/// The variants that exist for a case.
[[nodiscard]] std::vector<std::string> variants_of(const Case& c);

[[nodiscard]] Route route_of(const std::string& variant);

[[nodiscard]] Contender make_contender(const Case& c, const std::string& variant, int threads);

[[nodiscard]] CaseData data_of(const Case& c, Weights weights);

/// Seconds on a steady clock.
[[nodiscard]] double now();

/// Runs a contender's rival, if it has one, for as long as this lives.
class RivalThread {
 public:
  explicit RivalThread(const Contender& contender);
  ~RivalThread();
  RivalThread(const RivalThread&) = delete;
  RivalThread& operator=(const RivalThread&) = delete;

 private:
  alignas(64) std::atomic<bool> running_ = false;
  alignas(64) std::thread thread_;
};

}  // namespace qfuse::bench
