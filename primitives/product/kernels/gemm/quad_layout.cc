#include "primitives/product/kernels/gemm/quad_layout.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <vector>

#include "primitives/product/weights/pack.h"

namespace qfuse::detail {
namespace {

// 255 times a pair's sum must fit 16 bits.
constexpr int kLargestPair = 128;
constexpr int kLargestRemainder = 127;
constexpr std::int64_t kRowBytes = 4 * kChunk;

// Only -128 with -128 needs two.
std::uint8_t remainders_of(int first, int second) {
  const auto sum = static_cast<std::int16_t>(first + second);
  return static_cast<std::uint8_t>((sum > kLargestPair) + (sum < -kLargestPair) +
                                   (sum < -kLargestPair - kLargestRemainder));
}

using Lists = std::array<std::vector<Remainder>, QuadLayout::kLists>;

// A row has the weights from `depth` to `depth + 3` of a panel.
void trim_row(std::int8_t* row, std::int64_t depth, Lists& lists) {
  std::uint8_t any = 0;
  for (std::int64_t i = 0; i < kRowBytes; i += 2) any |= remainders_of(row[i], row[i + 1]);
  for (std::int64_t i = 0; i < kRowBytes && any != 0; i += 2) {
    while (std::abs(row[i] + row[i + 1]) > kLargestPair) {
      const int excess = std::min(std::abs(row[i] + row[i + 1]) - kLargestPair, kLargestRemainder);
      const std::int64_t larger = std::abs(row[i]) >= std::abs(row[i + 1]) ? i : i + 1;
      const bool negative = row[larger] < 0;
      row[larger] = static_cast<std::int8_t>(row[larger] + (negative ? excess : -excess));
      lists[2 * negative + (i >= kRowBytes / 2)].push_back(
          {static_cast<std::uint8_t>(excess), static_cast<std::uint8_t>(i / 4),
           static_cast<std::uint16_t>(depth + larger % 4)});
    }
  }
}

}  // namespace

bool QuadLayout::same_as(const WeightLayout& other) const {
  const auto* quads = dynamic_cast<const QuadLayout*>(&other);
  return quads != nullptr && quads->sizes_ == sizes_;
}

std::size_t QuadLayout::bytes_for(const std::int8_t* plain) const {
  const std::int64_t columns = sizes_.groups * sizes_.columns;
  std::size_t count = 0;
  for (std::int64_t k = 0; k + 1 < sizes_.depth && sizes_.trims; k += 2, plain += 2 * columns) {
    std::uint32_t in_row = 0;
    for (std::int64_t i = 0; i < columns; ++i)
      in_row += remainders_of(plain[i], plain[columns + i]);
    count += in_row;
  }
  return bytes() + count * sizeof(Remainder);
}

void QuadLayout::pack(const Executor& /*executor*/, const std::int8_t* plain,
                      std::byte* packed) const {
  const Sizes& s = sizes_;
  auto* panels = reinterpret_cast<std::int8_t*>(packed);
  auto* index = reinterpret_cast<std::uint32_t*>(packed + s.index_offset());
  auto* remainders = reinterpret_cast<Remainder*>(packed + s.remainders_offset());
  std::uint32_t count = 0;
  Lists lists;
  for (std::int64_t panel = 0; panel < s.panels(); ++panel, panels += s.panel_bytes()) {
    const std::int64_t column = panel % s.group_panels * kChunk;
    const ByteMatrix all{reinterpret_cast<const std::uint8_t*>(plain), s.groups * s.columns};
    pack_quads({all.from(0, panel / s.group_panels * s.columns + column), 0, s.depth,
                s.padded_depth, std::min(kChunk, s.columns - column)},
               panels);
    for (std::int64_t k = 0; k < s.depth && s.trims; k += 4)
      trim_row(panels + k * kChunk, k, lists);
    for (std::vector<Remainder>& list : lists) {
      *index++ = count;
      std::ranges::copy(list, remainders + count);
      count += static_cast<std::uint32_t>(list.size());
      list.clear();
    }
  }
  *index = count;
}

void QuadLayout::unpack(const std::byte* packed, std::int8_t* plain) const {
  const Sizes& s = sizes_;
  const auto* panels = reinterpret_cast<const std::int8_t*>(packed);
  const auto* index = reinterpret_cast<const std::uint32_t*>(packed + s.index_offset());
  const auto* remainders = reinterpret_cast<const Remainder*>(packed + s.remainders_offset());
  const std::int64_t stride = s.groups * s.columns;
  for (std::int64_t panel = 0; panel < s.panels(); ++panel, panels += s.panel_bytes()) {
    const std::int64_t column = panel % s.group_panels * kChunk;
    std::int8_t* out = plain + panel / s.group_panels * s.columns + column;
    for (std::int64_t k = 0; k < s.depth; ++k) {
      for (std::int64_t i = 0; i < std::min(kChunk, s.columns - column); ++i) {
        out[k * stride + i] = panels[k / 4 * kRowBytes + 4 * i + k % 4];
      }
    }
    for (int list = 0; list < kLists; ++list, ++index) {
      for (const Remainder r : std::span(remainders + index[0], remainders + index[1])) {
        std::int8_t& weight = out[r.row * stride + r.column];
        weight = static_cast<std::int8_t>(weight + (list < 2 ? r.magnitude : -r.magnitude));
      }
    }
  }
}

}  // namespace qfuse::detail
