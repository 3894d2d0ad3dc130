#include "lib/threads/scratch.h"

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "qfuse/limits.h"

namespace qfuse::detail {

std::size_t ScratchLayout::add_bytes(std::int64_t count, std::int64_t element_size) {
  const std::size_t offset = bytes_;
  bytes_ += round_up(capped_product({count, element_size}), kCacheLine);
  if (bytes_ > limits::kMaxBufferBytes) {
    unsupported("input", "needs a workspace of {} bytes or more, the limit is {}", bytes_,
                limits::kMaxBufferBytes);
  }
  return offset;
}

bool ScratchPool::take(Slot& slot) {
  return !slot.busy.load(std::memory_order_relaxed) &&
         !slot.busy.exchange(true, std::memory_order_acquire);
}

bool ScratchPool::reserve(std::size_t bytes) {
  std::size_t kept = kept_bytes_;
  while (bytes <= most_bytes_ - kept) {
    if (kept_bytes_.compare_exchange_weak(kept, kept + bytes)) return true;
  }
  return false;
}

void ScratchPool::empty(Slot& slot) {
  const std::size_t bytes = slot.buffer.size();
  slot.buffer = Buffer();
  kept_bytes_ -= bytes;
}

bool ScratchPool::grow(Slot& slot, std::size_t bytes) {
  if (bytes > most_bytes_) return false;
  empty(slot);  // First, so that the old and the new are never held together.
  if (!reserve(bytes)) {
    trim();
    if (!reserve(bytes)) return false;
  }
  try {
    slot.buffer = Buffer(bytes);
  } catch (...) {
    kept_bytes_ -= bytes;
    throw;
  }
  return true;
}

ScratchPool::Loan::Loan(ScratchPool& pool, std::size_t bytes) {
  if (bytes == 0) return;
  for (Slot& slot : pool.slots_) {
    if (take(slot)) {
      slot_ = &slot;
      break;
    }
  }
  try {
    if (slot_ && (slot_->buffer.size() >= bytes || pool.grow(*slot_, bytes))) return;
  } catch (...) {
    release();
    throw;
  }
  release();
  slot_ = nullptr;
  own_ = Buffer(bytes);
}

void ScratchPool::Loan::release() {
  if (slot_) slot_->busy.store(false, std::memory_order_release);
}

void ScratchPool::trim() {
  for (Slot& slot : slots_) {
    if (!take(slot)) continue;
    empty(slot);
    slot.busy.store(false, std::memory_order_release);
  }
}

}  // namespace qfuse::detail
