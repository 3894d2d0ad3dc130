#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "lib/context/context_state.h"
#include "lib/store/saved_op.h"
#include "lib/support/buffer.h"
#include "lib/threads/fork.h"

namespace qfuse::detail {

/// Memory for weights that a kernel will read.
Buffer room_for_weights(std::size_t size);

/// One way for a kernel to want its weights. Packing loses nothing, so it can be undone.
class WeightLayout {
 public:
  virtual ~WeightLayout() = default;

  [[nodiscard]] virtual bool same_as(const WeightLayout& other) const = 0;
  /// What a weight file knows it by. Layouts with equal descriptions pack to equal bytes.
  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
  /// Whether packing only copies.
  [[nodiscard]] virtual bool is_plain() const { return false; }
  /// Runs on the calling thread alone, since other threads may be waiting for the result.
  virtual void pack(const Executor& executor, const std::int8_t* plain,
                    std::byte* packed) const = 0;
  virtual void unpack(const std::byte* packed, std::int8_t* plain) const = 0;
};

/// Weights that lie packed in a weight file, and have been found intact.
struct SavedWeights {
  /// Takes the layouts that `from` has, and this lacks.
  void add(const std::shared_ptr<const SavedOp>& from, const Executor& executor);

  /// One that has the plain weights.
  std::shared_ptr<const SavedOp> op;
  ByName<std::span<const std::byte>> by_array_name;
};

/// An op's weights: one copy per layout in use. The plain copy is dropped at the first packing,
/// and recovered from a packed one if another layout is ever needed. Threads may share this.
class PackedWeights {
 public:
  /// `source` is a hash of the weights as they were given. `plain` is empty if they are `saved`.
  PackedWeights(ContextState& context, std::uint64_t source, std::size_t plain_bytes, Buffer plain,
                SavedWeights saved);
  ~PackedWeights();

  /// The weights in `layout`, valid as long as this object. Takes no lock once they exist.
  const std::byte* get(const std::shared_ptr<const WeightLayout>& layout, EventOrigin origin,
                       FunctionRef<EventSubject()> describe);

  [[nodiscard]] std::size_t bytes() const;

  /// Adds the source and the arrays.
  void save(OpToSave& op) const;

 private:
  struct Copy {
    std::shared_ptr<const WeightLayout> layout;
    std::span<const std::byte> data{};
    /// Empty if `data` is in a weight file.
    Buffer own{};
    std::unique_ptr<const Copy> older{};
  };

  [[nodiscard]] const std::byte* find(const WeightLayout& layout) const;
  // The lock must be held for these.
  [[nodiscard]] bool take_saved(Copy& copy) const;
  [[nodiscard]] Buffer recover_plain() const;
  const std::byte* publish(std::unique_ptr<Copy> copy);

  ContextState& context_;
  const std::uint64_t source_;
  const std::size_t plain_bytes_;
  const SavedWeights saved_;
  std::atomic<const Copy*> published_ = nullptr;
  mutable ForkSafe<std::mutex> mutex_;  // Guards the three below.
  Buffer plain_;
  std::unique_ptr<const Copy> newest_;
  bool has_packed_ = false;
};

}  // namespace qfuse::detail
