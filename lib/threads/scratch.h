#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lib/support/buffer.h"

namespace qfuse::detail {

/// A typed part of a workspace.
template <typename T>
struct ScratchPart {
  std::size_t offset = 0;

  [[nodiscard]] T* in(std::byte* workspace) const {
    return reinterpret_cast<T*>(workspace + offset);
  }
};

/// Divides a workspace into parts that start on cache lines.
class ScratchLayout {
 public:
  /// Refuses a workspace past the limit.
  template <typename T>
  ScratchPart<T> add(std::int64_t count) {
    return {add_bytes(count, sizeof(T))};
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::size_t add_bytes(std::int64_t count, std::int64_t element_size);
  std::size_t bytes_ = 0;
};

/// Lends memory to calls. There is one buffer per call in progress, grown to the largest need, so
/// after warm-up nothing is allocated. Buffers are not tied to threads, which come and go. What
/// would take the pool past its bound is lent for one call and then freed.
class ScratchPool {
  struct alignas(kCacheLine) Slot {
    std::atomic<bool> busy = false;
    Buffer buffer;
  };

 public:
  explicit ScratchPool(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  class Loan {
   public:
    /// Borrows nothing if `bytes` is 0.
    Loan(ScratchPool& pool, std::size_t bytes);
    ~Loan() { release(); }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    [[nodiscard]] std::byte* data() const { return (slot_ ? slot_->buffer : own_).data(); }

   private:
    void release();
    Slot* slot_ = nullptr;
    Buffer own_;  // For when the pool cannot keep it.
  };

  /// Frees the buffers that are not lent.
  void trim();
  [[nodiscard]] std::size_t kept_bytes() const { return kept_bytes_; }

 private:
  static bool take(Slot& slot);
  /// For a slot that has been taken. Returns false if the bound has no room.
  bool grow(Slot& slot, std::size_t bytes);
  bool reserve(std::size_t bytes);
  void empty(Slot& slot);

  std::array<Slot, 256> slots_;
  const std::size_t most_bytes_;
  std::atomic<std::size_t> kept_bytes_ = 0;
};

}  // namespace qfuse::detail
