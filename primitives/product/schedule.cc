#include "primitives/product/schedule.h"

#include <algorithm>
#include <utility>

#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

// The row that runs a problem in pieces, if any does.
std::optional<int> row_for_pieces(ContextState& context, const Problem& p) {
  if (!p.is_flat() || p.rows() == 0 || p.out_channels == 0) return {};
  const std::optional<int> position = choose_row(context, p);
  if (!position) return {};
  const std::span<const std::int64_t> sizes = kernel_row(*position).piece_rows;
  if (sizes.empty()) return {};
  const bool dense = p.input_stride == p.channels && p.output_stride == p.output_columns() &&
                     (!p.has_residual || p.residual_stride == p.output_columns());
  const bool is_a_piece =
      dense && p.x.input * p.matrices() == p.rows() && std::ranges::binary_search(sizes, p.x.input);
  if (is_a_piece) return {};
  // A layer's first few other sizes get a primitive each, so that fixed shapes lose nothing.
  if (context.layers.is_early_size(p.hash_of_layer(), p.hash_of_size() | 1)) return {};
  return position;
}

std::shared_ptr<const Kernel> kernel_for(ContextState& context, const Problem& key) {
  return context.cache.get<Kernel>(key, [&] { return build_kernel(context, key); });
}

}  // namespace

Schedule::Schedule(ContextState& context, const Problem& of_problem) : problem(of_problem) {
  if (!problem.has_real_input()) {
    add_pieces(context, problem);
    return;
  }
  const std::int64_t rest = problem.rows() % band_rows(problem);
  if (const std::int64_t in_bands = problem.rows() - rest; in_bands > 0) {
    add(kernel_for(context, problem.with_rows(band_rows(problem))), in_bands);
  }
  if (rest > 0 || count_ == 0) add_pieces(context, problem.with_rows(rest));
  ScratchLayout staging;
  band = StagedBand(problem, staging);
  staging_offset_ = std::exchange(scratch_bytes_, scratch_bytes_ + staging.bytes());
}

bool Schedule::warm(ContextState& context, const Problem& key) {
  // A size with a primitive of its own must count as one of its layer's first few. Otherwise the
  // next size would take that place, and miss.
  const bool is_piece =
      std::min({key.input_stride, key.output_stride, key.residual_stride}) == Problem::kAnyGaps;
  if (!is_piece) row_for_pieces(context, key);
  return context.cache.warm(key, [&] { return build_kernel(context, key); });
}

void Schedule::add_pieces(ContextState& context, const Problem& part) {
  // Most calls end here, without the cost of choosing a row.
  std::shared_ptr<const Kernel> whole = context.cache.find<Kernel>(part);
  const std::optional<int> position = whole ? std::nullopt : row_for_pieces(context, part);
  if (!position) {
    add(whole ? std::move(whole) : kernel_for(context, part), part.rows());
    return;
  }
  const std::span<const std::int64_t> sizes = kernel_row(*position).piece_rows;
  for (std::int64_t left = part.rows() / part.matrices(); left > 0;) {
    const std::int64_t size = left <= kMostPaddedRows
                                  ? *std::ranges::lower_bound(sizes, left)
                                  : *(std::ranges::upper_bound(sizes, left) - 1);
    Problem piece = part.with_rows(size).with_any_gaps();
    if (choose_row(context, piece) != position)
      piece.kernel = static_cast<std::uint8_t>(*position + 1);
    const std::int64_t rows = left < size ? left : left / size * size;
    add(kernel_for(context, piece), rows * part.matrices());
    left -= rows;
  }
}

void Schedule::add(std::shared_ptr<const Kernel> kernel, std::int64_t rows) {
  Piece& piece = pieces_.at(count_++);
  piece.kernel = std::move(kernel);
  piece.rows = rows;
  piece.packed_weights = nullptr;
  scratch_bytes_ = std::max(scratch_bytes_, piece.kernel->scratch.bytes());
}

}  // namespace qfuse::detail
