#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "qfuse/pooling.h"
#include "tests/elementwise/cases.h"

namespace qfuse::test {

struct PoolCase {
  bool average = false;
  DataType type = kU8;
  Shape shape{1, 8, 8, 64};
  PoolOptions options{.window = {3, 3}};
  bool requantize = false;
};

class PoolTester {
 public:
  PoolTester(const PoolCase& pool, Random& random)
      : input(random_tensor(random, pool.type, pool.shape)),
        output(pool.requantize ? random.pick({kU8, kS8}) : pool.type, shape_of(pool), 0,
               random.pick({GuardedTensor::Edge::kEnd, GuardedTensor::Edge::kStart})),
        case_(pool) {
    const RandomQuantization own(random, input, -1, 1);
    output.view.quantization = input.view.quantization;
    if (pool.requantize) const RandomQuantization other(random, output, -1, 1);
    for (std::int64_t i = 0; i < output.size(); ++i) expected_.push_back(reference(i));
  }

  void run(const Context& context) const {
    (case_.average ? average_pool : max_pool)(context, input.view, output.view, case_.options);
  }
  [[nodiscard]] Reference expected() const {
    return [this](std::int64_t i) { return expected_[i]; };
  }
  void expect_right(const Context& context) const {
    std::memset(output.view.data, GuardedTensor::kFill, output.size());
    run(context);
    expect_elements(output, expected());
  }

  GuardedTensor input;
  GuardedTensor output;

 private:
  static Shape shape_of(const PoolCase& pool) {
    const auto& [window, strides, pad, counted, ceil_mode] = pool.options;
    const auto windows = [&](std::int64_t image, std::int64_t before, std::int64_t after,
                             std::int64_t size, std::int64_t stride) {
      std::int64_t count = 0;
      while (count * stride + size <= before + image + after) ++count;
      const bool has_rest = count == 0 || (count - 1) * stride + size < before + image + after;
      return count + (pool.options.ceil_mode && has_rest && count * stride < before + image);
    };
    return {
        pool.shape[0], windows(pool.shape[1], pad.top, pad.bottom, window.height, strides.height),
        windows(pool.shape[2], pad.left, pad.right, window.width, strides.width), pool.shape[3]};
  }

  [[nodiscard]] Allowed reference(std::int64_t index) const {
    const auto& [window, strides, padding, count_padding, ceil_mode] = case_.options;
    const Shape& in = case_.shape;
    const Shape& out = output.view.shape;
    const Quantization& p = input.view.quantization;
    const Quantization& q = output.view.quantization;
    const std::int64_t top = index / out[3] / out[2] % out[1] * strides.height - padding.top;
    const std::int64_t left = index / out[3] % out[2] * strides.width - padding.left;
    const std::int64_t image = index / out[3] / out[2] / out[1];
    double greatest = -1000;
    double sum = 0;
    double count = 0;
    for (std::int64_t y = top; y < top + window.height; ++y) {
      for (std::int64_t x = left; x < left + window.width; ++x) {
        const bool inside = y >= 0 && y < in[1] && x >= 0 && x < in[2];
        const bool hangs_over = y >= in[1] + padding.bottom || x >= in[2] + padding.right;
        count += inside || (count_padding && !hangs_over) ? 1 : 0;
        if (!inside) continue;
        const double code = input.at(((image * in[1] + y) * in[2] + x) * in[3] + index % in[3]);
        greatest = std::max(greatest, code);
        sum += code - p.zero_point;
      }
    }
    if (!case_.average) return greatest;
    const double steps = sum / count * (static_cast<double>(p.scale) / q.scale) + q.zero_point;
    return Allowed::code(steps, case_.requantize ? 1e-11 : 0, 0, output.view.type);
  }

  PoolCase case_;
  std::vector<Allowed> expected_;
};

}  // namespace qfuse::test
