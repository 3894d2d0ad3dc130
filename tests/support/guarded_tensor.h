#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "qfuse/tensor.h"
#include "tests/support/random.h"

namespace qfuse::test {

inline bool is_float(DataType type) { return type >= DataType::kFloat32; }

/// The value of a real type that is nearest to `value`, with ties to even.
double nearest(DataType type, double value);

/// A tensor between two pages that fault, so that a read or write past its end is a crash.
/// It starts out filled with kFill. Copies share the memory.
class GuardedTensor {
 public:
  static constexpr unsigned char kFill = 0xA5;
  /// Which guard page the data touches.
  enum class Edge : std::uint8_t { kEnd, kStart };

  GuardedTensor(DataType type, const Shape& shape, std::int64_t row_stride = 0,
                Edge edge = Edge::kEnd);

  [[nodiscard]] std::int64_t size() const { return view.shape.elements(); }
  /// By row-major index, skipping the gaps between rows. A double holds every element exactly.
  [[nodiscard]] double at(std::int64_t index) const;
  void set(std::int64_t index, double value) const;

  /// Uniform in `[low, high]`, with an eighth of the values at the two ends.
  void fill(Random& random, double low, double high) const;
  /// The same over the whole range of an integer type.
  void fill(Random& random) const;

  /// Whether every byte still is kFill.
  [[nodiscard]] bool untouched() const;
  /// Whether every byte between the rows still is kFill.
  [[nodiscard]] bool gaps_untouched() const;

  TensorView view;

 private:
  [[nodiscard]] std::int64_t offset(std::int64_t index) const;
  std::size_t bytes_ = 0;
  std::shared_ptr<void> mapping_;
};

}  // namespace qfuse::test
