#include "lib/cache/packed_weights.h"

#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "lib/support/fail.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

std::string array_name(const WeightLayout& layout) {
  return std::string(kPackedPrefix) + layout.description();
}

}  // namespace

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

void SavedWeights::add(const std::shared_ptr<const SavedOp>& from, const Executor& executor) {
  if (!op) op = from;
  for (const auto& [name, array] : from->arrays) {
    if (name.starts_with(kPackedPrefix) && !by_array_name.contains(name) &&
        from->is_intact(name, executor))
      by_array_name[name] = array.bytes;
  }
}

PackedWeights::PackedWeights(ContextState& context, std::uint64_t source, std::size_t plain_bytes,
                             Buffer plain, SavedWeights saved)
    : context_(context),
      source_(source),
      plain_bytes_(plain_bytes),
      saved_(std::move(saved)),
      plain_(std::move(plain)) {}

PackedWeights::~PackedWeights() {
  if (has_packed_) context_.tracer.note_dropped(source_);
}

const std::byte* PackedWeights::find(const WeightLayout& layout) const {
  for (const Copy* copy = published_.load(std::memory_order_acquire); copy != nullptr;
       copy = copy->older.get()) {
    if (copy->layout.get() == &layout || copy->layout->same_as(layout)) return copy->data.data();
  }
  return nullptr;
}

bool PackedWeights::take_saved(Copy& copy) const {
  if (saved_.by_array_name.empty()) return false;
  const auto found = saved_.by_array_name.find(array_name(*copy.layout));
  if (found == saved_.by_array_name.end() || found->second.size() < copy.layout->bytes())
    return false;
  copy.data = found->second;
  if (reinterpret_cast<std::uintptr_t>(copy.data.data()) % kCacheLine != 0) {
    copy.own = room_for_weights(copy.data.size());
    std::memcpy(copy.own.data(), copy.data.data(), copy.data.size());
    copy.data = {copy.own.data(), copy.own.size()};
  }
  return true;
}

Buffer PackedWeights::recover_plain() const {
  Buffer plain(plain_bytes_);
  if (newest_ != nullptr) {
    newest_->layout->unpack(newest_->data.data(), plain.data<std::int8_t>());
    return plain;
  }
  const std::span<const std::byte> kept =
      saved_.op ? saved_.op->bytes(kPlainArray) : std::span(plain_.data(), plain_.size());
  if (kept.size() != plain_bytes_) saved_.op->fail_as_damaged(kPlainArray);
  std::memcpy(plain.data(), kept.data(), kept.size());
  return plain;
}

// Nothing here can fail, so a failure before it leaves the weights as they were.
const std::byte* PackedWeights::publish(std::unique_ptr<Copy> copy) {
  plain_ = Buffer();
  copy->older = std::move(newest_);
  newest_ = std::move(copy);
  published_.store(newest_.get(), std::memory_order_release);
  return newest_->data.data();
}

const std::byte* PackedWeights::get(const std::shared_ptr<const WeightLayout>& layout,
                                    EventOrigin origin, FunctionRef<EventSubject()> describe) {
  if (const std::byte* packed = find(*layout)) return packed;
  std::unique_lock lock(mutex_);
  if (const std::byte* packed = find(*layout)) return packed;
  if (layout->bytes() > limits::kMaxBufferBytes) {
    unsupported("weights", "would pack to {} bytes, the limit is {}", layout->bytes(),
                limits::kMaxBufferBytes);
  }
  auto copy = std::make_unique<Copy>(Copy{layout});
  if (take_saved(*copy)) {
    ++context_.loads;
    return publish(std::move(copy));
  }

  const Clock::time_point start = Clock::now();
  const bool first = newest_ == nullptr;
  origin.repeated = first && context_.tracer.was_dropped(source_);
  const bool has_plain = first && !saved_.op;
  Buffer recovered = has_plain ? Buffer() : recover_plain();
  Buffer& plain = has_plain ? plain_ : recovered;
  const std::size_t bytes = layout->bytes();
  if (layout->is_plain()) {
    copy->own = std::move(plain);
  } else {
    copy->own = room_for_weights(bytes);
    layout->pack(context_.executor, plain.data<std::int8_t>(), copy->own.data());
  }
  copy->data = {copy->own.data(), copy->own.size()};
  const std::byte* packed = publish(std::move(copy));
  has_packed_ = true;
  lock.unlock();

  ++(first ? context_.packs : context_.repacks);
  context_.tracer.record(first ? EventKind::kPack : EventKind::kRepack, start, Clock::now() - start,
                         origin, [&] {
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
  if (newest_ == nullptr) {
    for (const auto& [name, data] : saved_.by_array_name) total += data.size();
  }
  return total;
}

void PackedWeights::save(OpToSave& op) const {
  op.source = source_;
  op.arrays.insert(saved_.by_array_name.begin(), saved_.by_array_name.end());
  for (const Copy* copy = published_.load(std::memory_order_acquire); copy != nullptr;
       copy = copy->older.get()) {
    op.arrays[array_name(*copy->layout)] = copy->data;
  }
  op.plain = [this] {
    const std::lock_guard lock(mutex_);
    return recover_plain();
  };
}

}  // namespace qfuse::detail
