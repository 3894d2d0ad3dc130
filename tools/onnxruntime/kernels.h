#pragma once

#include <cstddef>
#include <memory>

#include "qfuse/tensor.h"
#include "tools/onnxruntime/host.h"

namespace qfuse::ort {

// The inputs of every operator. docs/onnxruntime.md lists their types and the attributes.
inline constexpr std::size_t kInput = 0;
inline constexpr std::size_t kInputScale = 1;
inline constexpr std::size_t kInputZeroPoint = 2;
inline constexpr std::size_t kWeights = 3;
inline constexpr std::size_t kWeightScales = 4;
inline constexpr std::size_t kBias = 5;
inline constexpr std::size_t kInputCount = 6;

/// What a session keeps for one node. Concurrent runs of the session share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Call& call) const = 0;
};

std::unique_ptr<Kernel> make_convolution(const CustomNode& node, DataType output_type);
std::unique_ptr<Kernel> make_matmul(const CustomNode& node, DataType output_type);

}  // namespace qfuse::ort
