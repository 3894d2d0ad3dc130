#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <array>
#include <cstdint>
#include <unordered_map>

#include "lib/threads/fork.h"

namespace qfuse::detail {

/// What a context remembers of each layer from call to call, whatever its cache evicts. A layer is
/// known by a hash, so a note may never affect a result. Threads may share this.
class LayerNotes {
 public:
  /// Whether `size`, a hash that is not 0, is one of the first few that were asked about for the
  /// layer.
  bool is_early_size(std::size_t layer, std::uint32_t size);

  /// Notes the size of a primitive's code unless that is 0, and returns the last one noted.
  std::size_t code_bytes(std::size_t layer, std::size_t measured);

 private:
  struct Note {
    std::array<std::uint32_t, 4> sizes{};
    std::size_t code_bytes = 0;
  };

  /// The lock must be held.
  Note& note_of(std::size_t layer);

  ForkSafe<tbb::spin_mutex> mutex_;
  std::unordered_map<std::size_t, Note> notes_;
};

}  // namespace qfuse::detail
