#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "qfuse/tensor.h"

namespace qfuse::bench {

/// A view that owns its memory, which is aligned to a cache line. Copies share the memory.
class Tensor : public TensorView {
 public:
  Tensor() = default;
  /// Filled with zeros.
  Tensor(DataType element_type, Shape dims, const Quantization& codes = {});

  /// Uniform from `low` to `high`, both included, and the same for the same seed everywhere.
  [[nodiscard]] static Tensor random(DataType element_type, Shape dims, double low, double high,
                                     std::uint64_t seed, const Quantization& codes = {});

  [[nodiscard]] Tensor clone() const;
  [[nodiscard]] std::size_t bytes() const { return shape.elements() * size_of(type); }

  template <typename T>
  [[nodiscard]] std::span<T> values() const {
    return {static_cast<T*>(data), static_cast<std::size_t>(shape.elements())};
  }

  /// Writes NumPy's .npy format.
  void save(const std::string& path) const;

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace qfuse::bench
