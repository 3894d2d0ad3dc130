#include "primitives/add/broadcast.h"

#include <algorithm>
#include <cstring>

#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

// From this length on, a call of memset or memcpy for each run is as fast as shuffles.
constexpr std::int64_t kLongRun = 96;
// With fewer runs, making a plan takes longer than it saves.
constexpr std::int64_t kFewestPlannedRuns = 256;

}  // namespace

BroadcastReader::BroadcastReader(const ConstTensorView& tensor, const Shape& shape)
    : data_(static_cast<const std::uint8_t*>(tensor.data)),
      end_(data_ + tensor.shape.elements() * size_of(tensor.type)) {
  static_assert(limits::kMaxElements < std::int64_t{1} << std::tuple_size_v<decltype(axes_)>);
  auto span = static_cast<std::int64_t>(size_of(tensor.type));
  std::int64_t stride = span;
  if (span > 1) axes_[count_++] = {false, span, 1, 1};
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
  plan_shuffles(span);
}

void BroadcastReader::plan_shuffles(std::int64_t elements) {
  constexpr std::int64_t kLongestUnit = ShufflePlan::kLongestUnit;
  const std::int64_t run = axes_[0].size;
  // A short period is read only once, and then copied.
  if (run >= kLongRun || elements < run * kFewestPlannedRuns || period() <= kLongestUnit) return;
  int outer = 0;
  while (axes_[outer].span * axes_[outer].size <= kLongestUnit) ++outer;

  // A unit has all of the axes within the outer one, and as many of its indices as fit.
  const std::int64_t indices = kLongestUnit / axes_[outer].span;
  std::array<std::uint8_t, kLongestUnit> sources{};
  for (int index = 0; index <= outer; ++index) {
    const Axis& axis = axes_[index];
    const std::int64_t length = axis.span * (index == outer ? indices : axis.size);
    for (std::int64_t i = axis.span; i < length; ++i) {
      sources[i] = static_cast<std::uint8_t>(sources[i - axis.span] + axis.stride);
    }
  }
  const auto unit = std::span(sources).first(indices * axes_[outer].span);
  if (plan_.make(unit, indices * axes_[outer].stride)) shuffled_axis_ = outer;
}

std::int64_t BroadcastReader::period() const {
  const Axis& outermost = axes_[count_ - 1];
  return outermost.span * (outermost.repeats ? 1 : outermost.size);
}

void BroadcastReader::read_axis(int index, const std::uint8_t* from, std::int64_t begin,
                                std::int64_t count, std::uint8_t* to) const {
  const Axis& axis = axes_[index];
  if (index == shuffled_axis_) return plan_.run(from, end_, begin, count, to);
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
