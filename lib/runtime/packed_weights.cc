#include "lib/runtime/packed_weights.h"

#include <sys/mman.h>

#include <utility>

#include "lib/support/fail.h"
#include "qfuse/limits.h"

namespace qfuse::detail {

// A matrix-vector product streams its weights faster than small pages can be looked up. The advice
// covers only huge pages that lie wholly within the buffer, so it costs no memory.
Buffer room_for_weights(std::size_t size) {
  Buffer buffer(size);
#if defined(MADV_HUGEPAGE)
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* start = buffer.data();
  std::size_t bytes = buffer.size();
  if (std::align(kHugePage, kHugePage, start, bytes) == nullptr) return buffer;
  ::madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return buffer;
}

const std::byte* PackedWeights::find(const WeightLayout& layout) const {
  for (const Copy* copy = published_.load(std::memory_order_acquire); copy != nullptr;
       copy = copy->older.get()) {
    if (copy->layout.get() == &layout || copy->layout->same_as(layout)) return copy->data.data();
  }
  return nullptr;
}

const std::byte* PackedWeights::get(ContextState& context,
                                    const std::shared_ptr<const WeightLayout>& layout,
                                    FunctionRef<EventSubject()> describe) {
  if (const std::byte* packed = find(*layout)) return packed;
  std::unique_lock lock(mutex_);
  if (const std::byte* packed = find(*layout)) return packed;
  if (layout->bytes() > limits::kMaxBufferBytes) {
    unsupported("weights", "would pack to {} bytes, the limit is {}", layout->bytes(),
                limits::kMaxBufferBytes);
  }

  const Clock::time_point start = Clock::now();
  const bool first = newest_ == nullptr;
  Buffer recovered;
  if (!first) {
    recovered = Buffer(plain_bytes_);
    newest_->layout->unpack(newest_->data.data(), recovered.data<std::int8_t>());
  }
  const std::int8_t* plain = (first ? plain_ : recovered).data<std::int8_t>();
  const std::size_t bytes = layout->bytes_for(plain);
  auto copy = std::make_unique<Copy>(Copy{layout, Buffer(), nullptr});
  if (layout->is_plain()) {
    copy->data = std::move(first ? plain_ : recovered);
  } else {
    copy->data = room_for_weights(bytes);
    layout->pack(context.executor, plain, copy->data.data());
  }
  const std::byte* packed = copy->data.data();

  // Nothing can fail from here on, so a failure above leaves the weights as they were.
  plain_ = Buffer();
  copy->older = std::move(newest_);
  newest_ = std::move(copy);
  published_.store(newest_.get(), std::memory_order_release);
  lock.unlock();

  ++(first ? context.packs : context.repacks);
  context.tracer.record(first ? EventKind::kPack : EventKind::kRepack, start, Clock::now() - start,
                        [&] {
                          EventSubject subject = describe();
                          subject.bytes = bytes;
                          return subject;
                        });
  return packed;
}

std::size_t PackedWeights::bytes() const {
  const std::lock_guard lock(mutex_);
  std::size_t total = plain_.size();
  for (const Copy* copy = newest_.get(); copy != nullptr; copy = copy->older.get()) {
    total += copy->data.size();
  }
  return total;
}

}  // namespace qfuse::detail
