#include "tools/hosts/onnxruntime/units/digits.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "qfuse/quantize.h"
#include "tools/hosts/onnxruntime/run/ranges.h"

namespace qfuse::ort {
namespace {

constexpr std::int64_t kRealsPerTask = 8 << 10;

// Enough rows to repay reading the weights, and few enough for their digits to stay in the cache.
constexpr std::int64_t kRowsOfDigits = 64;
// Each takes 15 bits off the largest value of a block, so these span all of float32.
constexpr int kMostRounds = 19;

float zero_point_of(const BlockWeights& weights, std::int64_t column, std::int64_t block,
                    std::int64_t blocks) {
  if (!weights.zero_points) return static_cast<float>(1 << (weights.bits - 1));
  const void* const data = weights.zero_points->data;
  if (weights.zero_points->type == DataType::kFloat32)
    return static_cast<const float*>(data)[column * blocks + block];
  const auto* bytes =
      static_cast<const std::uint8_t*>(data) + column * ((blocks * weights.bits + 7) / 8);
  return static_cast<float>(weights.bits == 8 ? bytes[block]
                                              : bytes[block / 2] >> block % 2 * 4 & 15);
}

// The weights have passed the library's checks.
std::vector<float> norms_along_depth(const BlockWeights& weights) {
  const std::int64_t size = weights.block_size;
  const std::int64_t blocks = (weights.depth + size - 1) / size;
  const std::span scales(static_cast<const float*>(weights.scales.data), weights.columns * blocks);
  const float largest =
      std::abs(std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); }));
  std::vector<float> norms(blocks * size);
  const std::uint8_t* codes = weights.data.data();
  for (std::int64_t i = 0; i < std::ssize(scales) && largest > 0;
       ++i, codes += size * weights.bits / 8) {
    const float scale = scales[i] / largest;
    const float zero_point = zero_point_of(weights, i / blocks, i % blocks, blocks);
    const auto square = [=](int code) {
      const float weight = (static_cast<float>(code) - zero_point) * scale;
      return weight * weight;
    };
    float* __restrict sums = norms.data() + i % blocks * size;
    for (std::int64_t k = 0; k < size && weights.bits == 8; ++k) sums[k] += square(codes[k]);
    for (std::int64_t k = 0; k < size / 2 && weights.bits == 4; ++k) {
      sums[2 * k] += square(codes[k] & 15);
      sums[2 * k + 1] += square(codes[k] >> 4);
    }
  }
  norms.resize(weights.depth);
  const float most = std::ranges::max(norms);
  for (float& norm : norms) norm = most > 0 ? std::sqrt(norm / most) : 0;
  return norms;
}

template <typename Real>
Real sum_of_squares(const float* values, std::span<const float> weights) {
  // Separate sums let the compiler use vectors.
  constexpr std::size_t kLanes = 16;
  std::array<Real, kLanes> sums{};
  const auto add = [&](std::size_t first, std::size_t count) {
    for (std::size_t lane = 0; lane < count; ++lane) {
      const Real value = Real{values[first + lane]} * weights[first + lane];
      sums[lane] += value * value;
    }
  };
  const std::size_t whole = weights.size() / kLanes * kLanes;
  for (std::size_t first = 0; first < whole; first += kLanes) add(first, kLanes);
  add(whole, weights.size() - whole);
  return std::accumulate(sums.begin(), sums.end(), Real{0});
}

void subtract_digit(const float* values, const std::int8_t* codes, const float* scales,
                    std::int64_t depth, float* rests) {
  for (std::int64_t start = 0; start < depth; start += kInputBlockSize) {
    const float scale = *scales++;
    const std::int64_t end = std::min(start + kInputBlockSize, depth);
    for (std::int64_t k = start; k < end; ++k)
      rests[k] = values[k] - static_cast<float>(codes[k]) * scale;
  }
}

}  // namespace

/// Room for some rows. The second digits follow all the first.
struct DigitProduct::Band {
  std::int64_t rows;
  std::int64_t columns;
  std::int8_t* codes;
  float* scales;
  float* rests;
  float* products;
};

