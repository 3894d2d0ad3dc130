#include "primitives/product/weights/panel_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/weights/pack.h"

namespace qfuse::detail {

bool PanelLayout::same_as(const WeightLayout& other) const {
  const auto* panels = dynamic_cast<const PanelLayout*>(&other);
  return panels != nullptr && panels->sizes_ == sizes_;
}

std::string PanelLayout::description() const {
  const Sizes& s = sizes_;
  return fmt::format("pairs {} {} {} {} {}", s.groups, s.columns, s.runs, s.run_length,
                     s.padded_run_length);
}

std::size_t PanelLayout::bytes() const {
  return sizes_.groups * sizes_.columns * sizes_.runs * sizes_.padded_run_length + kSlack;
}

template <typename Visit>
void PanelLayout::for_each_run(const Executor& executor, const Visit& visit) const {
  const std::int64_t all_columns = sizes_.groups * sizes_.columns;
  const std::int64_t panels = divide_up(sizes_.columns, kChunk);
  const int tasks = executor.tasks_for(static_cast<std::int64_t>(bytes()), kPackedBytesPerTask);
  executor.for_each(tasks, sizes_.groups * panels, [&](int /*task*/, std::int64_t panel) {
    const std::int64_t width = std::min(kChunk, sizes_.columns - panel % panels * kChunk);
    const std::int64_t column = panel / panels * sizes_.columns + panel % panels * kChunk;
    for (std::int64_t run = 0; run < sizes_.runs; ++run) {
      visit(run * sizes_.run_length * all_columns + column,
            (column * sizes_.runs + run * width) * sizes_.padded_run_length, width);
    }
  });
}

void PanelLayout::pack(const Executor& executor, const std::int8_t* plain,
                       std::byte* packed) const {
  for_each_run(executor, [&](std::int64_t from, std::int64_t to, std::int64_t width) {
    const ByteMatrix run{reinterpret_cast<const std::uint8_t*>(plain) + from,
                         sizes_.groups * sizes_.columns};
    pack_pairs({run, 0, sizes_.run_length, sizes_.padded_run_length, width},
               reinterpret_cast<std::int8_t*>(packed) + to);
  });
  std::memset(packed + bytes() - kSlack, 0, kSlack);
}

void PanelLayout::unpack(const std::byte* packed, std::int8_t* plain) const {
  for_each_run(Executor::serial(), [&](std::int64_t to, std::int64_t from, std::int64_t width) {
    for (std::int64_t k = 0; k < sizes_.run_length; ++k) {
      for (std::int64_t column = 0; column < width; ++column) {
        plain[to + k * sizes_.groups * sizes_.columns + column] =
            static_cast<std::int8_t>(packed[from + (k / 2 * width + column) * 2 + k % 2]);
      }
    }
  });
}

}  // namespace qfuse::detail
