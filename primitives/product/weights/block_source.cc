#include "primitives/product/weights/block_source.h"

#include <array>
#include <bit>
#include <cstring>
#include <string>

#include "lib/cache/packed_weights.h"
#include "lib/support/fail.h"
#include "lib/support/hash.h"
#include "lib/tensor/checks.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

using Format = BlockWeights::Format;

static_assert(std::endian::native == std::endian::little, "as the formats of model files are");

constexpr std::uint32_t kLowHalves = 0x0F0F0F0F;
constexpr DataTypes kRealTypes = {DataType::kFloat32, DataType::kBFloat16, DataType::kFloat16};

BlockNumber number_of(DataType type) {
  if (type == DataType::kUInt8) return BlockNumber::kByte;
  if (type == DataType::kFloat32) return BlockNumber::kFloat32;
  return type == DataType::kFloat16 ? BlockNumber::kFloat16 : BlockNumber::kBFloat16;
}

template <typename T>
T read(const void* from, std::int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(from) + offset, sizeof(value));
  return value;
}

// A real value's upper 16 bits hold its exponent, which is all ones for a NaN and an infinity.
void check_finite(std::string_view name, const char* what, BlockNumber number, const void* data,
                  std::int64_t step, const BlockPanels& panels) {
  const int exponent = number == BlockNumber::kFloat16 ? 0x7C00 : 0x7F80;
  const std::int64_t blocks = panels.blocks();
  for (std::int64_t i = 0; i < panels.columns * blocks; ++i) {
    if ((read<std::uint16_t>(data, i * step + bytes_of(number) - 2) & exponent) != exponent)
      continue;
    fail(name, "has a NaN or an infinity as the {} of block {} of column {}, expected a finite one",
         what, i % blocks, i / blocks);
  }
}

void check_per_block(const TensorArgument& tensor, const char* what, DataTypes allowed,
                     const BlockPanels& panels) {
  const std::int64_t count = check_dense(tensor, allowed);
  const bool is_packed = tensor.type == DataType::kUInt8;
  const std::int64_t per_column =
      is_packed ? divide_up(panels.blocks() * panels.format.bits, 8) : panels.blocks();
  if (count != panels.columns * per_column ||
      (tensor.shape.rank() > 1 && tensor.shape[0] != panels.columns)) {
    fail(tensor.name, "has shape {}, expected [{}, {}] for {} blocks in each column",
         to_string(tensor.shape), panels.columns, per_column, panels.blocks());
  }
  if (is_packed) return;
  const BlockNumber number = number_of(tensor.type);
  check_finite(tensor.name, what, number, tensor.data, bytes_of(number), panels);
}

std::string field(std::string_view name, std::string_view member) {
  return fmt::format("{}.{}", name, member);
}

BlockFormat check_format(std::string_view name, const BlockWeights& weights) {
  if (weights.format == Format::kQ4_0 || weights.format == Format::kQ8_0) {
    if (weights.scales.data != nullptr || weights.zero_points) {
      fail(field(name, weights.zero_points ? "zero_points" : "scales"),
           "is given, expected none since GGUF's blocks hold their own scales and no zero point");
    }
    return {static_cast<std::uint8_t>(weights.format == Format::kQ4_0 ? 4 : 8), 5,
            BlockNumber::kFloat16};
  }
  if (weights.format != Format::kMatMulNBits) {
    fail(field(name, "format"), "is {}, expected a value of BlockWeights::Format",
         static_cast<int>(weights.format));
  }
  if (weights.bits != 4 && weights.bits != 8) {
    const bool exists = weights.bits >= 1 && weights.bits < 8;
    throw_error(exists ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument, field(name, "bits"),
                fmt::format("is {}, expected 4 or 8", weights.bits));
  }
  const auto size = static_cast<unsigned>(std::max(weights.block_size, 0));
  if (const bool exists = size >= 16 && std::has_single_bit(size); !exists || size > 256) {
    throw_error(exists ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
                field(name, "block_size"),
                fmt::format("is {}, expected a power of two from 16 to 256", weights.block_size));
  }
  return {static_cast<std::uint8_t>(weights.bits),
          static_cast<std::uint8_t>(std::countr_zero(size)), number_of(weights.scales.type),
          weights.zero_points ? number_of(weights.zero_points->type) : BlockNumber::kNone};
}

void check_sizes(std::string_view name, const BlockPanels& panels) {
  const auto check = [&](const char* member, std::int64_t size) {
    if (size < 1) fail(field(name, member), "is {}, expected 1 or more", size);
    if (size > limits::kMaxChannels) {
      unsupported(field(name, member), "is {}, the limit is {}", size, limits::kMaxChannels);
    }
  };
  check("depth", panels.depth);
  check("columns", panels.columns);
  if (panels.bytes() > limits::kMaxBufferBytes) {
    unsupported(name, "would take {} bytes, the limit is {}", panels.bytes(),
                limits::kMaxBufferBytes);
  }
}

// Moves each of four nibbles to the low half of a byte of its own.
std::uint32_t spread(std::uint32_t nibbles) {
  nibbles = (nibbles | nibbles << 8) & 0x00FF00FF;
  return (nibbles | nibbles << 4) & kLowHalves;
}

// GGUF has the scale before the codes.
std::int64_t given_block_bytes(Format format, const BlockPanels& panels) {
  return format == Format::kMatMulNBits ? 4 * panels.lines() : panels.record_bytes();
}

}  // namespace

