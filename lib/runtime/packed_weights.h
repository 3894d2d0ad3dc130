#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "lib/runtime/context_state.h"
#include "lib/support/buffer.h"

namespace qfuse::detail {

/// Memory for weights that a kernel will read.
Buffer room_for_weights(std::size_t size);

/// One way for a kernel to want its weights. Packing loses nothing, so it can be undone.
class WeightLayout {
 public:
  virtual ~WeightLayout() = default;

  [[nodiscard]] virtual bool same_as(const WeightLayout& other) const = 0;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
  /// For a layout that needs more than bytes() for some values.
  [[nodiscard]] virtual std::size_t bytes_for(const std::int8_t* /*plain*/) const {
    return bytes();
  }
  /// Whether packing only copies.
  [[nodiscard]] virtual bool is_plain() const { return false; }
  /// Runs on the calling thread alone, since other threads may be waiting for the result.
  virtual void pack(const Executor& executor, const std::int8_t* plain,
                    std::byte* packed) const = 0;
  virtual void unpack(const std::byte* packed, std::int8_t* plain) const = 0;
};

/// An op's weights: one copy per layout in use. The plain copy is dropped at the first packing,
/// and recovered from a packed one if another layout is ever needed. Threads may share this.
class PackedWeights {
 public:
  explicit PackedWeights(Buffer plain) : plain_bytes_(plain.size()), plain_(std::move(plain)) {}

  /// The weights in `layout`, valid as long as this object. Takes no lock once they exist.
  const std::byte* get(ContextState& context, const std::shared_ptr<const WeightLayout>& layout,
                       FunctionRef<EventSubject()> describe);

  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Copy {
    std::shared_ptr<const WeightLayout> layout;
    Buffer data;
    std::unique_ptr<const Copy> older;
  };

  [[nodiscard]] const std::byte* find(const WeightLayout& layout) const;

  const std::size_t plain_bytes_;
  std::atomic<const Copy*> published_ = nullptr;
  mutable std::mutex mutex_;  // Guards the two below.
  Buffer plain_;
  std::unique_ptr<const Copy> newest_;
};

}  // namespace qfuse::detail
