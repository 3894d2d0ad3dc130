#pragma once

#include <cstddef>

namespace qfuse::llama {

/// Address space that takes no memory until it is written.
class Pages {
 public:
  static std::size_t page_bytes();
  /// Enough for so many bytes from anywhere in a first page.
  static std::size_t room_for(std::size_t bytes);

  explicit Pages(std::size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] void* start() const { return start_; }

 private:
  std::size_t bytes_;
  void* start_;
};

/// Empties the room_for(bytes) that starts in the page of `place`, and returns its start.
void* empty_room(void* place, std::size_t bytes);

/// If `source` lies in a shared mapping, such as that of a model file, maps the same bytes into
/// `room` and returns their address. Neither mapping then counts as resident until it is read
/// again. Otherwise it returns null.
void* mirror_mapping(const void* source, std::size_t bytes, void* room);

/// If the bytes lie in a shared mapping, they no longer count as resident until they are read
/// again.
void release_if_shared(const void* start, std::size_t bytes);

/// The same for the whole mapping that holds this address.
void release_mapping_around(const void* address);

}  // namespace qfuse::llama
