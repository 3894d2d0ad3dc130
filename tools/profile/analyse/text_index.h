#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace qfuse::profile {

/// Finds items by their text. With thousands of keys, following std::unordered_map's nodes took a
/// third of the profiler's time, so this table is flat.
template <typename Item>
class TextIndex {
 public:
  [[nodiscard]] Item* find(std::string_view text) const {
    const std::size_t hash = std::hash<std::string_view>{}(text);
    for (std::size_t at = wrap(hash); slots_[at].item != nullptr; at = wrap(at + 1)) {
      if (slots_[at].hash == hash && slots_[at].text == text) return slots_[at].item;
    }
    return nullptr;
  }

  /// `text` must be new. It and `item` must stay where they are.
  void add(std::string_view text, Item* item) {
    if (++size_ * 2 > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(slots_.size() * 2))) {
        if (slot.item != nullptr) place(slot);
      }
    }
    place({std::hash<std::string_view>{}(text), text, item});
  }

 private:
  struct Slot {
    std::size_t hash = 0;
    std::string_view text;
    Item* item = nullptr;
  };

  [[nodiscard]] std::size_t wrap(std::size_t at) const { return at & (slots_.size() - 1); }

  void place(const Slot& slot) {
    std::size_t at = wrap(slot.hash);
    while (slots_[at].item != nullptr) at = wrap(at + 1);
    slots_[at] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, at most half full.
  std::size_t size_ = 0;
};

}  // namespace qfuse::profile
