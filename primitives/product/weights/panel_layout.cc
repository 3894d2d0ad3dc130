#include "primitives/product/weights/panel_layout.h"

#include <algorithm>
#include <cstring>

#include "primitives/product/epilogue/epilogue.h"

namespace qfuse::detail {
namespace {

// Written so that the compiler makes two vector interleaves of it.
void interleave_chunk(const std::uint8_t* __restrict first, const std::uint8_t* __restrict second,
                      std::uint8_t flip, std::int8_t* __restrict pairs) {
#pragma GCC unroll 1
  for (std::int64_t i = 0; i < kChunk; ++i) {
    pairs[2 * i] = static_cast<std::int8_t>(first[i] ^ flip);
    pairs[2 * i + 1] = static_cast<std::int8_t>(second[i] ^ flip);
  }
}

}  // namespace

void pack_panel(const ByteMatrix& source, std::uint8_t flip, std::int64_t depth,
                std::int64_t padded_depth, std::int64_t columns, std::int8_t* panel) {
  const ByteMatrix in = source;
  std::int64_t k = 0;
  if (in.column_step == 1 && columns == kChunk) {
    for (; k + 1 < depth; k += 2) {
      interleave_chunk(in.from(k, 0).data, in.from(k + 1, 0).data, flip, panel + k * kChunk);
    }
  } else if (in.row_step == 1) {
    // Transposed weights have their pairs side by side already.
    k = depth / 2 * 2;
    const auto both_flips = static_cast<std::uint16_t>(flip * 0x101);
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t i = 0; i < k; i += 2) {
        std::uint16_t pair = 0;
        std::memcpy(&pair, in.data + column * in.column_step + i, 2);
        pair ^= both_flips;
        std::memcpy(panel + i * columns + 2 * column, &pair, 2);
      }
    }
  }
  for (; k < padded_depth; ++k) {
    std::int8_t* out = panel + k / 2 * 2 * columns + k % 2;
    for (std::int64_t column = 0; column < columns; ++column) {
      out[2 * column] = static_cast<std::int8_t>(k < depth ? in.at(k, column) ^ flip : 0);
    }
  }
}

bool PanelLayout::same_as(const WeightLayout& other) const {
  const auto* panels = dynamic_cast<const PanelLayout*>(&other);
  return panels != nullptr && panels->sizes_ == sizes_;
}

std::size_t PanelLayout::bytes() const {
  return sizes_.groups * sizes_.columns * sizes_.runs * sizes_.padded_run_length + kSlack;
}

template <typename Visit>
void PanelLayout::for_each_run(const Visit& visit) const {
  const std::int64_t all_columns = sizes_.groups * sizes_.columns;
  std::int64_t packed = 0;
  for (std::int64_t group_start = 0; group_start < all_columns; group_start += sizes_.columns) {
    for (std::int64_t column = 0; column < sizes_.columns; column += kChunk) {
      const std::int64_t width = std::min(kChunk, sizes_.columns - column);
      for (std::int64_t run = 0; run < sizes_.runs; ++run) {
        visit(run * sizes_.run_length * all_columns + group_start + column, packed, width);
        packed += sizes_.padded_run_length * width;
      }
    }
  }
}

void PanelLayout::pack(const Executor& /*executor*/, const std::int8_t* plain,
                       std::byte* packed) const {
  for_each_run([&](std::int64_t from, std::int64_t to, std::int64_t width) {
    pack_panel(
        {reinterpret_cast<const std::uint8_t*>(plain) + from, sizes_.groups * sizes_.columns}, 0,
        sizes_.run_length, sizes_.padded_run_length, width,
        reinterpret_cast<std::int8_t*>(packed) + to);
  });
  std::memset(packed + bytes() - kSlack, 0, kSlack);
}

void PanelLayout::unpack(const std::byte* packed, std::int8_t* plain) const {
  for_each_run([&](std::int64_t to, std::int64_t from, std::int64_t width) {
    for (std::int64_t k = 0; k < sizes_.run_length; ++k) {
      for (std::int64_t column = 0; column < width; ++column) {
        plain[to + k * sizes_.groups * sizes_.columns + column] =
            static_cast<std::int8_t>(packed[from + (k / 2 * width + column) * 2 + k % 2]);
      }
    }
  });
}

}  // namespace qfuse::detail
