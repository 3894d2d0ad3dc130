#include "primitives/concat/join.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "primitives/concat/columns.h"
#include "primitives/concat/weave.h"

namespace qfuse::detail {
namespace {

// About 20 microseconds of copying. Less does not pay for waking a thread.
constexpr std::int64_t kBytesPerTask = std::int64_t{512} << 10;
// A band of output rows stays in the L2 cache while each input adds its columns.
constexpr std::int64_t kBytesPerBand = std::int64_t{128} << 10;
// With many inputs a band is larger, or it would take longer to turn to each than to copy it.
constexpr std::int64_t kBytesPerInputOfBand = 1024;
// A strip is a row of thin inputs that are joined in a buffer, a tile of its rows at a time.
constexpr std::int64_t kWidestStrip = 128;
// Wider inputs gain from the buffer only if the output's rows are long, and so evict each other.
constexpr std::int64_t kWidestMeanOfStrip = 11;
constexpr std::int64_t kLongRow = 2048;
constexpr std::int64_t kFewestWovenRows = 16;
constexpr std::int64_t kFewestWovenInputs = 4;

// Where part `index` of `parts` starts, without the overflow of `count * index`.
std::int64_t part_start(std::int64_t count, std::int64_t index, std::int64_t parts) {
  return count / parts * index + std::min(index, count % parts);
}

struct Join {
  std::span<const ConstTensorView> inputs;
  FunctionRef<std::optional<TensorConversion>(std::size_t)> conversion;
  std::byte* output;
  std::int64_t element_size;
  std::int64_t rows;
  std::int64_t row_bytes;

  [[nodiscard]] const std::byte* data_of(std::size_t index) const {
    return static_cast<const std::byte*>(inputs[index].data);
  }
  /// In bytes of the output.
  [[nodiscard]] std::int64_t width_of(std::size_t index) const {
    return inputs[index].shape.elements() / rows * element_size;
  }

  /// Writes the elements `[begin, end)` of one input.
  void write(std::size_t index, const Columns& columns, std::int64_t begin,
             std::int64_t end) const {
    if (const auto converted = conversion(index)) {
      columns.write_converted(*converted, data_of(index), begin, end);
    } else {
      columns.write(data_of(index) + begin * element_size, begin * element_size,
                    (end - begin) * element_size);
    }
  }

  void write_rows(std::size_t index, const Columns& columns, std::int64_t first,
                  std::int64_t end) const {
    if (const auto converted = conversion(index)) {
      const std::int64_t elements = columns.width / element_size;
      columns.write_converted(*converted, data_of(index), first * elements, end * elements);
    } else {
      columns.write_rows(data_of(index) + first * columns.width, columns.width, first, end - first);
    }
  }
};

class Strip {
 public:
  /// Takes thin inputs from `first` on, as far as they go and fit.
  Strip(const Join& join, std::size_t first) : join_(join), end_(first) {
    for (; end_ < join.inputs.size(); ++end_) {
      const std::int64_t width = join.width_of(end_);
      if (width > kWidestThinPiece || width_ + width > kWidestStrip) break;
      if (width == 0) continue;
      const auto input_size = static_cast<std::int64_t>(size_of(join.inputs[end_].type));
      members_[count_++] = {end_, width, width / join.element_size * input_size,
                            join.conversion(end_).has_value()};
      width_ += width;
    }
  }

  [[nodiscard]] std::size_t end() const { return end_; }
  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] bool pays() const {
    if (count_ < kFewestWovenInputs) return count_ > 1 && weaves_densely(count_, width_);
    return width_ <= count_ * kWidestMeanOfStrip || join_.row_bytes >= kLongRow;
  }

  void write(const Columns& columns, std::int64_t first_row, std::int64_t end_row) const {
    const std::int64_t stride = woven_stride(count_, width_);
    const std::int64_t rows_per_tile = most_woven_rows(stride);
    alignas(kCacheLine) std::array<std::byte, kWovenBytes + kWeaveOverread> staged;
    alignas(kCacheLine) std::array<std::byte, kWovenBytes + kWidestThinPiece> woven;
    std::array<ThinPiece, kWidestStrip> pieces;
    for (std::int64_t row = first_row; row < end_row; row += rows_per_tile) {
      const std::int64_t rows = std::min(rows_per_tile, end_row - row);
      if (join_.row_bytes >= kLongRow) prefetch(row, rows);
      for (std::int64_t i = 0, column = 0; i < count_; column += members_[i++].width) {
        pieces[i] = piece_of(members_[i], row, rows, staged.data() + column * rows);
      }
      weave(std::span(pieces).first(count_), width_, rows, woven.data());
      columns.write_rows(woven.data(), stride, row, rows);
    }
  }

 private:
  struct Member {
    std::size_t index;
    std::int64_t width;
    std::int64_t input_width;
    bool converted;
  };

