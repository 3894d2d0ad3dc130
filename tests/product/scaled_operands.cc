#include "tests/product/scaled_operands.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace qfuse::test {
namespace {

using enum DataType;
using Format = BlockWeights::Format;
using std::int64_t;

int64_t blocks_in(int64_t depth, int64_t size) { return (depth + size - 1) / size; }

GuardedTensor make_lines(std::vector<int64_t> shape, int64_t lines, int64_t depth, bool transposed,
                         int64_t gap, DataType type) {
  shape.insert(shape.end(), {transposed ? depth : lines, transposed ? lines : depth});
  return {type, Shape(shape), gap == 0 ? 0 : shape.back() + gap};
}

}  // namespace

CodedLines::CodedLines(Random& random, std::vector<int64_t> batch, int64_t lines, int64_t depth,
                       bool transposed, int64_t gap, DataType type)
    : tensor(make_lines(batch, lines, depth, transposed, gap, type)),
      batch_(std::move(batch)),
      lines_(lines),
      depth_(depth),
      transposed_(transposed) {
  is_float(type) ? tensor.fill(random, -2, 3) : tensor.fill(random);
}

int64_t CodedLines::owner_of(int64_t line, int64_t k) const {
  switch (sharing_) {
    case Sharing::kTensor:
      return 0;
    case Sharing::kMatrix:
      return line / lines_;
    case Sharing::kLastBatchAxis:
      return line / lines_ % batch_.back();
    case Sharing::kLine:
      return line % lines_;
    case Sharing::kLineInBatch:
      return line;
    case Sharing::kBlock:
      break;
  }
  return line * blocks_in(depth_, 32) + k / 32;
}

void CodedLines::choose_quantization(Random& random, Sharing sharing, double scale,
                                     bool has_zero_points, int usual_zero_point) {
  const bool of_batch = sharing == Sharing::kMatrix || sharing == Sharing::kLastBatchAxis;
  sharing_ = of_batch && batch_.empty() ? Sharing::kTensor : sharing;
  const int lowest = tensor.view.type == kInt8 ? -128 : 0;
  for (int64_t i = 0; i <= owner_of(tensor.size() / depth_ - 1, depth_ - 1); ++i) {
    scales.push_back(static_cast<float>(scale * random.real(0.5, 2)));
    const int64_t point =
        random.pick<int64_t>({0, 255, 128, random.integer(0, 255), random.integer(100, 150)});
    zero_points.push_back(has_zero_points ? static_cast<int>(point) + lowest : usual_zero_point);
  }
  Quantization& q = tensor.view.quantization = {scales[0], zero_points[0]};
  if (sharing_ == Sharing::kTensor) return;
  q.scales = scales;
  if (has_zero_points) q.zero_points = zero_points;
  q.axis = sharing == Sharing::kBlock ? kAxisOfBlocks : of_batch ? -3 : transposed_ ? -1 : -2;
}

std::vector<Scaled> CodedLines::values() const {
  std::vector<Scaled> all;
  for (int64_t line = 0; line < tensor.size() / depth_; ++line) {
    for (int64_t k = 0; k < depth_; ++k) {
      const int64_t at =
          transposed_ ? (line / lines_ * depth_ + k) * lines_ + line % lines_ : line * depth_ + k;
      all.push_back({tensor.at(at) - zero_points[owner_of(line, k)], scales[owner_of(line, k)]});
    }
  }
  return all;
}

std::vector<Scaled> quantize_in_plain_loops(const GuardedTensor& reals, Granularity granularity,
                                            bool symmetric, int64_t matrix_rows) {
  const int64_t depth = reals.view.shape[reals.view.shape.rank() - 1];
  const int64_t run = granularity == Granularity::kPerBlock ? 32 : depth;
  const auto for_each_run = [&](int64_t first_row, int64_t rows, const auto& visit) {
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      for (int64_t k = 0; k < depth; k += run) {
        std::vector<float> values;
        for (int64_t i = k; i < std::min(k + run, depth); ++i)
          values.push_back(static_cast<float>(reals.at(row * depth + i)));
        visit(values, std::ranges::all_of(values, [](float x) { return std::isfinite(x); }));
      }
    }
  };
  std::vector<Scaled> all;
  for (int64_t first_row = 0; first_row < reals.size() / depth; first_row += matrix_rows) {
    float low = 0;
    float high = 0;
    const auto widen = [&](const std::vector<float>& values, bool is_finite) {
      if (!is_finite) return;
      low = std::min(low, std::ranges::min(values));
      high = std::max(high, std::ranges::max(values));
    };
    for_each_run(first_row, matrix_rows, widen);
    for_each_run(first_row, matrix_rows, [&](const std::vector<float>& values, bool is_finite) {
      if (granularity != Granularity::kPerTensor) low = high = 0;
      widen(values, is_finite);
      const float scale = low == high ? 1
                          : symmetric ? std::max(-low, high) / 127
                                      : (high - low) / 255;
      const double zero = symmetric ? 128 : std::nearbyint(-low / scale);
      for (const float value : values) {
        const double steps =
            std::clamp<double>(std::nearbyint(value * (1 / scale)), -zero, 255 - zero);
        all.push_back(is_finite ? Scaled{steps, scale} : Scaled{0, std::nan("")});
      }
    });
  }
  return all;
}

