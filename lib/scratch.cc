#include "lib/scratch.h"

#include "lib/fail.h"
#include "lib/integers.h"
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

ScratchPool::Loan::Loan(ScratchPool& pool, std::size_t bytes) {
  if (bytes == 0) return;
  for (Slot& slot : pool.slots_) {
    if (take(slot)) {
      slot_ = &slot;
      break;
    }
  }
  Buffer& buffer = slot_ ? slot_->buffer : own_;
  if (buffer.size() >= bytes) return;
  try {
    buffer = Buffer();  // First, so that the old and the new are never held together.
    buffer = Buffer(bytes);
  } catch (...) {
    release();
    throw;
  }
}

void ScratchPool::Loan::release() {
  if (slot_) slot_->busy.store(false, std::memory_order_release);
}

void ScratchPool::trim() {
  for (Slot& slot : slots_) {
    if (!take(slot)) continue;
    slot.buffer = Buffer();
    slot.busy.store(false, std::memory_order_release);
  }
}

}  // namespace qfuse::detail
