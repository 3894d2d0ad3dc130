#include <array>
#include <limits>
#include <vector>

#include "tools/hosts/tensorflow/general/ops.h"
#include "tools/hosts/tensorflow/general/window.h"

namespace qfuse::tensorflow::general {
namespace {

constexpr int kMostAxes = 5;

/// The elements of one window, which is a box within the input.
struct Box {
  void visit(const Input& input, int axis = 0, std::int64_t offset = 0) {
    if (axis == input.shape().rank()) {
      greatest = std::max(greatest, input[offset]);
      sum += input[offset];
      ++count;
      return;
    }
    const std::int64_t length = input.shape()[axis];
    for (auto i = std::max<std::int64_t>(firsts[axis], 0); i < std::min(ends[axis], length); ++i) {
      visit(input, axis + 1, offset * length + i);
    }
  }

  std::array<std::int64_t, kMostAxes> firsts{};
  std::array<std::int64_t, kMostAxes> ends{};
  double greatest = std::numeric_limits<double>::lowest();
  double sum = 0;
  double count = 0;
};

/// The strides that TensorFlow applies. It pools either across pixels or across channels, and takes
/// every element along the other kind of axis.
std::vector<std::int64_t> strides_of(Call& call, const Shape& input,
                                     const std::vector<std::int64_t>& ksize) {
  std::vector<std::int64_t> strides = call.integers("strides");
  if (strides.size() < 4) {
    refuse("strides", "is {}, expected {} values", to_string(Shape(strides)), ksize.size());
  }
  strides.resize(ksize.size(), 1);
  const std::int64_t channels = input[input.rank() - 1];
  if (ksize.back() == 1) {
    strides.back() = 1;
    return strides;
  }
  const bool spans_pixels =
      std::any_of(ksize.begin() + 1, ksize.end() - 1, [](std::int64_t size) { return size != 1; });
  if (spans_pixels || strides.back() != ksize.back() || channels % ksize.back() != 0) {
    refuse("ksize",
           "is {}, expected a window across channels to be one pixel large, to equal its stride "
           "({}) and to divide the {} channels",
           to_string(Shape(ksize)), strides.back(), channels);
  }
  std::fill(strides.begin() + 1, strides.end() - 1, 1);
  return strides;
}

}  // namespace

void pool(OpName op, Call& call) {
  const Input input(call, "input");
  const Range range = Ranges(call, "min_input", "max_input").only();
  const std::vector<std::int64_t> ksize = call.integers("ksize");
  if (ksize.size() < 4 || ksize.size() > kMostAxes || std::ranges::min(ksize) < 1) {
    refuse("ksize", "is {}, expected 4 or 5 values above 0", to_string(Shape(ksize)));
  }
  const auto rank = static_cast<int>(ksize.size());
  input.expect_rank(rank);
  const std::vector<std::int64_t> strides = strides_of(call, input.shape(), ksize);

  std::vector<Window> windows;
  Shape shape = input.shape();
  for (int axis = 0; axis < rank; ++axis) {
    windows.emplace_back(call, shape[axis], Window::Settings{"ksize", ksize[axis], strides[axis]});
    shape[axis] = windows.back().outputs();
  }
  const bool is_max = op.has("Max");
  fill_output(call, input.type(), shape, [&](std::int64_t index) {
    Box box;
    for (int axis = rank - 1; axis >= 0; index /= shape[axis--]) {
      box.firsts[axis] = windows[axis].position(index % shape[axis], 0);
      box.ends[axis] = box.firsts[axis] + ksize[axis];
    }
    box.visit(input);
    return is_max ? box.greatest : box.sum / box.count;
  });
  range_outputs(call, range);
}

}  // namespace qfuse::tensorflow::general
