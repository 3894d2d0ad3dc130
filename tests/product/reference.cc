#include "tests/product/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace qfuse::test {
namespace {

using std::int64_t;

std::vector<int> codes_of(const GuardedTensor& tensor) {
  std::vector<int> codes(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) codes[i] = static_cast<int>(tensor.at(i));
  return codes;
}

int zero_point_of(const GuardedTensor& weights, int64_t channel) {
  const Quantization& q = weights.view.quantization;
  return q.zero_points.empty() ? q.zero_point : q.zero_points[channel];
}

/// The weights' sizes and steps in the order height, width, input, output.
struct Filter {
  Filter(const Shape& s, FilterLayout layout) {
    const std::array<int64_t, 4> dense{s[1] * s[2] * s[3], s[2] * s[3], s[3], 1};
    const std::array<int, 4> axes = layout == FilterLayout::kHWIO   ? std::array{0, 1, 2, 3}
                                    : layout == FilterLayout::kOIHW ? std::array{2, 3, 1, 0}
                                                                    : std::array{1, 2, 3, 0};
    for (int i = 0; i < 4; ++i) {
      size[i] = s[axes[i]];
      step[i] = dense[axes[i]];
    }
  }
  std::array<int64_t, 4> size{};
  std::array<int64_t, 4> step{};
};

struct Axis {
  int64_t outputs = 0;
  int64_t before = 0;
};

// By trying positions, rather than by the library's formula.
Axis slide(int64_t size, int64_t span, int64_t stride, int64_t before, int64_t after, bool same) {
  Axis axis{0, before};
  if (!same) {
    for (int64_t at = -before; at + span <= size + after; at += stride) ++axis.outputs;
    return axis;
  }
  int64_t overhang = 0;
  for (int64_t at = 0; at < size; at += stride, ++axis.outputs) overhang = at + span - size;
  axis.before = std::max<int64_t>(overhang, 0) / 2;
  return axis;
}

std::array<Axis, 2> slide_both(const Shape& input, const Filter& f, const ConvolutionOptions& o) {
  return {slide(input[1], (f.size[0] - 1) * o.dilations.height + 1, o.strides.height, o.padding.top,
                o.padding.bottom, o.padding.keep_size),
          slide(input[2], (f.size[1] - 1) * o.dilations.width + 1, o.strides.width, o.padding.left,
                o.padding.right, o.padding.keep_size)};
}

// A route may move int8 codes up by 128 and take that off again, so it counts as a zero point.
double term_size(int64_t value, int64_t zero_point_share, int64_t shift_share) {
  return static_cast<double>(std::abs(value) + 2 * std::abs(zero_point_share) +
                             2 * std::abs(shift_share));
}

}  // namespace

double activate(const Activation& activation, double x) {
  if (activation.kind == Activation::Kind::kGelu) {
    return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  }
  if (activation.kind == Activation::Kind::kHardSwish) return x * std::clamp(x + 3, 0.0, 6.0) / 6;
  if (activation.kind == Activation::Kind::kSilu) return x / (1 + std::exp(-x));
  if (activation.kind == Activation::Kind::kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation.kind == Activation::Kind::kTanh) return std::tanh(x);
  if (activation.kind == Activation::Kind::kGeluTanh) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  }
  return std::clamp<double>(x, activation.low, activation.high);
}

double to_code(double value, DataType type) {
  const double top = type == DataType::kUInt8 ? 255 : type == DataType::kInt8 ? 127 : 0x1p31 - 1;
  return std::clamp(std::nearbyint(value), type == DataType::kUInt8 ? 0 : -top - 1, top);
}

Shape convolution_shape(const Shape& input, const Shape& weights,
                        const ConvolutionOptions& options) {
  const Filter filter(weights, options.layout);
  const auto [y, x] = slide_both(input, filter, options);
  return {input[0], y.outputs, x.outputs, filter.size[3]};
}

std::vector<ExactSum> convolution_sums(const GuardedTensor& input, const GuardedTensor& weights,
                                       const ConvolutionOptions& options) {
  const Shape& in = input.view.shape;
  const Filter f(weights.view.shape, options.layout);
  const auto [y, x] = slide_both(in, f, options);
  const std::vector<int> a = codes_of(input);
  const std::vector<int> w = codes_of(weights);
  const int zero_point = input.view.quantization.zero_point;
  const int shift = input.view.type == DataType::kInt8 ? 128 : 0;
  std::vector<ExactSum> sums;
  for (int64_t pixel = 0; pixel < in[0] * y.outputs * x.outputs; ++pixel) {
    const int64_t image = pixel / (y.outputs * x.outputs);
    const int64_t top = pixel / x.outputs % y.outputs * options.strides.height - y.before;
    const int64_t left = pixel % x.outputs * options.strides.width - x.before;
    for (int64_t out = 0; out < f.size[3]; ++out) {
      const int64_t first_channel = out / (f.size[3] / options.groups) * f.size[2];
      int64_t sum = 0;
      int64_t weight_sum = 0;
      const int weight_zero = zero_point_of(weights, out);
      for (int64_t i = 0; i < f.size[0]; ++i) {
        for (int64_t j = 0; j < f.size[1]; ++j) {
          const int64_t row = top + i * options.dilations.height;
          const int64_t column = left + j * options.dilations.width;
          const bool inside = row >= 0 && row < in[1] && column >= 0 && column < in[2];
          const int64_t at = ((image * in[1] + row) * in[2] + column) * in[3] + first_channel;
          for (int64_t c = 0; c < f.size[2]; ++c) {
            const int weight = w[i * f.step[0] + j * f.step[1] + c * f.step[2] + out * f.step[3]];
            if (inside) sum += (a[at + c] - zero_point) * (weight - weight_zero);
            weight_sum += weight - weight_zero;
          }
        }
      }
      sums.push_back({sum, term_size(sum, zero_point * weight_sum, shift * weight_sum)});
    }
  }
  return sums;
}

