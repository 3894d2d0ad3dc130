#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "primitives/product/input_stage.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// A kernel, and how many of a call's rows it takes. It runs as often as they need.
struct Piece {
  // Without initial values, since clearing all of a schedule's pieces shows in the shortest calls.
  Piece() {}  // NOLINT(modernize-use-equals-default)

  std::shared_ptr<const Kernel> kernel;
  std::int64_t rows;
  const std::byte* packed_weights;
};

/// The kernels of one call. That is usually one. But where code is generated for each number of
/// rows, a flat problem's are cut into pieces of a few standard sizes, which all its calls share.
/// Real input is first cut into bands.
class Schedule {
 public:
  /// Takes the kernels from the cache, which builds those that it lacks.
  Schedule(ContextState& context, const Problem& of_problem);

  /// Builds the kernel of one key ahead of its use. Returns whether the cache had room for it.
  static bool warm(ContextState& context, const Problem& key);

  [[nodiscard]] std::span<Piece> pieces() { return {pieces_.data(), count_}; }
  [[nodiscard]] std::span<const Piece> pieces() const { return {pieces_.data(), count_}; }
  /// The kernel that does the most rows.
  [[nodiscard]] const Kernel& main_kernel() const { return *pieces_[0].kernel; }
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }
  /// Includes room to align a host's buffer.
  [[nodiscard]] std::size_t workspace_bytes() const { return scratch_bytes_ + kCacheLine; }

  /// For real input: where its band is, from `staging_offset()` of the scratch memory on.
  [[nodiscard]] std::size_t staging_offset() const { return staging_offset_; }

  const Problem problem;
  StagedBand band;

 private:
  void add_pieces(ContextState& context, const Problem& part);
  void add(std::shared_ptr<const Kernel> kernel, std::int64_t rows);

  /// Bands, seven powers of two, a size between two of the smaller ones, and a padded rest.
  std::array<Piece, 10> pieces_;
  std::size_t count_ = 0;
  std::size_t scratch_bytes_ = 0;
  std::size_t staging_offset_ = 0;
};

}  // namespace qfuse::detail
