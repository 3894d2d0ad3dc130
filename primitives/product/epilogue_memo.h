#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lib/buffer.h"
#include "lib/function_ref.h"
#include "primitives/product/epilogue.h"
#include "primitives/product/problem.h"
#include "primitives/product/scaling.h"

namespace qfuse::detail {

/// Keeps the epilogue of an op's first call. In a statically quantized model every call has the
/// same one, and writing its arrays anew would send them from core to core each time.
/// It is written once and never replaced, so threads may share it without a lock.
class EpilogueMemo {
 public:
  explicit EpilogueMemo(std::int64_t channels) : arrays_(epilogue_bytes(channels)) {}

  /// `make` computes an epilogue with its arrays in the memory it is given. It must not throw.
  Epilogue get(const Problem& problem, bool fused, const Operands& operands,
               FunctionRef<Epilogue(std::byte*)> make, std::byte* scratch) {
    if (problem.per_channel_output) return make(scratch);
    const auto coding_of = [](const auto& view) {
      return Coding{view.type, view.quantization.scale, view.quantization.zero_point};
    };
    const Inputs inputs{fused,
                        problem.has_residual,
                        operands.input.quantization.scale,
                        operands.input_shift,
                        coding_of(operands.output),
                        operands.residual ? coding_of(*operands.residual) : Coding{}};
    State state = state_.load(std::memory_order_acquire);
    if (state == State::kReady && inputs == inputs_) return epilogue_;
    if (state != State::kEmpty || !state_.compare_exchange_strong(state, State::kFilling)) {
      return make(scratch);
    }
    inputs_ = inputs;
    epilogue_ = make(arrays_.data());
    state_.store(State::kReady, std::memory_order_release);
    return epilogue_;
  }

 private:
  enum class State : std::uint8_t { kEmpty, kFilling, kReady };
  struct Coding {
    DataType type = DataType::kUInt8;
    float scale = 1;
    std::int32_t zero_point = 0;

    friend bool operator==(const Coding&, const Coding&) = default;
  };
  /// All that an epilogue depends on, besides the op itself.
  struct Inputs {
    bool fused = false;
    bool has_residual = false;
    float input_scale = 1;
    double input_shift = 0;
    Coding output{};
    Coding residual{};

    friend bool operator==(const Inputs&, const Inputs&) = default;
  };

  std::atomic<State> state_ = State::kEmpty;
  Inputs inputs_;
  Epilogue epilogue_;
  Buffer arrays_;
};

}  // namespace qfuse::detail
