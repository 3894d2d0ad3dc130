#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "lib/cache/cache.h"
#include "lib/cache/packed_weights.h"
#include "lib/context/context_state.h"
#include "lib/cpu/cpu.h"
#include "lib/threads/scratch.h"
#include "primitives/product/division.h"
#include "primitives/product/epilogue/corrections.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/epilogue/scaling.h"
#include "primitives/product/micro/micro_kernel.h"
#include "primitives/product/problem.h"
#include "primitives/product/weights/source.h"

namespace qfuse::detail {

/// Where the rows of a transposed input are: a stack of `[K, rows]` matrices.
struct TransposedRows {
  /// Writes `count` dense rows of `depth` codes, from the call's row `first` on.
  void copy(const std::uint8_t* input, std::int64_t depth, std::int64_t first, std::int64_t count,
            std::uint8_t* dense) const;

  std::int64_t matrix_rows = 0;
  std::int64_t stride = 0;
  /// Which row of the whole stack is the call's first.
  std::int64_t first_row = 0;
};

/// One run of a kernel, with everything checked.
struct KernelCall {
  /// `(byte ^ input_flip)` as uint8, less `input_zero_point`, is the input's value.
  const std::uint8_t* input = nullptr;
  const std::uint8_t* input_end = nullptr;
  std::uint8_t input_flip = 0;
  std::int32_t input_zero_point = 0;
  /// From row to row, after any transposition.
  std::int64_t input_stride = 0;
  TransposedRows transposed{};
  /// In a batch of matrices, the rows from the start of one to the next.
  std::int64_t matrix_rows = 0;
  /// The rows of the output. A matrix of up to kMostPaddedRows may be run on fewer than it has.
  std::int64_t rows = 0;
  /// For a problem that has row scales.
  const RowCoding* input_coding = nullptr;
  WeightSource weights{};
  Corrections corrections{};
  Epilogue epilogue{};
  std::byte* workspace = nullptr;
};

inline constexpr std::int64_t kMostPaddedRows = 64;

/// The cache entry of a product: one row of the table of kernels, made ready for one problem.
class Kernel : public CacheEntry {
 public:
  Kernel(const Problem& for_problem, const Effort& of_effort)
      : problem(for_problem),
        effort(of_effort),
        epilogue_arrays(scratch.add<std::byte>(epilogue_bytes(problem.out_channels))) {
    extra_bytes = sizeof(Problem);
  }

  virtual void run(const Executor& executor, const KernelCall& call) const = 0;

  const Problem problem;
  const Effort effort;
  ScratchLayout scratch;
  const ScratchPart<std::byte> epilogue_arrays;
  /// Its row's.
  std::string_view name;
  /// How it wants constant weights. Null if it needs none.
  std::shared_ptr<const WeightLayout> layout;
  /// Not 0 if another shape of the same layer might want another layout. Equal for equal layouts.
  std::uint32_t layout_id = 0;
  EpilogueKind epilogue_kind = EpilogueKind::kOwn;
};

/// A row of the table of kernels. All but `make` are pure functions, and cheap.
struct KernelRow {
  enum class Backend : std::uint8_t { kOneDnn, kHighway };

  /// Tuning files and hosts use it, so it never changes.
  std::string_view name;
  Backend backend;
  /// Rows that agree in this read the same packed weights.
  std::string_view layout;
  /// Whether it can run the problem, with exact sums unless the problem allows saturation.
  bool (*able)(const Problem&, const Cpu&);
  Estimate (*estimate)(const Problem&, const Cpu&);
  /// May return null, since only oneDNN knows what it has a kernel for.
  std::shared_ptr<Kernel> (*make)(const ContextState&, const Problem&);
  /// Whether it is asked about problems with Problem::weight_zero_points.
  bool takes_weight_zero_points = false;
  /// Whether it is asked about weights in blocks, and about no others.
  bool reads_blocks = false;
  /// If it generates code for each number of rows: the numbers that a flat problem is cut into.
  std::span<const std::int64_t> piece_rows{};
  /// For a row of the gemm driver.
  MicroKernelOf micro_kernel = nullptr;
};

}  // namespace qfuse::detail