ScaledInput::ScaledInput(Random& random, const InputForm& form, const std::vector<int64_t>& batch,
                         int64_t rows, int64_t depth, int64_t gap, bool symmetric,
                         bool ranges_per_matrix)
    : lines(random, batch, rows, depth, form.transposed, gap, form.type) {
  if (form.sharing == Sharing::kTensor) granularity = Granularity::kPerTensor;
  if (form.sharing == Sharing::kBlock) granularity = Granularity::kPerBlock;
  const GuardedTensor& tensor = lines.tensor;
  if (!is_float(form.type)) {
    const int middle = form.type == kUInt8 && !symmetric ? 128 : 0;
    lines.choose_quantization(random, form.sharing, 0.02, form.has_zero_points && !symmetric,
                              middle);
    values = lines.values();
    return;
  }
  const int64_t all_rows = tensor.size() / depth;
  // Rows and blocks differ in size, as a transformer's do.
  double size = 1;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (i % depth % 32 == 0) size = random.pick({1.0, 0.3, -1.0, 0.01});
    tensor.set(i, tensor.at(i) * size);
  }
  if (form.has_odd_rows) {
    const int64_t zeros = random.integer(0, all_rows - 1);
    for (int64_t k = 0; k < depth; ++k) tensor.set(zeros * depth + k, 0);
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    tensor.set(random.integer(0, tensor.size() - 1),
               random.pick({std::nan(""), kInfinity, -kInfinity}));
  }
  if (form.is_unquantized) {
    granularity = Granularity::kUnquantized;
    for (int64_t i = 0; i < tensor.size(); ++i) values.push_back({tensor.at(i), 1});
    return;
  }
  values =
      quantize_in_plain_loops(tensor, granularity, symmetric || form.sharing == Sharing::kBlock,
                              ranges_per_matrix ? rows : all_rows);
}

ScaledWeights::ScaledWeights(Random& random, const WeightForm& form,
                             const std::vector<int64_t>& batch, int64_t depth, int64_t columns)
    : blocks{.depth = depth, .columns = columns} {
  // Typical results are near 1, where activations bend and outputs do not saturate.
  const double scale = 0.01 / std::sqrt(static_cast<double>(depth));
  if (form.format) {
    blocks.format = *form.format;
    blocks.format == Format::kMatMulNBits ? make_blocks(random, form, scale)
                                          : make_gguf_blocks(random, scale);
    return;
  }
  lines.emplace(random, batch, columns, depth, !form.transposed, 0, form.type);
  lines->choose_quantization(random, form.sharing, scale, form.zero_point_type.has_value(),
                             form.type == kUInt8 ? 128 : 0);
  values = lines->values();
}

const GuardedTensor& ScaledWeights::make_data(Random& random, int64_t bytes) {
  const GuardedTensor& data = memory_.emplace_back(kUInt8, Shape{bytes});
  data.fill(random);
  blocks.data = {static_cast<const std::uint8_t*>(data.view.data), static_cast<std::size_t>(bytes)};
  return data;
}

void ScaledWeights::make_gguf_blocks(Random& random, double scale) {
  const GgufLayout& layout = layout_of(blocks.format);
  const int64_t count = blocks_in(blocks.depth, layout.size);
  const GuardedTensor& data = make_data(random, blocks.columns * count * layout.bytes);
  const GuardedTensor halves(kFloat16, {blocks.columns * count * layout.halves});
  halves.fill(random, -1.25 * layout.stretch * scale, 1.875 * layout.stretch * scale);
  for (int64_t i = 0; i < blocks.columns * count; ++i) {
    if (layout.halves == 0) {
      data.set(i * layout.bytes, std::ilogb(layout.stretch * scale) + random.real(125, 129));
      continue;
    }
    std::memcpy(static_cast<char*>(data.view.data) + i * layout.bytes + layout.first_half,
                static_cast<char*>(halves.view.data) + 2 * layout.halves * i, 2 * layout.halves);
  }
  for (int64_t column = 0; column < blocks.columns; ++column) {
    for (int64_t k = 0; k < blocks.depth; ++k) {
      const int64_t block = column * count + k / layout.size;
      values.push_back(gguf_weight(blocks.format, blocks.data.subspan(block * layout.bytes),
                                   static_cast<int>(k % layout.size)));
    }
  }
}

void ScaledWeights::make_blocks(Random& random, const WeightForm& form, double scale) {
  const int bits = blocks.bits = form.bits;
  const int size = blocks.block_size = form.block_size;
  const int64_t count = blocks_in(blocks.depth, size);
  const int64_t block_bytes = size * bits / 8;
  const GuardedTensor& data = make_data(random, blocks.columns * count * block_bytes);
  const GuardedTensor& scales = memory_.emplace_back(form.scale_type, Shape{blocks.columns, count});
  scales.fill(random, bits == 4 ? -20 * scale : -scale, bits == 4 ? 30 * scale : 2 * scale);
  blocks.scales = scales.view;
  const GuardedTensor* points = nullptr;
  if (const std::optional<DataType> type = form.zero_point_type) {
    points = &memory_.emplace_back(
        *type, Shape{blocks.columns, type == kUInt8 ? blocks_in(count * bits, 8) : count});
    type == kUInt8 ? points->fill(random) : points->fill(random, 0, (1 << bits) - 1);
    blocks.zero_points = points->view;
  }

  const auto code_in = [&](const GuardedTensor& bytes, int64_t first, int64_t i) {
    if (bits == 8) return bytes.at(first + i);
    const double byte = bytes.at(first + i / 2);
    return i % 2 == 0 ? std::fmod(byte, 16) : std::floor(byte / 16);
  };
  for (int64_t column = 0; column < blocks.columns; ++column) {
    for (int64_t k = 0; k < blocks.depth; ++k) {
      const int64_t block = column * count + k / size;
      const double code = code_in(data, block * block_bytes, k % size);
      double zero = 1 << (bits - 1);
      if (points != nullptr) {
        zero = points->view.type == kUInt8
                   ? code_in(*points, column * points->view.shape[1], k / size)
                   : points->at(block);
      }
      values.push_back({code - zero, scales.at(block)});
    }
  }
}

}  // namespace qfuse::test
