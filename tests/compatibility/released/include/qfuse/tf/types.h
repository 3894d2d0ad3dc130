#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "qfuse/tensor.h"

/// TensorFlow's quantized ops, with its names for inputs and attributes. Errors use those names.
/// The views' own Quantization is ignored, and an output view's type stands for the attribute
/// that names it in TensorFlow (`out_type`, `Toutput`, `Tout` or `T`).
namespace qfuse::tf {

/// A small float32 input such as `min_input`: a number, or a borrowed vector or tensor.
class Floats {
 public:
  /// An input that was not given.
  Floats() = default;
  Floats(float scalar) : scalar_(scalar), tensor_{}, source_(Source::kScalar) {}
  Floats(std::span<const float> vector)
      : Floats(view(vector.data(), {static_cast<std::int64_t>(vector.size())})) {}
  Floats(const std::vector<float>& vector) : Floats(std::span(vector)) {}
  template <typename Void>
  Floats(const BasicTensorView<Void>& tensor) : tensor_(tensor), source_(Source::kTensor) {}

  [[nodiscard]] bool given() const noexcept { return source_ != Source::kNone; }
  /// Valid while this object is.
  [[nodiscard]] ConstTensorView tensor() const {
    return source_ == Source::kScalar ? view(&scalar_, {}) : tensor_;
  }

 private:
  enum class Source : std::uint8_t { kNone, kScalar, kTensor };
  float scalar_ = 0;
  ConstTensorView tensor_{};
  Source source_ = Source::kNone;
};

enum class Padding : std::uint8_t { kValid, kSame };

}  // namespace qfuse::tf
