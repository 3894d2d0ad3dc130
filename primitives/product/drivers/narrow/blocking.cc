#include "primitives/product/drivers/narrow/blocking.h"

#include <algorithm>
#include <numeric>

#include "lib/support/integers.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

constexpr std::int64_t kLoadBytes = 16;

// Where the window of a fold's `column` starts, from that of its first.
std::int64_t lane_offset(const Problem& p, std::int64_t x_stride, std::int64_t column) {
  return column / p.out_channels * x_stride * p.channels +
         column % p.out_channels / p.group_out_channels() * p.group_channels();
}

}  // namespace

bool NarrowBlocking::fits(const Problem& problem) {
  constexpr std::int64_t kLargestCopy = 1 << 20;
  constexpr std::int64_t kMostColumns = 4096;
  const Problem p = problem.as_row();
  return capped_product({p.y.span(), p.x.span() + kChunk * p.x.stride, p.channels}) <=
             kLargestCopy &&
         pixels_in_fold(p) * p.out_channels <= kMostColumns &&
         p.depth() * pixels_in_fold(p) * p.out_channels <= 4 * kLargestCopy;
}

std::int64_t NarrowBlocking::loads_per_vector(const Problem& p) {
  // A tall image may be walked along its other axis.
  const std::int64_t stride = p.x.window == 1 ? std::max(p.x.stride, p.y.stride) : p.x.stride;
  return std::min<std::int64_t>(divide_up(lane_offset(p, stride, 7) + 2, kLoadBytes), 8);
}

std::int64_t NarrowBlocking::pixels_in_fold(const Problem& p) {
  return kChunk / std::gcd(kChunk, p.out_channels);
}

std::int64_t NarrowBlocking::run_of(const Problem& p) {
  if (p.group_channels() == 1) return p.x.window > 1 ? p.x.window : p.y.window;
  return p.group_channels() * (p.groups == 1 && p.x.dilation == 1 ? p.x.window : 1);
}

double NarrowBlocking::cycles(const Problem& p, const Cpu& cpu, Method method) {
  const double lanes = cpu.vector_bytes / 4.;
  const std::int64_t runs = p.depth() / run_of(p);
  double per_output = 0;
  if (method == Method::kFolds) {
    // Each load is shuffled and merged, for two taps of eight lanes.
    const double loads = real(loads_per_vector(p)) * (cpu.is_wide() ? 1.4 : 1);
    per_output = real(runs * divide_up(run_of(p), 2)) * cycles_of(cpu, 1, 2 * loads + 1) / lanes;
  } else {
    // Runs are padded to whole vectors, and the lanes are added up at the end.
    per_output = real(runs * divide_up(2 * run_of(p), cpu.vector_bytes)) * 0.9 + 3;
  }
  const double copying = real(p.input_pixels() * p.channels) * 2 * kCyclesPerFetchedByte;
  return real(p.rows()) * real(p.out_channels) * (per_output + cycles_per_output(p, cpu, 12)) +
         copying;
}

NarrowBlocking::NarrowBlocking(const Problem& problem, const Cpu& cpu, Method of_method)
    : TaskBlocking(Effort(problem, cycles(problem, cpu, of_method))),
      method(of_method),
      y(problem.as_row().y),
      x(problem.as_row().x),
      fold_pixels(pixels_in_fold(problem)),
      fold_columns(fold_pixels * problem.out_channels),
      run_length(run_of(problem)) {
  cut_into_items(problem);
  const auto offset_of = [&](std::int64_t k) {
    const std::int64_t tap = k / problem.group_channels();
    const std::int64_t pixel =
        tap / x.window * y.dilation * copy_width + tap % x.window * x.dilation;
    return static_cast<std::int32_t>(pixel * problem.channels + k % problem.group_channels());
  };
  for (std::int64_t run = 0; run < problem.depth(); run += run_length) {
    for (std::int64_t k = 0; k < run_length; k += method == Method::kFolds ? 2 : run_length) {
      tap_offsets.push_back(offset_of(run + k));
    }
  }
  // Loads reach past the last window, to bytes whose weights are 0 or whose sums are dropped.
  std::int64_t overread = kRunPixels * x.stride * problem.channels + kRunStep;
  if (method == Method::kFolds) {
    const std::int64_t pair_distance = run_length > 1 ? offset_of(1) : 0;
    plan_loads(problem, cpu.vector_bytes / 4, pair_distance);
    overread = pair_distance + kLoadBytes;
  } else {
    for (std::int64_t i = 0; i < problem.out_channels; ++i) {
      load_offsets.push_back(static_cast<std::int32_t>(lane_offset(problem, x.stride, i)));
    }
  }

  const std::int64_t copy_rows = (band_rows - 1) * y.stride + y.span();
  copy = scratch.add<std::uint8_t>(copy_rows * copy_width * problem.channels + overread);
  epilogue_arrays = scratch.add<std::byte>(fold_pixels > 1 ? epilogue_bytes(fold_columns) : 0);
  column_terms = scratch.add<std::int32_t>(fold_columns);
  sums = scratch.add<std::int32_t>(strip_folds * fold_columns + kRunPixels * problem.out_channels);
}

void NarrowBlocking::cut_into_items(const Problem& p) {
  constexpr std::int64_t kCopyBytes = 64 << 10;
  constexpr std::int64_t kSumsOfStrip = 2048;
  constexpr std::int64_t kItemsOfTask = 4;
  const std::int64_t wanted = effort.tasks == 1 ? 1 : effort.tasks * kItemsOfTask;
  const std::int64_t folds = divide_up(x.output, fold_pixels);
  const std::int64_t fold_bytes = fold_pixels * x.stride * p.channels;
  // Several rows of windows fit the copy, so that few input rows are copied twice.
  const std::int64_t least_rows = (std::min<std::int64_t>(y.output, 8) - 1) * y.stride + y.span();
  const std::int64_t most_folds =
      std::min(kCopyBytes / least_rows / fold_bytes, divide_up(folds * y.output * p.batch, wanted));
  stretch_folds = std::min(folds, balanced(folds, std::max<std::int64_t>(most_folds, 4), 4));
  stretches = divide_up(folds, stretch_folds);
  strip_folds = std::min(stretch_folds, round_up(divide_up(kSumsOfStrip, fold_columns), 4));
  copy_width = (stretch_folds * fold_pixels - 1) * x.stride + x.span();

  const std::int64_t spare_rows = 2 * kCopyBytes / (copy_width * p.channels) - y.span();
  const std::int64_t most_rows = std::min(std::max<std::int64_t>(spare_rows, 0) / y.stride + 1,
                                          divide_up(y.output * p.batch * stretches, wanted));
  band_rows = balanced(y.output, most_rows, 1);
  bands = divide_up(y.output, band_rows);
  items = p.batch * bands * stretches;
}

void NarrowBlocking::plan_loads(const Problem& p, int lanes, std::int64_t pair_distance) {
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