BlockSource::BlockSource(std::string_view name, const BlockWeights& weights)
    : weights_(weights), panels_{check_format(name, weights), weights.depth, weights.columns} {
  check_sizes(name, panels_);
  const std::int64_t block_bytes = given_block_bytes(weights.format, panels_);
  const std::int64_t bytes = weights.columns * panels_.blocks() * block_bytes;
  const std::string data = field(name, "data");
  if (std::ssize(weights.data) != bytes) {
    fail(data, "has {} bytes, expected {}: {} columns of {} blocks of {} bytes",
         weights.data.size(), bytes, weights.columns, panels_.blocks(), block_bytes);
  }
  if (weights.data.data() == nullptr) fail(data, "is null, expected {} bytes", bytes);
  if (weights.format != Format::kMatMulNBits) {
    check_finite(data, "scale", BlockNumber::kFloat16, weights.data.data(), block_bytes, panels_);
    return;
  }
  check_per_block({field(name, "scales"), weights.scales}, "scale", kRealTypes, panels_);
  if (!weights.zero_points) return;
  using enum DataType;
  check_per_block({field(name, "zero_points"), *weights.zero_points}, "zero point",
                  {kUInt8, kFloat32, kBFloat16, kFloat16}, panels_);
}

std::uint64_t BlockSource::hash(std::uint64_t seed) const {
  const std::array<std::int64_t, 5> sizes{static_cast<int>(weights_.format), panels_.format.bits,
                                          panels_.format.size(), panels_.depth, panels_.columns};
  seed = hash_values(weights_.data, hash_values(sizes, seed));
  if (weights_.format == Format::kMatMulNBits) seed = hash_of_tensor({"", weights_.scales}, seed);
  return weights_.zero_points ? hash_of_tensor({"", *weights_.zero_points}, seed) : seed;
}

void BlockSource::copy_to(const BlockPanels& layout, std::int64_t first, std::int64_t step,
                          std::byte* data) const {
  for (std::int64_t column = 0; column < panels_.columns; ++column) {
    BlockPanels::Place place = layout.place_of(first + column * step, 0);
    const std::int64_t record_bytes = place.line_step / 4 * layout.record_bytes();
    for (std::int64_t block = 0, end = panels_.blocks(); block < end; ++block) {
      copy_block(column, block, place, data + block * record_bytes);
    }
  }
}

void BlockSource::copy_block(std::int64_t column, std::int64_t block,
                             const BlockPanels::Place& place, std::byte* data) const {
  const BlockFormat format = panels_.format;
  const std::int64_t index = column * panels_.blocks() + block;
  const std::uint8_t* given =
      weights_.data.data() + index * given_block_bytes(weights_.format, panels_);
  const auto copy_number = [&](BlockNumber number, const void* from, std::int64_t at,
                               std::byte* to) {
    const auto* bytes = static_cast<const std::byte*>(from) + at * bytes_of(number);
    number == BlockNumber::kFloat32 ? std::memcpy(to, bytes, 4) : std::memcpy(to, bytes, 2);
  };
  const auto write_lines = [&](const auto& line_of) {
    for (std::int64_t line = 0, end = panels_.lines(); line < end; ++line) {
      const std::uint32_t codes = line_of(line);
      std::memcpy(data + place.first_line + line * place.line_step, &codes, sizeof(codes));
    }
  };
  const auto word = [&](std::int64_t i) { return read<std::uint32_t>(given, 4 * i); };

  if (weights_.format != Format::kMatMulNBits) {
    copy_number(BlockNumber::kFloat16, given, 0, data + place.scale);
    given += sizeof(Float16);
    if (format.bits == 8) return write_lines([&](std::int64_t i) { return word(i) ^ 0x80808080; });
    return write_lines([&](std::int64_t i) {
      const auto half = [&](std::int64_t at) { return word(at) >> (i / 2 * 4) & kLowHalves; };
      return half(i % 2 * 2) | half(i % 2 * 2 + 1) << 4;
    });
  }
  copy_number(format.scales, weights_.scales.data, index, data + place.scale);
  if (const auto& points = weights_.zero_points; points && points->type == DataType::kUInt8) {
    const std::int64_t bit =
        column * round_up(panels_.blocks() * format.bits, 8) + block * format.bits;
    data[place.zero_point] = read<std::byte>(points->data, bit / 8) >> (bit % 8) &
                             static_cast<std::byte>((1 << format.bits) - 1);
  } else if (points) {
    copy_number(format.zero_points, points->data, index, data + place.zero_point);
  }
  if (format.bits == 8) return write_lines(word);
  write_lines(
      [&](std::int64_t i) { return spread(word(i) & 0xFFFF) | spread(word(i) >> 16) << 4; });
}

Buffer make_room(const BlockPanels& layout) {
  Buffer room = room_for_weights(layout.bytes());
  std::memset(room.data() + room.size() - BlockPanels::kSlack, 0, BlockPanels::kSlack);
  return room;
}

Buffer to_blocks(const BlockPanels& layout, const std::int8_t* plain,
                 std::span<const std::int32_t> zero_points) {
  Buffer room = make_room(layout);
  const auto unsigned_code = [](std::int32_t value) { return static_cast<std::byte>(value + 128); };
  const std::int64_t size = layout.format.size();
  for (std::int64_t block = 0; block < layout.blocks(); ++block) {
    for (std::int64_t column = 0; column < layout.columns; ++column) {
      const BlockPanels::Place place = layout.place_of(column, block);
      if (!zero_points.empty()) room.data()[place.zero_point] = unsigned_code(zero_points[column]);
      for (std::int64_t i = 0, k = block * size; i < size; ++i, ++k) {
        room.data()[place.first_line + (i >> 2) * place.line_step + (i & 3)] =
            unsigned_code(k < layout.depth ? plain[k * layout.columns + column] : 0);
      }
    }
  }
  return room;
}

}  // namespace qfuse::detail
