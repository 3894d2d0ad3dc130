#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lib/support/buffer.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/epilogue/scaling.h"

namespace qfuse::detail {

/// Keeps the epilogue of an op's first call. In a statically quantized model every call has the
/// same one, and writing its arrays anew would send them from core to core each time.
/// It is written once and never replaced, so threads may share it without a lock.
class EpilogueMemo {
 public:
  explicit EpilogueMemo(std::int64_t channels) : arrays_(epilogue_bytes(channels)) {}

  /// `terms` must be the same in every call. Another request gets its arrays in `scratch`.
  EpilogueParameters get(const EpilogueRequest& request, const ChannelTerms& terms,
                         std::byte* scratch) {
    State state = state_.load(std::memory_order_acquire);
    if (state == State::kReady && request == request_) return parameters_;
    if (state != State::kEmpty || !state_.compare_exchange_strong(state, State::kFilling)) {
      return make_epilogue(request, terms, nullptr, scratch);
    }
    request_ = request;
    parameters_ = make_epilogue(request, terms, nullptr, arrays_.data());
    state_.store(State::kReady, std::memory_order_release);
    return parameters_;
  }

 private:
  enum class State : std::uint8_t { kEmpty, kFilling, kReady };

  std::atomic<State> state_ = State::kEmpty;
  EpilogueRequest request_;
  EpilogueParameters parameters_;
  Buffer arrays_;
};

}  // namespace qfuse::detail
