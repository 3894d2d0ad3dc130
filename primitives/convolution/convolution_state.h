#pragma once

#include <cstdint>
#include <optional>

#include "lib/tensor/window_geometry.h"
#include "primitives/product/product.h"
#include "qfuse/convolution.h"

namespace qfuse::detail {

class ConvolutionState final : public Product {
 public:
  /// TensorFlow has no attribute for the groups: each input has as many as its channels make.
  enum class Groups : std::uint8_t { kFromOptions, kFromInput };

  ConvolutionState(const Context& context, const Names& names, const ConstTensorView& weights,
                   const ConvolutionOptions& options, Groups groups = Groups::kFromOptions,
                   Upsampling upsampling = {});
  ConvolutionState(const Context& context, const Names& names,
                   const std::shared_ptr<const SavedOp>& op);

  void save(std::vector<OpToSave>& ops) const override;

 private:
  Shape shape_problem(const Shape& input, Problem& problem) const override;

  Window window_;
  std::optional<std::int64_t> groups_;
  std::int64_t group_channels_;
  std::int64_t out_channels_;
  Upsampling upsampling_;
};

}  // namespace qfuse::detail
