#include "primitives/product/drivers/gemm/quad_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <vector>

#include "primitives/product/weights/chains.h"
#include "primitives/product/weights/pack.h"

namespace qfuse::detail {
namespace {

// Where a panel has a weight.
std::int64_t place_in_panel(std::int64_t row, std::int64_t column) {
  return (row / 4 * kChunk + column) * 4 + row % 4;
}

void visit_excesses(const QuadLayout::Sizes& s, const std::int8_t* plain,
                    const ExcessVisitor& visit) {
  if (s.chain > 0) for_each_excess(plain, s.depth, s.groups * s.columns, s.chain, visit);
}

}  // namespace

bool QuadLayout::same_as(const WeightLayout& other) const {
  const auto* quads = dynamic_cast<const QuadLayout*>(&other);
  return quads != nullptr && quads->sizes_ == sizes_;
}

std::string QuadLayout::description() const {
  const Sizes& s = sizes_;
  return fmt::format("quads {} {} {} {} {}", s.groups, s.columns, s.depth, s.padded_depth, s.chain);
}

std::size_t QuadLayout::bytes_for(const std::int8_t* plain) const {
  std::size_t count = 0;
  visit_excesses(sizes_, plain, [&](std::int64_t, std::int64_t, int) { ++count; });
  return bytes() + count * sizeof(Remainder);
}

void QuadLayout::pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const {
  const Sizes& s = sizes_;
  auto* panels = reinterpret_cast<std::int8_t*>(packed);
  const int tasks = executor.tasks_for(s.index_offset(), kPackedBytesPerTask);
  executor.for_each(tasks, s.panels(), [&](int /*task*/, std::int64_t panel) {
    const std::int64_t column = panel % s.group_panels * kChunk;
    const ByteMatrix all{reinterpret_cast<const std::uint8_t*>(plain), s.groups * s.columns};
    pack_quads({all.from(0, panel / s.group_panels * s.columns + column), 0, s.depth,
                s.padded_depth, std::min(kChunk, s.columns - column)},
               panels + panel * s.panel_bytes());
  });

  std::vector<std::vector<Remainder>> lists(s.panels() * kLists);
  visit_excesses(s, plain, [&](std::int64_t row, std::int64_t of_all, int amount) {
    const std::int64_t panel = of_all / s.columns * s.group_panels + of_all % s.columns / kChunk;
    const std::int64_t column = of_all % s.columns % kChunk;
    std::int8_t& weight = panels[panel * s.panel_bytes() + place_in_panel(row, column)];
    weight = static_cast<std::int8_t>(weight - amount);
    lists[panel * kLists + (amount < 0 ? 2 : 0) + (column >= kChunk / 2)].push_back(
        {static_cast<std::uint8_t>(std::abs(amount)), static_cast<std::uint8_t>(column),
         static_cast<std::uint16_t>(row)});
  });
  auto* index = reinterpret_cast<std::uint32_t*>(packed + s.index_offset());
  auto* remainders = reinterpret_cast<Remainder*>(packed + s.remainders_offset());
  std::uint32_t count = 0;
  for (const std::vector<Remainder>& list : lists) {
    *index++ = count;
    std::ranges::copy(list, remainders + count);
    count += static_cast<std::uint32_t>(list.size());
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
        out[k * stride + i] = panels[place_in_panel(k, i)];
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
