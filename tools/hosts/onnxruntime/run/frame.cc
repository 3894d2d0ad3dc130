#include "tools/hosts/onnxruntime/run/frame.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#include "qfuse/transpose.h"

namespace qfuse::ort {
namespace {

Shape with_axis_moved(Shape shape, bool to_the_end) {
  if (shape.rank() < 3) return shape;
  std::int64_t* const first = &shape[1];
  std::int64_t* const end = first + shape.rank() - 1;
  std::rotate(first, to_the_end ? first + 1 : end - 1, end);
  return shape;
}

// Whether both layouts have the same bytes.
bool has_one_layout(const Shape& shape) {
  return shape.rank() < 3 || shape[1] == 1 || shape.elements() == 0 ||
         shape.elements() == shape[0] * shape[1];
}

void change_layout(const void* from, void* to, DataType type, const Shape& shape, Layout target) {
  const std::int64_t pixels = shape.elements() / shape[0] / shape[1];
  const Shape planes{shape[0], shape[1], pixels};
  const Shape interleaved{shape[0], pixels, shape[1]};
  const bool to_last = target == Layout::kChannelsLast;
  transpose(Call::current()->context, {from, type, to_last ? planes : interleaved},
            {to, type, to_last ? interleaved : planes}, std::array{0, 2, 1});
}

}  // namespace

Shape in_layout(const Shape& shape, Layout layout) {
  return layout == Layout::kOnnx ? shape : with_axis_moved(shape, true);
}

Shape in_onnx_order(const Shape& shape, Layout layout) {
  return layout == Layout::kOnnx ? shape : with_axis_moved(shape, false);
}

Shape with_rank(const Shape& shape, int rank) {
  if (rank <= shape.rank()) return shape;
  std::vector<std::int64_t> dims(rank - shape.rank(), 1);
  dims.insert(dims.end(), shape.begin(), shape.end());
  return Shape(dims);
}

Shape as_image(const Shape& shape) {
  return shape.rank() == 3 ? Shape{shape[0], 1, shape[1], shape[2]} : shape;
}

Shape from_image(const Shape& image, int rank) {
  return rank == 3 ? Shape{image[0], image[2], image[3]} : image;
}

Frame::Frame(const Call& call, const OrtMemoryInfo* memory, std::span<const ValueId> values,
             std::span<const Border> borders)
    : call_(call),
      memory_(memory),
      values_(values),
      borders_(borders),
      tensors_(values.size(), &small_memory_) {}

std::size_t Frame::slot_of(ValueId value) const {
  const auto found = std::ranges::lower_bound(values_, value);
  if (found == values_.end() || *found != value)
    throw std::logic_error("a unit uses a tensor that it has not declared");
  return found - values_.begin();
}

Frame::Block Frame::allocate(DataType type, const Shape& shape) {
  constexpr std::size_t kLine = 64;
  const std::size_t bytes = (shape.elements() * element_bytes(type) / kLine + 1) * kLine;
  if (bytes <= small_bytes_left_) {
    small_bytes_left_ -= bytes;
    return {small_memory_.allocate(bytes, kLine), {nullptr}};
  }
  if (allocator_ == nullptr) allocator_ = call_.allocator(memory_);
  Block block(allocator_->Alloc(allocator_.get(), bytes), {allocator_.get()});
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void* Frame::make_room(std::size_t slot, Layout layout) {
  Tensor& tensor = tensors_[slot];
  const auto index = static_cast<std::size_t>(layout);
  const Border& border = borders_[slot];
  const bool is_output =
      border.output != kNotAnOutput && (layout == border.layout || has_one_layout(tensor.shape));
  void* room = nullptr;
  if (is_output) {
    room = call_.output(border.output, tensor.type, tensor.shape);
  } else {
    Block block = allocate(tensor.type, tensor.shape);
    room = block.get();
    if (block.get_deleter().allocator != nullptr) tensor.blocks[index] = std::move(block);
  }
  tensor.data[index] = room;
  return room;
}

const void* Frame::data_in(std::size_t slot, Layout layout) {
  const Tensor& tensor = tensors_[slot];
  const void* const written = tensor.data[static_cast<std::size_t>(tensor.layout)];
  if (layout == tensor.layout || has_one_layout(tensor.shape)) return written;
  if (const void* kept = tensor.data[static_cast<std::size_t>(layout)]) return kept;
  void* const room = make_room(slot, layout);
  change_layout(written, room, tensor.type, tensor.shape, layout);
  return room;
}

ConstTensorView Frame::read(ValueId value, Layout layout, int rank) {
  const std::size_t slot = slot_of(value);
  const Tensor& tensor = tensors_[slot];
  if (rank <= tensor.shape.rank())
    return {data_in(slot, layout), tensor.type, in_layout(tensor.shape, layout)};
  return to_layout({data_in(slot, Layout::kOnnx), tensor.type, with_rank(tensor.shape, rank)},
                   layout);
}

ConstTensorView Frame::to_layout(const ConstTensorView& tensor, Layout layout) {
  const Shape shape = in_layout(tensor.shape, layout);
  if (layout == Layout::kOnnx || has_one_layout(tensor.shape))
    return {tensor.data, tensor.type, shape};
  const TensorView transposed = temporary(tensor.type, shape);
  change_layout(tensor.data, transposed.data, tensor.type, tensor.shape, layout);
  return transposed;
}

void Frame::rename(ValueId source, Layout from, ValueId value, const Shape& shape, Layout layout) {
  const Tensor& original = tensors_[slot_of(source)];
  const void* const data = data_in(slot_of(source), from);
  const std::size_t slot = slot_of(value);
  if (borders_[slot].output != kNotAnOutput &&
      (layout == borders_[slot].layout || has_one_layout(shape))) {
    void* const room = write(value, original.type, in_layout(shape, layout), layout).data;
    if (shape.elements() > 0) std::memcpy(room, data, shape.elements() * size_of(original.type));
    return;
  }
  Tensor& tensor =
      tensors_[slot] = {original.type, shape, has_one_layout(shape) ? Layout::kOnnx : layout};
  const auto index = static_cast<std::size_t>(tensor.layout);
  tensor.data[index] = data;
  tensor.blocks[index] = original.blocks[original.data[0] == data ? 0 : 1];
}

TensorView Frame::write(ValueId value, DataType type, const Shape& shape, Layout layout) {
  const std::size_t slot = slot_of(value);
  Tensor& tensor = tensors_[slot];
  tensor.type = type;
  tensor.shape = in_onnx_order(shape, layout);
  tensor.layout = has_one_layout(tensor.shape) ? Layout::kOnnx : layout;
  return {make_room(slot, tensor.layout), type, shape};
}

TensorView Frame::temporary(DataType type, const Shape& shape) {
  return {temporaries_.emplace_back(allocate(type, shape)).get(), type, shape};
}

ConstTensorView Frame::in_onnx_layout(const ConstTensorView& tensor, Layout layout) {
  if (layout == Layout::kOnnx) return tensor;
  const Shape shape = with_axis_moved(tensor.shape, false);
  if (has_one_layout(shape)) return {tensor.data, tensor.type, shape};
  const TensorView transposed = temporary(tensor.type, shape);
  change_layout(tensor.data, transposed.data, tensor.type, shape, Layout::kOnnx);
  return transposed;
}

void Frame::borrow(ValueId value, const ConstTensorView& tensor) {
  const std::size_t slot = slot_of(value);
  Tensor& borrowed = tensors_[slot] = {tensor.type, tensor.shape, borders_[slot].layout};
  borrowed.data[static_cast<std::size_t>(borrowed.layout)] = tensor.data;
}

void Frame::end_unit(std::span<const ValueId> written, std::span<const ValueId> dead) {
  temporaries_.clear();
  for (const ValueId value : written) {
    if (const std::size_t slot = slot_of(value); borders_[slot].output != kNotAnOutput)
      data_in(slot, borders_[slot].layout);
  }
  for (const ValueId value : dead) tensors_[slot_of(value)].blocks = {};
}

}  // namespace qfuse::ort
