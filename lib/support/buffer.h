#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace qfuse::detail {

inline constexpr std::size_t kCacheLine = 64;

/// Uninitialized memory that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes)
      : data_(static_cast<std::byte*>(::operator new(bytes, kAlignment))), size_(bytes) {}

  [[nodiscard]] std::size_t size() const { return data_ ? size_ : 0; }
  template <typename T = std::byte>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Free {
    void operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
};

}  // namespace qfuse::detail
