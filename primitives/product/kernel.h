#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/cache.h"
#include "lib/context_state.h"
#include "lib/function_ref.h"
#include "lib/packed_weights.h"
#include "lib/scratch.h"
#include "primitives/product/byte_matrix.h"
#include "primitives/product/epilogue.h"
#include "primitives/product/problem.h"
#include "primitives/product/scaling.h"

namespace qfuse::detail {

/// One item of a one-call matmul's batch.
struct BatchItem {
  /// Which matrix of the input it takes.
  std::int64_t input_index = 0;
  /// `[K, N]`.
  ByteMatrix weights{};
};

/// The weights of a one-call matmul. `(byte ^ flip)` as int8, less `zero_point`, is their value.
struct CallWeights {
  FunctionRef<BatchItem(std::int64_t)> item;
  std::uint8_t flip = 0;
  std::int32_t zero_point = 0;
};

/// One run of a kernel, with everything checked.
struct KernelCall {
  /// `(byte ^ input_flip)` as uint8, less `input_zero_point`, is the input's value.
  const std::uint8_t* input = nullptr;
  const std::uint8_t* input_end = nullptr;
  std::uint8_t input_flip = 0;
  std::int32_t input_zero_point = 0;
  /// One of these two is set.
  const std::byte* packed_weights = nullptr;
  const CallWeights* call_weights = nullptr;
  Epilogue epilogue{};
  std::byte* workspace = nullptr;
};

/// The cache entry of a product: one route, made ready for one problem.
class Kernel : public CacheEntry {
 public:
  explicit Kernel(const Problem& for_problem)
      : problem(for_problem),
        epilogue_arrays(scratch.add<std::byte>(epilogue_bytes(problem.out_channels))),
        transposed_input(scratch.add<std::uint8_t>(problem.transposed_rows * problem.channels)) {
    extra_bytes = sizeof(Problem);
  }

  virtual void run(const Executor& executor, const KernelCall& call) const = 0;

  /// Includes room to align a host's buffer.
  [[nodiscard]] std::size_t workspace_bytes() const { return scratch.bytes() + kCacheLine; }

  const Problem problem;
  ScratchLayout scratch;
  const ScratchPart<std::byte> epilogue_arrays;
  const ScratchPart<std::uint8_t> transposed_input;
  /// How it wants constant weights. Null if it needs none.
  std::shared_ptr<const WeightLayout> layout;
  /// Whether it takes fused_epilogue() rather than own_epilogue().
  bool fuses_epilogue = false;
};

/// How many threads the problem keeps busy for longer than it takes to wake them.
int useful_threads(const Problem& problem);

/// Picks a route and builds its kernel.
std::shared_ptr<const Kernel> build_kernel(const ContextState& context, const Problem& problem);

/// The routes. Ours take any problem of their kind; oneDNN's returns null if it declines.
std::shared_ptr<const Kernel> make_depthwise_kernel(const Problem& problem);
std::shared_ptr<const Kernel> make_gemm_kernel(const Problem& problem);
std::shared_ptr<const Kernel> make_onednn_kernel(const ContextState& context,
                                                 const Problem& problem);

}  // namespace qfuse::detail
