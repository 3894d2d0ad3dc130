#include "primitives/product/weights/block_source.h"

#include <array>
#include <bit>
#include <cstring>
#include <string>

#include "lib/cache/packed_weights.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/support/hash.h"
#include "lib/tensor/checks.h"
#include "primitives/product/weights/code_lines.h"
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
bool is_finite(BlockNumber number, const void* data, std::int64_t offset) {
  if (number == BlockNumber::kExponent) return read<std::uint8_t>(data, offset) != 0xFF;
  const int exponent = number == BlockNumber::kFloat16 ? 0x7C00 : 0x7F80;
  return (read<std::uint16_t>(data, offset + bytes_of(number) - 2) & exponent) != exponent;
}

void check_finite(std::string_view name, const char* what, BlockNumber number, const void* data,
                  std::int64_t step, const BlockPanels& panels) {
  const std::int64_t blocks = panels.blocks();
  for (std::int64_t i = 0; i < panels.columns * blocks; ++i) {
    if (is_finite(number, data, i * step)) continue;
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
  if (const GgufType* type = gguf_type_of(weights.format)) {
    if (weights.scales.data != nullptr || weights.zero_points) {
      fail(field(name, weights.zero_points ? "zero_points" : "scales"),
           "is given, expected none since GGUF's blocks hold their own scales and no zero point");
    }
    return type->packed();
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

std::int64_t given_block_bytes(const GgufType* type, const BlockPanels& panels) {
  return type != nullptr ? type->bytes : 4 * panels.lines();
}

void copy_number(BlockNumber number, const void* numbers, std::int64_t index, std::byte* to) {
  const auto* from = static_cast<const std::byte*>(numbers) + index * bytes_of(number);
  // With a constant size, each is one move.
  if (number == BlockNumber::kExponent) {
    *to = *from;
  } else {
    number == BlockNumber::kFloat32 ? std::memcpy(to, from, 4) : std::memcpy(to, from, 2);
  }
}

template <int kBits>
void write_32_codes(const std::uint8_t* codes, std::byte* line, std::int64_t line_step) {
  std::array<std::uint32_t, kBits> lines{};
#pragma GCC unroll 24
  for (int i = 0; i < kQuadsOf32 * kMostPieces; ++i) {
    const int quad = i / kMostPieces;
    const CodePiece piece = kCodePieces<kBits>[quad][i % kMostPieces];
    const auto four = read<std::uint32_t>(codes, 4 * std::int64_t{quad});
    lines[piece.line] |= (four & piece.mask * 0x01010101) << piece.shift;
  }
  for (const std::uint32_t four : lines) {
    std::memcpy(line, &four, sizeof(four));
    line += line_step;
  }
}

// The row and the place are copies, since a store of bytes could otherwise change them.
template <int kBits>
void copy_gguf_column(const GgufType& row, const std::uint8_t* given, std::int64_t blocks,
                      BlockPanels::Place place, std::byte* data) {
  const GgufType type = row;
  const BlockPanels layout{type.packed()};
  const std::int64_t lanes = place.line_step / 4;
  const std::int64_t factors = layout.factors_of_32();
  DecodedBlock block;
  for (; blocks > 0; --blocks, given += type.bytes, data += lanes * layout.header_bytes()) {
    copy_number(type.scale, given + type.scale_at(), 0, data + place.scale);
    if (type.has_minimum)
      copy_number(type.scale, given + type.scale_at(), 1, data + place.zero_point);
    type.decode(given + type.fields_at(), block);
    for (std::int64_t step = 0; step < type.size / 32;
         ++step, data += lanes * layout.bytes_of_32()) {
      for (std::int64_t i = 0; i < factors; ++i)
        data[place.first_factor + i * lanes] =
            static_cast<std::byte>(block.factors[step * factors + i]);
      write_32_codes<kBits>(&block.codes[32 * step], data + place.first_line, place.line_step);
    }
  }
}

}  // namespace

BlockSource::BlockSource(std::string_view name, const BlockWeights& weights)
    : weights_(weights),
      gguf_(gguf_type_of(weights.format)),
      panels_{check_format(name, weights), weights.depth, weights.columns} {
  check_sizes(name, panels_);
  const std::int64_t block_bytes = given_block_bytes(gguf_, panels_);
  const std::int64_t bytes = weights.columns * panels_.blocks() * block_bytes;
  const std::string data = field(name, "data");
  if (std::ssize(weights.data) != bytes) {
    fail(data, "has {} bytes, expected {}: {} columns of {} blocks of {} bytes",
         weights.data.size(), bytes, weights.columns, panels_.blocks(), block_bytes);
  }
  if (weights.data.data() == nullptr) fail(data, "is null, expected {} bytes", bytes);
  if (gguf_ != nullptr) {
    const std::uint8_t* scales = weights.data.data() + gguf_->scale_at();
    check_finite(data, "scale", gguf_->scale, scales, block_bytes, panels_);
    if (gguf_->has_minimum) {
      check_finite(data, "minimum", gguf_->scale, scales + bytes_of(gguf_->scale), block_bytes,
                   panels_);
    }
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
  const int bits = layout.format.bits;
  const auto copy_gguf = bits == 4   ? copy_gguf_column<4>
                         : bits == 5 ? copy_gguf_column<5>
                         : bits == 6 ? copy_gguf_column<6>
                                     : copy_gguf_column<8>;
  const std::int64_t blocks = panels_.blocks();
  for (std::int64_t column = 0; column < panels_.columns; ++column) {
    const BlockPanels::Place place = layout.place_of(first + column * step, 0);
    if (gguf_ != nullptr) {
      copy_gguf(*gguf_, &weights_.data[column * blocks * gguf_->bytes], blocks, place, data);
      continue;
    }
    const std::int64_t record_bytes = place.line_step / 4 * layout.record_bytes();
    for (std::int64_t block = 0; block < blocks; ++block)
      copy_block(column, block, place, data + block * record_bytes);
  }
}

void BlockSource::copy_block(std::int64_t column, std::int64_t block,
                             const BlockPanels::Place& place, std::byte* data) const {
  const BlockFormat format = panels_.format;
  const std::int64_t index = column * panels_.blocks() + block;
  const std::uint8_t* given = weights_.data.data() + index * 4 * panels_.lines();
  const auto write_lines = [&](const auto& line_of) {
    for (std::int64_t line = 0, end = panels_.lines(); line < end; ++line) {
      const std::uint32_t codes = line_of(line);
      std::memcpy(data + place.first_line + line * place.line_step, &codes, sizeof(codes));
    }
  };
  const auto word = [&](std::int64_t i) { return read<std::uint32_t>(given, 4 * i); };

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

std::int64_t qfuse::data_bytes(const BlockWeights& weights) {
  using namespace detail;
  return guarded("data_bytes", [&] {
    const BlockPanels panels{check_format("weights", weights), weights.depth, weights.columns};
    check_sizes("weights", panels);
    return panels.columns * panels.blocks() *
           given_block_bytes(gguf_type_of(weights.format), panels);
  });
}
