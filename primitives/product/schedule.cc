#include "primitives/product/schedule.h"

#include <algorithm>
#include <utility>

#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

// Each piece reads all the weights again, so up to kMostPaddedRows a rest is one piece, with a few
// rows too many. More rows than that are cut exactly.
constexpr std::array<std::int64_t, 22> kSizes = {1,   2,    4,    8,    12,   16,   24,  32,
                                                 40,  48,   56,   64,   96,   128,  192, 256,
                                                 512, 1024, 2048, 4096, 8192, 16384};

// The row that runs a problem in pieces, if any does.
std::optional<int> row_for_pieces(ContextState& context, const Problem& p) {
  if (p.route == Route::kHighway || !p.is_flat() || p.rows() == 0 || p.out_channels == 0) return {};
  const std::optional<int> position = choose_row(context, p);
  if (!position || kernel_row(*position).backend != KernelRow::Backend::kOneDnn) return {};
  const bool dense = p.input_stride == p.channels && p.output_stride == p.out_channels &&
                     (!p.has_residual || p.residual_stride == p.out_channels);
  const bool is_a_piece = dense && p.x.input * p.matrices() == p.rows() &&
                          std::ranges::binary_search(kSizes, p.x.input);
  if (is_a_piece) return {};
  // A layer's first few other sizes get a primitive each, so that fixed shapes lose nothing.
  if (context.layers.is_early_size(hash_of_layer(p), p.hash_of_size() | 1)) return {};
  return position;
}

}  // namespace

Schedule::Schedule(ContextState& context, const Problem& of_problem) : problem(of_problem) {
  const auto get = [&](const Problem& key) {
    return context.cache.get<Kernel>(key, [&] { return build_kernel(context, key); });
  };
  // Most calls end here, without the cost of choosing a row.
  std::shared_ptr<const Kernel> whole = context.cache.find<Kernel>(problem);
  const std::optional<int> position = whole ? std::nullopt : row_for_pieces(context, problem);
  if (!position) {
    add(whole ? std::move(whole) : get(problem), problem.rows());
    return;
  }
  for (std::int64_t left = problem.rows() / problem.matrices(); left > 0;) {
    const std::int64_t size = left <= kMostPaddedRows
                                  ? *std::ranges::lower_bound(kSizes, left)
                                  : *(std::ranges::upper_bound(kSizes, left) - 1);
    Problem piece = problem.with_rows(size).with_any_gaps();
    if (choose_row(context, piece) != position)
      piece.kernel = static_cast<std::uint8_t>(*position + 1);
    const std::int64_t rows = left < size ? left : left / size * size;
    add(get(piece), rows * problem.matrices());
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
