#include "lib/cache/layer_notes.h"

#include <mutex>

namespace qfuse::detail {

LayerNotes::Note& LayerNotes::note_of(std::size_t layer) {
  // Attention makes a new layer of each length. Starting afresh costs a few primitives at most.
  constexpr std::size_t kMostLayers = 4096;
  if (notes_.size() == kMostLayers && !notes_.contains(layer)) notes_.clear();
  return notes_[layer];
}

bool LayerNotes::is_early_size(std::size_t layer, std::uint32_t size) {
  const std::lock_guard lock(mutex_);
  for (std::uint32_t& known : note_of(layer).sizes) {
    if (known == 0) known = size;
    if (known == size) return true;
  }
  return false;
}

std::size_t LayerNotes::code_bytes(std::size_t layer, std::size_t measured) {
  const std::lock_guard lock(mutex_);
  std::size_t& known = note_of(layer).code_bytes;
  if (measured != 0) known = measured;
  return known;
}

}  // namespace qfuse::detail
