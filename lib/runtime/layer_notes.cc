#include "lib/runtime/layer_notes.h"

#include <mutex>

namespace qfuse::detail {

LayerNotes::Note* LayerNotes::note_of(std::size_t layer) {
  constexpr std::size_t kMostLayers = 4096;
  if (const auto found = notes_.find(layer); found != notes_.end()) return &found->second;
  return notes_.size() < kMostLayers ? &notes_[layer] : nullptr;
}

bool LayerNotes::is_early_size(std::size_t layer, std::uint32_t size) {
  const std::lock_guard lock(mutex_);
  Note* note = note_of(layer);
  if (note == nullptr) return false;
  for (std::uint32_t& known : note->sizes) {
    if (known == 0) known = size;
    if (known == size) return true;
  }
  return false;
}

const Measurements* LayerNotes::measurements(std::size_t layer,
                                             FunctionRef<const Measurements*()> find) {
  std::unique_lock lock(mutex_);
  Note* note = note_of(layer);
  if (note != nullptr && note->looked_up) return note->measurements;
  lock.unlock();
  const Measurements* found = find();
  lock.lock();
  if (note != nullptr) {
    note->looked_up = true;
    note->measurements = found;
  }
  return found;
}

}  // namespace qfuse::detail
