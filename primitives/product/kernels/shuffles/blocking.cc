#include "primitives/product/kernels/shuffles/blocking.h"

#include <algorithm>
#include <numeric>

#include "lib/support/integers.h"
#include "primitives/product/kernel.h"
#include "primitives/product/weights/panel_layout.h"

namespace qfuse::detail {
namespace {

constexpr std::int64_t kLoadBytes = 16;

std::int64_t pixels_in_fold(const Problem& p) { return kChunk / std::gcd(kChunk, p.out_channels); }

// A run is the taps that are paired with each other: those that are evenly spaced in memory.
PanelLayout::Sizes panel_sizes(const Problem& p) {
  std::int64_t run = p.group_channels();
  if (run == 1) {
    run = p.x.window > 1 ? p.x.window : p.y.window;
  } else if (p.groups == 1 && p.x.dilation == 1) {
    run *= p.x.window;
  }
  return {.columns = pixels_in_fold(p) * p.out_channels,
          .runs = p.depth() / run,
          .run_length = run,
          .padded_run_length = round_up(run, 2)};
}

/// Panels of the weights, repeated for each pixel of a fold.
class FoldLayout final : public WeightLayout {
 public:
  explicit FoldLayout(const Problem& p)
      : panels_(panel_sizes(p)),
        depth_(p.depth()),
        columns_(p.out_channels),
        pixels_(pixels_in_fold(p)) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    return dynamic_cast<const FoldLayout*>(&other) != nullptr;
  }
  [[nodiscard]] std::size_t bytes() const override { return panels_.bytes(); }

  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override {
    std::vector<std::int8_t> repeated(depth_ * pixels_ * columns_);
    for (std::int64_t i = 0; i < depth_ * pixels_; ++i) {
      std::copy_n(plain + i / pixels_ * columns_, columns_, &repeated[i * columns_]);
    }
    panels_.pack(executor, repeated.data(), packed);
  }

  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    std::vector<std::int8_t> repeated(depth_ * pixels_ * columns_);
    panels_.unpack(packed, repeated.data());
    for (std::int64_t k = 0; k < depth_; ++k) {
      std::copy_n(&repeated[k * pixels_ * columns_], columns_, plain + k * columns_);
    }
  }

 private:
  PanelLayout panels_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t pixels_;
};

// Where the window of a fold's `column` starts, from that of its first.
std::int64_t lane_offset(const Problem& p, std::int64_t x_stride, std::int64_t column) {
  return column / p.out_channels * x_stride * p.channels +
         column % p.out_channels / p.group_out_channels() * p.group_channels();
}

}  // namespace

bool ShuffleBlocking::fits(const Problem& problem) {
  constexpr std::int64_t kLargestCopy = 1 << 20;
  constexpr std::int64_t kMostColumns = 4096;
  const Problem p = problem.as_row();
  return capped_product({p.y.span(), p.x.span() + kChunk * p.x.stride, p.channels}) <=
             kLargestCopy &&
         pixels_in_fold(p) * p.out_channels <= kMostColumns && p.depth() <= kMostColumns;
}

std::int64_t ShuffleBlocking::loads_per_vector(const Problem& p) {
  // A tall image may be walked along its other axis.
  const std::int64_t stride = p.x.window == 1 ? std::max(p.x.stride, p.y.stride) : p.x.stride;
  return std::min<std::int64_t>(divide_up(lane_offset(p, stride, 7) + 2, kLoadBytes), 8);
}

std::shared_ptr<const WeightLayout> ShuffleBlocking::layout(const Problem& problem) {
  return std::make_shared<FoldLayout>(problem);
}