DigitProduct::DigitProduct(const Context& context, Layer layer, const BlockWeights& weights,
                           std::vector<float> bias)
    : context_(context),
      layer_(std::move(layer)),
      bias_(std::move(bias)),
      weight_norms_(norms_along_depth(weights)) {
  bias_.resize(weights.columns);
}

double DigitProduct::squared_norm(const float* row) const {
  const auto sum = sum_of_squares<float>(row, weight_norms_);
  return sum > 1e-30F && sum < 1e30F ? sum : sum_of_squares<double>(row, weight_norms_);
}

void DigitProduct::add_two_digits(const Band& band, const float* values, float* sums,
                                  bool is_first) const {
  const std::int64_t rows = band.rows;
  const std::int64_t columns = band.columns;
  const std::int64_t depth = std::ssize(weight_norms_);
  const std::int64_t blocks = (depth + kInputBlockSize - 1) / kInputBlockSize;
  for (const std::int64_t first : {std::int64_t{0}, rows}) {
    std::int8_t* const codes = band.codes + first * depth;
    float* const scales = band.scales + first * blocks;
    (void)quantize_dynamic(context_, view(values, {rows, depth}), view(codes, {rows, depth}),
                           std::span(scales, rows * blocks), {}, {Granularity::kPerBlock, true});
    in_ranges(rows, kRealsPerTask / depth, [&](std::int64_t row, std::int64_t end) {
      for (; row < end; ++row)
        subtract_digit(values + row * depth, codes + row * depth, scales + row * blocks, depth,
                       band.rests + row * depth);
    });
    values = band.rests;
  }
  layer_.run(view(band.codes, {2 * rows, depth},
                  {.scales = std::span(band.scales, 2 * rows * blocks), .axis = kAxisOfBlocks}),
             view(band.products, {2 * rows, columns}));
  in_ranges(rows, kRealsPerTask / columns, [&](std::int64_t row, std::int64_t end) {
    for (; row < end; ++row) {
      const float* high = band.products + row * columns;
      const float* low = high + rows * columns;
      float* to = sums + row * columns;
      const float* before = is_first ? bias_.data() : to;
      for (std::int64_t i = 0; i < columns; ++i) to[i] = high[i] + low[i] + before[i];
    }
  });
}

void DigitProduct::run(Frame& frame, const ConstTensorView& input, const TensorView& output) const {
  const std::int64_t depth = std::ssize(weight_norms_);
  const std::int64_t columns = std::ssize(bias_);
  const std::int64_t all_rows = input.shape.elements() / depth;
  const std::int64_t most = std::min(all_rows, kRowsOfDigits * Call::current()->threads);
  const auto room = [&](std::int64_t count) {
    return static_cast<float*>(frame.temporary(DataType::kFloat32, {count}).data);
  };
  Band band{
      .rows = 0,
      .columns = columns,
      .codes = static_cast<std::int8_t*>(frame.temporary(DataType::kInt8, {2 * most, depth}).data),
      .scales = room(2 * most * (depth / kInputBlockSize + 1)),
      .rests = room(most * depth),
      .products = room(2 * most * columns)};
  for (std::int64_t first = 0; first < all_rows; first += most) {
    band.rows = std::min(most, all_rows - first);
    const float* values = static_cast<const float*>(input.data) + first * depth;
    std::atomic<bool> needs_more = true;
    for (int round = 0; round < kMostRounds && needs_more.exchange(false); ++round) {
      add_two_digits(band, round == 0 ? values : band.rests,
                     static_cast<float*>(output.data) + first * columns, round == 0);
      in_ranges(band.rows, kRealsPerTask / depth, [&](std::int64_t row, std::int64_t end) {
        for (; row < end; ++row) {
          float* const rest = band.rests + row * depth;
          if (squared_norm(rest) > kTolerance * kTolerance * squared_norm(values + row * depth)) {
            needs_more = true;
          } else {
            std::fill_n(rest, depth, 0.F);  // So a row's result does not depend on the others.
          }
        }
      });
    }
  }
}

}  // namespace qfuse::ort
