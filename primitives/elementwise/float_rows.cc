#include "primitives/elementwise/float_rows.h"

#include <algorithm>

namespace qfuse::detail {

FloatRows::FloatRows(const TensorArgument& tensor)
    : data(static_cast<std::byte*>(const_cast<void*>(tensor.data))),
      format{tensor.type},
      stride(std::max(tensor.row_stride, length_of_rows(tensor.shape))) {
  if (is_real(tensor.type)) return;
  format.scale = tensor.quantization.scale;
  format.zero_point = tensor.quantization.zero_point;
}

FloatsIn FloatRows::read(const RowBlock& block, float* buffer) const {
  if (data == nullptr) return {};
  const FloatsOut floats = room(block, buffer);
  if (is_float32()) return floats;
  const std::int64_t together = stride == block.length ? block.rows : 1;
  for (std::int64_t row = 0; row < block.rows; row += together)
    widen_to_floats(format, at(block.row + row, block.column), floats[row],
                    together * block.length);
  return floats;
}

FloatsOut FloatRows::room(const RowBlock& block, float* buffer) const {
  if (data == nullptr || !is_float32()) return {buffer, block.length};
  return {reinterpret_cast<float*>(at(block.row, block.column)), stride};
}

void FloatRows::write(const RowBlock& block, FloatsIn values) const {
  if (data == nullptr) return;
  if (is_float32() && static_cast<const void*>(values.data) == at(block.row, block.column)) return;
  const bool is_dense = stride == block.length && values.stride == block.length;
  const std::int64_t together = is_dense ? block.rows : 1;
  for (std::int64_t row = 0; row < block.rows; row += together)
    narrow_floats(format, values[row], at(block.row + row, block.column), together * block.length);
}

void check_strided(const TensorArgument& tensor, DataTypes allowed) {
  check_type(tensor.name, tensor.type, allowed);
  check_shape(tensor.name, tensor.shape);
  check_row_stride(tensor.name, tensor.shape, tensor.row_stride);
  check_pointer(tensor);
}

void check_float_input(const TensorArgument& tensor, DataTypes allowed) {
  check_strided(tensor, allowed);
  check_per_tensor(tensor, ScaleUse::kFactor);
}

void check_float_output(const TensorArgument& tensor, DataTypes allowed) {
  check_strided(tensor, allowed);
  check_per_tensor(tensor, ScaleUse::kDivisor);
}

void check_float_output(const TensorArgument& output, const TensorArgument& input,
                        DataTypes allowed) {
  check_shape_is(output.name, output.shape, input.shape);
  check_float_output(output, allowed);
  check_disjoint_or_same(output, input);
}

BlockWalk::BlockWalk(ContextState& state, const Needs& needs)
    : executor_(state.executor),
      needs_(needs),
      block_length_(needs.whole_rows ? needs.length : std::min(needs.length, kFloatsInBlock)),
      block_rows_(std::clamp<std::int64_t>(kFloatsInBlock / block_length_, 1, needs.rows)),
      blocks_across_(divide_up(needs.length, block_length_)),
      buffer_size_(round_up(block_rows_ * block_length_, kCacheLine / sizeof(float))),
      tasks_(static_cast<int>(std::min<std::int64_t>(
          executor_.tasks_for(needs.rows * needs.length, needs.floats_per_task),
          needs.rows * blocks_across_))),
      loan_(state.scratch, lay_out()) {}

std::size_t BlockWalk::lay_out() {
  ScratchLayout layout;
  buffers_ = layout.add<float>(buffer_size_ * needs_.buffers * tasks_);
  shared_ = layout.add<float>(needs_.shared_floats);
  return layout.bytes();
}

void BlockWalk::run(FunctionRef<void(const RowBlock&, Buffers)> work) const {
  // A piece is a row, or a block's part of a long one.
  const std::int64_t pieces = needs_.rows * blocks_across_;
  executor_.run(tasks_, [&](int task) {
    const Buffers buffers{buffers_.in(loan_.data()) + buffer_size_ * needs_.buffers * task,
                          buffer_size_};
    const std::int64_t end = pieces * (task + 1) / tasks_;
    for (std::int64_t piece = pieces * task / tasks_; piece < end; piece += block_rows_) {
      const std::int64_t column = piece % blocks_across_ * block_length_;
      work({piece / blocks_across_, std::min(block_rows_, end - piece), column,
            std::min(block_length_, needs_.length - column)},
           buffers);
    }
  });
}

}  // namespace qfuse::detail