ShuffleBlocking::ShuffleBlocking(const Problem& problem, int lanes)
    : y(problem.as_row().y),
      x(problem.as_row().x),
      fold_pixels(pixels_in_fold(problem)),
      fold_columns(fold_pixels * problem.out_channels),
      tasks(useful_threads(problem)) {
  cut_into_items(problem);
  const auto offset_of = [&](std::int64_t k) {
    const std::int64_t tap = k / problem.group_channels();
    const std::int64_t pixel =
        tap / x.window * y.dilation * copy_width + tap % x.window * x.dilation;
    return static_cast<std::int32_t>(pixel * problem.channels + k % problem.group_channels());
  };
  const PanelLayout::Sizes sizes = panel_sizes(problem);
  for (std::int64_t run = 0; run < sizes.runs; ++run) {
    for (std::int64_t k = 0; k < sizes.run_length; k += 2) {
      pair_offsets.push_back(offset_of(run * sizes.run_length + k));
    }
  }
  const std::int64_t pair_distance = sizes.run_length > 1 ? offset_of(1) : 0;
  plan_loads(problem, lanes, pair_distance);

  // The last tap of an odd run has a partner whose weight is 0.
  const std::int64_t copy_rows = (band_rows - 1) * y.stride + y.span();
  copy = scratch.add<std::uint8_t>(copy_rows * copy_width * problem.channels + pair_distance +
                                   kLoadBytes);
  epilogue_arrays = scratch.add<std::byte>(fold_pixels > 1 ? epilogue_bytes(fold_columns) : 0);
  column_terms = scratch.add<std::int32_t>(fold_columns);
  sums = scratch.add<std::int32_t>(strip_folds * fold_columns);
}

void ShuffleBlocking::cut_into_items(const Problem& p) {
  constexpr std::int64_t kCopyBytes = 64 << 10;
  constexpr std::int64_t kStripSums = 2048;
  constexpr std::int64_t kItemsPerTask = 4;
  const std::int64_t wanted = tasks == 1 ? 1 : tasks * kItemsPerTask;
  const std::int64_t folds = divide_up(x.output, fold_pixels);
  const std::int64_t fold_bytes = fold_pixels * x.stride * p.channels;
  // Several rows of windows fit the copy, so that few input rows are copied twice.
  const std::int64_t least_rows = (std::min<std::int64_t>(y.output, 8) - 1) * y.stride + y.span();
  const std::int64_t most_folds =
      std::min(kCopyBytes / least_rows / fold_bytes, divide_up(folds * y.output * p.batch, wanted));
  stretch_folds = std::min(folds, balanced(folds, std::max<std::int64_t>(most_folds, 4), 4));
  stretches = divide_up(folds, stretch_folds);
  strip_folds = std::min(stretch_folds, round_up(divide_up(kStripSums, fold_columns), 4));
  copy_width = (stretch_folds * fold_pixels - 1) * x.stride + x.span();

  const std::int64_t spare_rows = 2 * kCopyBytes / (copy_width * p.channels) - y.span();
  const std::int64_t most_rows = std::min(std::max<std::int64_t>(spare_rows, 0) / y.stride + 1,
                                          divide_up(y.output * p.batch * stretches, wanted));
  band_rows = balanced(y.output, most_rows, 1);
  bands = divide_up(y.output, band_rows);
  items = p.batch * bands * stretches;
  tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));
}

void ShuffleBlocking::plan_loads(const Problem& p, int lanes, std::int64_t pair_distance) {
  const auto wanted_byte = [&](std::int64_t vector, int slot) {
    return lane_offset(p, x.stride, vector * lanes + slot / 2) + slot % 2 * pair_distance;
  };
  std::vector<std::vector<std::int64_t>> starts(fold_columns / lanes);
  for (std::int64_t vector = 0; vector < std::ssize(starts); ++vector) {
    std::vector<std::int64_t> bytes(2 * static_cast<std::size_t>(lanes));
    for (int slot = 0; slot < 2 * lanes; ++slot) bytes[slot] = wanted_byte(vector, slot);
    std::ranges::sort(bytes);
    std::vector<std::int64_t>& own = starts[vector];
    for (const std::int64_t byte : bytes) {
      if (own.empty() || byte >= own.back() + kLoadBytes) own.push_back(byte);
    }
    loads = std::max(loads, std::ssize(own));
  }
  constexpr std::uint8_t kZero = 0x80;
  for (std::int64_t vector = 0; vector < std::ssize(starts); ++vector) {
    for (std::int64_t load = 0; load < loads; ++load) {
      // Repeating a load does no harm, since their bytes are joined with OR.
      const std::int64_t start = starts[vector][std::min(load, std::ssize(starts[vector]) - 1)];
      load_offsets.push_back(static_cast<std::int32_t>(start));
      for (int slot = 0; slot < 2 * lanes; ++slot) {
        const std::int64_t index = wanted_byte(vector, slot) - start;
        shuffles.push_back(index >= 0 && index < kLoadBytes ? static_cast<std::uint8_t>(index)
                                                            : kZero);
        shuffles.push_back(kZero);
      }
    }
  }
}

}  // namespace qfuse::detail
