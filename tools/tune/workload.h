#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "tools/tune/layer.h"

namespace qfuse::tune {

/// Made-up tensors for a layer, with weights for which its key's facts hold.
class Workload {
 public:
  explicit Workload(const Layer& layer);

  struct Call {
    std::string_view kernel;
    std::function<void()> run;
  };

  /// Builds the kernel. Throws the library's Error if the context refuses. Calls share the output.
  [[nodiscard]] Call prepare(const Context& context);

  /// Fills the output with a pattern, calls `run`, and returns what it holds then.
  [[nodiscard]] std::vector<std::byte> result_of(const std::function<void()>& run);

  /// Whether two results differ by no more than the rounding of float32 allows.
  [[nodiscard]] bool agree(std::span<const std::byte> a, std::span<const std::byte> b) const;

 private:
  void make_blocks(BlockWeights& blocks, std::minstd_rand& random);
  [[nodiscard]] MatMul make_matmul(const Context& context, const ConstTensorView& weights) const;
  [[nodiscard]] Plan plan_matmul(const MatMul& op, const PlanOptions& options) const;

  Layer layer_;
  std::vector<std::byte> input_;
  std::vector<std::int8_t> weights_;
  std::vector<std::byte> block_scales_;
  std::vector<std::byte> block_zero_points_;
  std::vector<float> scales_;
  std::vector<std::int32_t> bias_;
  std::vector<std::byte> residual_;
  std::vector<float> output_scales_;
  std::vector<std::byte> output_;
};

}  // namespace qfuse::tune