std::vector<ExactSum> matmul_sums(const GuardedTensor& input, const GuardedTensor& weights,
                                  const Shape& output, const MatMulOptions& options) {
  const int rank = output.rank();
  const int64_t rows = output[rank - 2];
  const int64_t columns = output[rank - 1];
  const Shape& in = input.view.shape;
  const int64_t depth = in[in.rank() - (options.transpose_input ? 2 : 1)];
  const std::vector<int> a = codes_of(input);
  const std::vector<int> b = codes_of(weights);
  const int a_zero = input.view.quantization.zero_point;
  const int a_shift = input.view.type == DataType::kInt8 ? 128 : 0;
  const int b_shift = weights.view.type == DataType::kUInt8 ? 128 : 0;

  // The first element of an operand's matrix for the output's matrix `index`.
  const auto start_in = [&](const Shape& shape, int64_t index) {
    int64_t start = 0;
    int64_t step = shape[shape.rank() - 1] * shape[shape.rank() - 2];
    for (int back = 3; back <= shape.rank(); ++back) {
      start += index % output[rank - back] % shape[shape.rank() - back] * step;
      step *= shape[shape.rank() - back];
      index /= output[rank - back];
    }
    return start;
  };
  std::vector<ExactSum> sums;
  for (int64_t index = 0; index < output.elements(); ++index) {
    const int64_t i = index / columns % rows;
    const int64_t j = index % columns;
    const int* left = &a[start_in(in, index / columns / rows)];
    const int* right = &b[start_in(weights.view.shape, index / columns / rows)];
    const int b_zero = zero_point_of(weights, j);
    int64_t sum = 0;
    int64_t row_sum = 0;
    int64_t column_sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int x = left[options.transpose_input ? k * rows + i : i * depth + k] - a_zero;
      const int y = right[options.transpose_weights ? j * depth + k : k * columns + j];
      sum += x * (y - b_zero);
      row_sum += x;
      column_sum += y - b_shift;
    }
    sums.push_back({sum, term_size(sum, a_zero * column_sum, a_shift * column_sum) +
                             term_size(0, (b_zero - b_shift) * row_sum, 0)});
  }
  return sums;
}

std::vector<Interval> finish_sums(const std::vector<ExactSum>& sums, const Finishing& f) {
  const bool clips = f.activation.kind == Activation::Kind::kClip;
  std::vector<Interval> allowed;
  allowed.reserve(sums.size());
  for (int64_t index = 0; index < std::ssize(sums); ++index) {
    const int64_t c = index % f.channels;
    const double step =
        double{f.input_scale} * (f.weights.scales.empty() ? f.weights.scale : f.weights.scales[c]);
    double real = static_cast<double>(sums[index].value) * step;
    double terms = sums[index].terms * step;
    if (f.bias) {
      const double bias = f.bias->at(c) * (f.bias->view.type == DataType::kInt32 ? step : 1);
      real += bias;
      terms += std::abs(bias);
    }
    if (f.residual) {
      const Quantization q =
          is_float(f.residual->view.type) ? Quantization{} : f.residual->view.quantization;
      real += (f.residual->at(index) - q.zero_point) * q.scale;
      terms += (std::abs(f.residual->at(index)) + std::abs(q.zero_point)) * q.scale;
    }
    real = activate(f.activation, real);
    // The smooth activations are at most 1.5 times as steep, and erf is approximated.
    double error = std::ldexp(terms * (clips ? 1 : 3) + std::abs(real), -21);
    if (f.output_type == DataType::kFloat32) {
      allowed.push_back({real - error, real + error});
      continue;
    }
    if (is_float(f.output_type)) {
      allowed.push_back(
          {nearest(f.output_type, real - error), nearest(f.output_type, real + error)});
      continue;
    }
    double scale = step;
    double zero_point = 0;
    if (f.output_type != DataType::kInt32) {
      scale = f.output.scales.empty() ? f.output.scale : f.output.scales[c];
      zero_point = f.output.zero_points.empty() ? f.output.zero_point : f.output.zero_points[c];
      error += std::ldexp(std::abs(zero_point) * scale, -21);
    } else if (clips && !f.residual) {
      error = 1e-6 * step;  // Exact but for this reference's own rounding.
    }
    allowed.push_back({to_code((real - error) / scale + zero_point, f.output_type),
                       to_code((real + error) / scale + zero_point, f.output_type)});
  }
  return allowed;
}

}  // namespace qfuse::test
