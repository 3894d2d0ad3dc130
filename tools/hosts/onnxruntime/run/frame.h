#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <vector>

#include "tools/hosts/onnxruntime/run/unit.h"

namespace qfuse::ort {

/// The tensors of one run of a fused node. Each stays in the layout that it was written in, and is
/// transposed only when a reader, or ONNX Runtime, needs the other one.
class Frame {
 public:
  static constexpr int kNotAnOutput = -1;

  /// How a value crosses the border of the fused node, if it does.
  struct Border {
    /// Its index among the outputs.
    int output = kNotAnOutput;
    Layout layout = Layout::kOnnx;
  };

  /// `values` are sorted, and each has its entry in `borders`.
  Frame(const Call& call, const OrtMemoryInfo* memory, std::span<const ValueId> values,
        std::span<const Border> borders);

  /// In ONNX's order.
  [[nodiscard]] const Shape& shape(ValueId value) const { return tensors_[slot_of(value)].shape; }
  /// The layout that it was written in.
  [[nodiscard]] Layout layout(ValueId value) const { return tensors_[slot_of(value)].layout; }
  /// Whether it leaves the fused node.
  [[nodiscard]] bool is_output(ValueId value) const {
    return borders_[slot_of(value)].output != kNotAnOutput;
  }

  /// The shapes of the views below are in the order of their memory. A tensor of a lower rank first
  /// gets leading axes up to `rank`, as when it is broadcast.
  ConstTensorView read(ValueId value, Layout layout = Layout::kOnnx, int rank = 0);
  TensorView write(ValueId value, DataType type, const Shape& shape, Layout layout = Layout::kOnnx);
  /// Lasts until the unit ends.
  TensorView temporary(DataType type, const Shape& shape);
  /// Gives `value` the bytes that `source` has in `from`, as a tensor in `layout` whose shape in
  /// ONNX's order is `shape`. They are copied only if they leave the fused node.
  void rename(ValueId source, Layout from, ValueId value, const Shape& shape, Layout layout);
  /// A tensor in ONNX's layout that is no value of the graph, in `layout` until the unit ends.
  ConstTensorView to_layout(const ConstTensorView& tensor, Layout layout);
  /// A tensor in `layout` that is no value of the graph, in ONNX's until the unit ends.
  ConstTensorView in_onnx_layout(const ConstTensorView& tensor, Layout layout);

  /// Takes a tensor that others own, with its shape in ONNX's order.
  void borrow(ValueId value, const ConstTensorView& tensor);
  /// Hands ONNX Runtime the unit's outputs, and frees what no later unit reads.
  void end_unit(std::span<const ValueId> written, std::span<const ValueId> dead);

 private:
  struct Free {
    void operator()(void* memory) const {
      if (allocator != nullptr) allocator->Free(allocator, memory);
    }
    OrtAllocator* allocator;
  };
  using Block = std::unique_ptr<void, Free>;

  struct Tensor {
    DataType type = DataType::kFloat32;
    Shape shape{};
    Layout layout = Layout::kOnnx;
    /// By layout.
    std::array<const void*, 2> data{};
    /// Renamed tensors share them.
    std::array<std::shared_ptr<void>, 2> blocks{};
  };

  [[nodiscard]] std::size_t slot_of(ValueId value) const;
  [[nodiscard]] Block allocate(DataType type, const Shape& shape);
  /// Room for a tensor in a layout, which for an output in its border's layout is the output
  /// itself.
  void* make_room(std::size_t slot, Layout layout);
  const void* data_in(std::size_t slot, Layout layout);

  const Call& call_;
  const OrtMemoryInfo* memory_;
  /// The first few small tensors and the lists lie here, since asking ONNX Runtime for its
  /// allocator and for a block takes as long as a small layer.
  alignas(64) std::array<std::byte, 16 << 10> room_;
  std::pmr::monotonic_buffer_resource small_memory_{room_.data(), room_.size()};
  std::size_t small_bytes_left_ = room_.size() / 2;
  Owned<OrtAllocator> allocator_{nullptr, nullptr};
  std::span<const ValueId> values_;
  std::span<const Border> borders_;
  std::pmr::vector<Tensor> tensors_;
  std::pmr::vector<Block> temporaries_{&small_memory_};
};

/// A shape in ONNX's order as it is in `layout`.
Shape in_layout(const Shape& shape, Layout layout);
Shape in_onnx_order(const Shape& shape, Layout layout);
/// With axes of size 1 in front, if it has fewer than `rank`.
Shape with_rank(const Shape& shape, int rank);

/// Channels last with one or two spatial axes, as qfuse's `[N, H, W, C]`, and back.
Shape as_image(const Shape& shape);
Shape from_image(const Shape& image, int rank);

}  // namespace qfuse::ort