  /// The CPU follows few of so many inputs by itself, and would wait for each in turn.
  [[gnu::always_inline]] void prefetch(std::int64_t row, std::int64_t rows) const {
    for (const Member& member : std::span(members_).first(count_)) {
      const std::byte* const data = join_.data_of(member.index) + row * member.input_width;
      __builtin_prefetch(data);
      __builtin_prefetch(data + rows * member.input_width / 2);
      __builtin_prefetch(data + rows * member.input_width - 1);
    }
  }

  /// The rows go to `spare` if they must be converted, or end too near the end of their input.
  ThinPiece piece_of(const Member& member, std::int64_t row, std::int64_t rows,
                     std::byte* spare) const {
    const auto& [index, width, input_width, converted] = member;
    const std::byte* const data = join_.data_of(index) + row * input_width;
    if (const auto conversion = converted ? join_.conversion(index) : std::nullopt) {
      convert_piece(*conversion, data, spare, rows * width / join_.element_size);
      return {spare, width};
    }
    if ((join_.rows - row - rows) * width >= kWeaveOverread) return {data, width};
    std::memcpy(spare, data, rows * width);
    return {spare, width};
  }

  const Join& join_;
  std::array<Member, kWidestStrip> members_;
  std::int64_t count_ = 0;
  std::int64_t width_ = 0;
  std::size_t end_;
};

void join_rows(const Join& join, std::int64_t first_row, std::int64_t end_row) {
  Columns columns{join.output, 0, join.row_bytes};
  // Inputs before this one were in a strip that did not pay.
  std::size_t untried = 0;
  for (std::size_t index = 0; index < join.inputs.size();) {
    columns.first += std::exchange(columns.width, join.width_of(index));
    if (columns.width <= kWidestThinPiece && index >= untried) {
      const Strip strip(join, index);
      untried = strip.end();
      if (strip.pays()) {
        columns.width = strip.width();
        strip.write(columns, first_row, end_row);
        index = strip.end();
        continue;
      }
    }
    if (columns.width > 0) join.write_rows(index, columns, first_row, end_row);
    ++index;
  }
}

// Takes the same share of every input, so that a few long rows are divided as well.
void join_share(const Join& join, std::int64_t share, std::int64_t shares) {
  Columns columns{join.output, 0, join.row_bytes};
  for (std::size_t index = 0; index < join.inputs.size(); ++index) {
    const std::int64_t count = join.inputs[index].shape.elements();
    columns.first += std::exchange(columns.width, join.width_of(index));
    join.write(index, columns, part_start(count, share, shares),
               part_start(count, share + 1, shares));
  }
}

}  // namespace

const Shape& first_shape(std::string_view list, std::span<const ConstTensorView> inputs) {
  if (inputs.empty()) fail(list, "is empty, expected at least one tensor");
  if (inputs.data() == nullptr) fail(list, "is null, expected {} tensors", inputs.size());
  return inputs.front().shape;
}

Shape joined_shape(std::string_view list, std::span<const ConstTensorView> inputs, int axis) {
  Shape joined = inputs.front().shape;
  joined[axis] = 0;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const ItemName name(list, index);
    const Shape& shape = inputs[index].shape;
    check_shape(name, shape);
    check_rank(name, shape, joined.rank());
    for (int i = 0; i < shape.rank(); ++i) {
      if (i != axis && shape[i] != joined[i]) {
        fail(name, "has shape {}, expected {} in all but axis {}", to_string(shape),
             to_string(inputs.front().shape), axis);
      }
    }
    joined[axis] += shape[axis];
    check_shape(list, joined);
  }
  return joined;
}

void join(ContextState& state, std::string_view op, std::span<const ConstTensorView> inputs,
          int axis, FunctionRef<std::optional<TensorConversion>(std::size_t)> conversion,
          const TensorView& output) {
  ElementwiseCall{state, op, axis}.run("join", {"output", output}, [&] {
    const auto size = static_cast<std::int64_t>(size_of(output.type));
    const std::int64_t bytes = output.shape.elements() * size;
    if (bytes == 0) return;
    std::int64_t rows = 1;
    for (int i = 0; i < axis; ++i) rows *= output.shape[i];
    const int tasks = state.executor.tasks_for(bytes, kBytesPerTask);
    const std::int64_t band_bytes =
        std::max(kBytesPerBand, std::ssize(inputs) * kBytesPerInputOfBand);
    const std::int64_t bands_per_task =
        std::max<std::int64_t>(std::min(rows, bytes / band_bytes) / tasks, 1);
    const std::int64_t bands = bands_per_task * tasks;
    auto* const data = static_cast<std::byte*>(output.data);
    const Join job{inputs, conversion, data, size, rows, bytes / rows};
    state.executor.run(tasks, [&](int task) {
      for (std::int64_t band = task * bands_per_task; band < (task + 1) * bands_per_task; ++band) {
        if (rows >= bands * kFewestWovenRows) {
          join_rows(job, part_start(rows, band, bands), part_start(rows, band + 1, bands));
        } else {
          join_share(job, band, bands);
        }
      }
    });
  });
}

}  // namespace qfuse::detail
