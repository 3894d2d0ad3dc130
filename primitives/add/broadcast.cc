#include "primitives/add/broadcast.h"

#include <algorithm>
#include <cstring>

#include "qfuse/limits.h"

namespace qfuse::detail {

BroadcastReader::BroadcastReader(const ConstTensorView& tensor, const Shape& shape)
    : data_(static_cast<const std::uint8_t*>(tensor.data)) {
  static_assert(limits::kMaxElements <= std::int64_t{1} << std::tuple_size_v<decltype(axes_)>);
  std::int64_t span = 1;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1, own = tensor.shape.rank() - 1; axis >= 0; --axis, --own) {
    if (shape[axis] == 1) continue;
    const bool repeats = own < 0 || tensor.shape[own] == 1;
    if (count_ == 0 || axes_[count_ - 1].repeats != repeats) {
      axes_[count_++] = {repeats, 1, span, repeats ? 0 : stride};
    }
    axes_[count_ - 1].size *= shape[axis];
    span *= shape[axis];
    if (!repeats) stride *= shape[axis];
  }
  if (count_ == 0) axes_[count_++] = {false, 1, 1, 1};
}

std::int64_t BroadcastReader::period() const {
  const Axis& outermost = axes_[count_ - 1];
  return outermost.span * (outermost.repeats ? 1 : outermost.size);
}

void BroadcastReader::read_axis(int index, const std::uint8_t* from, std::int64_t begin,
                                std::int64_t count, std::uint8_t* to) const {
  const Axis& axis = axes_[index];
  if (index == 0) {
    axis.repeats ? std::memset(to, *from, count) : std::memcpy(to, from + begin, count);
    return;
  }
  std::int64_t position = begin < axis.span ? 0 : begin / axis.span;
  std::int64_t inner = begin - position * axis.span;
  for (std::int64_t done = 0; done < count; ++position, inner = 0) {
    if (axis.repeats && done >= axis.span) {
      // What is written so far holds a whole repeat, so it is doubled however short that is.
      for (std::int64_t ready = axis.span; ready < count; ready *= 2) {
        std::memcpy(to + ready, to, std::min(ready, count - ready));
      }
      return;
    }
    const std::int64_t length = std::min(axis.span - inner, count - done);
    read_axis(index - 1, from + position * axis.stride, inner, length, to + done);
    done += length;
  }
}

}  // namespace qfuse::detail
