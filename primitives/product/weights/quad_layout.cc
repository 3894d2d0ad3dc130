#include "primitives/product/weights/quad_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/weights/chain_limits.h"
#include "primitives/product/weights/pack.h"

namespace qfuse::detail {
namespace {

class QuadLayout final : public WeightLayout {
 public:
  QuadLayout(const Problem& problem, bool has_limits)
      : sizes_{problem.groups, problem.group_out_channels(), problem.depth(), has_limits} {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    const auto* quads = dynamic_cast<const QuadLayout*>(&other);
    return quads != nullptr && quads->sizes_ == sizes_;
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("quads {} {} {} {}", sizes_.groups, sizes_.columns, sizes_.depth,
                       sizes_.has_limits);
  }

  [[nodiscard]] std::size_t bytes() const override {
    return panels_ * panel_bytes_ + kQuadSlack +
           (sizes_.has_limits ? ChainLimits{sizes_.depth}.bytes() : 0);
  }

  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override {
    const Sizes& s = sizes_;
    auto* panels = reinterpret_cast<std::int8_t*>(packed);
    const int tasks = executor.tasks_for(panels_ * panel_bytes_, kPackedBytesPerTask);
    executor.for_each(tasks, panels_, [&](int /*task*/, std::int64_t panel) {
      const ByteMatrix all{reinterpret_cast<const std::uint8_t*>(plain), s.groups * s.columns};
      pack_quads({all.from(0, first_column(panel)), 0, s.depth, padded_depth_, width(panel)},
                 panels + panel * panel_bytes_);
    });
    std::byte* const end = packed + panels_ * panel_bytes_;
    std::memset(end, 0, packed + bytes() - end);
    if (s.has_limits) find_chain_limits(executor, panels, panels_, padded_depth_, end);
  }

  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    for (std::int64_t panel = 0; panel < panels_; ++panel, packed += panel_bytes_) {
      for (std::int64_t k = 0; k < sizes_.depth; ++k) {
        std::int8_t* row = plain + k * sizes_.groups * sizes_.columns + first_column(panel);
        for (std::int64_t i = 0, end = width(panel); i < end; ++i)
          row[i] = static_cast<std::int8_t>(packed[(k / 4 * kChunk + i) * 4 + k % 4]);
      }
    }
  }

 private:
  struct Sizes {
    friend bool operator==(const Sizes&, const Sizes&) = default;

    std::int64_t groups;
    std::int64_t columns;  ///< Of one group.
    std::int64_t depth;
    bool has_limits;
  };

  [[nodiscard]] std::int64_t first_column(std::int64_t panel) const {
    return panel / group_panels_ * sizes_.columns + panel % group_panels_ * kChunk;
  }
  [[nodiscard]] std::int64_t width(std::int64_t panel) const {
    return std::min(kChunk, sizes_.columns - panel % group_panels_ * kChunk);
  }

  Sizes sizes_;
  std::int64_t padded_depth_ = round_up(sizes_.depth, 4);
  std::int64_t panel_bytes_ = padded_depth_ * kChunk;
  std::int64_t group_panels_ = divide_up(sizes_.columns, kChunk);
  std::int64_t panels_ = sizes_.groups * group_panels_;
};

}  // namespace

std::shared_ptr<const WeightLayout> quad_layout(const Problem& problem, const Cpu& cpu) {
  return std::make_shared<QuadLayout>(problem, !cpu.runs_dots);
}

}  // namespace qfuse::detail
