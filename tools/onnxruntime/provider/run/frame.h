#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tools/onnxruntime/provider/run/unit.h"

namespace qfuse::ort {

/// The tensors of one run of a fused node. Each stays in the layout that it was written in, and is
/// transposed only when a reader, or ONNX Runtime, needs the other one.
class Frame {
 public:
  static constexpr int kNotAnOutput = -1;

  /// `values` are sorted, and `outputs` has the index of each among the fused node's outputs.
  Frame(const Call& call, OrtAllocator* allocator, std::span<const ValueId> values,
        std::span<const int> outputs);

  /// In ONNX's order.
  [[nodiscard]] const Shape& shape(ValueId value) const { return tensors_[slot_of(value)].shape; }
  /// The layout that it was written in.
  [[nodiscard]] Layout layout(ValueId value) const { return tensors_[slot_of(value)].layout; }

  /// The shapes of the views below are in the order of their memory. A tensor of a lower rank first
  /// gets leading axes up to `rank`, as when it is broadcast.
  ConstTensorView read(ValueId value, Layout layout = Layout::kOnnx, int rank = 0);
  TensorView write(ValueId value, DataType type, const Shape& shape, Layout layout = Layout::kOnnx);
  /// Lasts until the unit ends.
  TensorView temporary(DataType type, const Shape& shape);
  /// A tensor in `layout` that is no value of the graph, in ONNX's until the unit ends.
  ConstTensorView in_onnx_layout(const ConstTensorView& tensor, Layout layout);

  /// Takes a tensor in ONNX's layout that others own.
  void borrow(ValueId value, const ConstTensorView& tensor);
  /// Hands ONNX Runtime the unit's outputs, and frees what no later unit reads.
  void end_unit(std::span<const ValueId> written, std::span<const ValueId> dead);

 private:
  struct Free {
    void operator()(void* memory) const { allocator->Free(allocator, memory); }
    OrtAllocator* allocator;
  };
  using Block = std::unique_ptr<void, Free>;

  struct Tensor {
    DataType type = DataType::kFloat32;
    Shape shape{};
    Layout layout = Layout::kOnnx;
    /// By layout.
    std::array<const void*, 2> data{};
    std::array<Block, 2> blocks{};
  };

  [[nodiscard]] std::size_t slot_of(ValueId value) const;
  [[nodiscard]] Block allocate(DataType type, const Shape& shape) const;
  /// Room for a tensor in a layout, which for an output in ONNX's layout is the output itself.
  void* make_room(std::size_t slot, Layout layout);
  const void* data_in(std::size_t slot, Layout layout);

  const Call& call_;
  OrtAllocator* allocator_;
  std::span<const ValueId> values_;
  std::span<const int> outputs_;
  std::vector<Tensor> tensors_;
  std::vector<Block> temporaries_;
};

/// A shape in ONNX's order as it is in `layout`.
Shape in_layout(const Shape& shape, Layout layout);

/// Channels last with one or two spatial axes, as qfuse's `[N, H, W, C]`, and back.
Shape as_image(const Shape& shape);
Shape from_image(const Shape& image, int rank);

}  // namespace qfuse::ort
