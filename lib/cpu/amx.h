#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

// AMX's instructions, in assembly so that they need no flag of the compiler. Only a CPU whose
// dot_products are kAmx may run them.

namespace qfuse::detail::amx {

#if defined(__x86_64__)

inline constexpr int kTiles = 8;
inline constexpr int kRows = 16;
inline constexpr int kRowBytes = 64;

struct alignas(64) Shapes {
  /// 0 if the thread has no tiles.
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};

template <int kTile>
inline void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
inline void load(const void* from, std::int64_t stride) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(from), "r"(stride) : "memory");
}

template <int kTile>
inline void store(void* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(kTile), "r"(to), "r"(stride) : "memory");
}

template <int kSums, int kSigned, int kUnsigned>
inline void add_products() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kSigned), "i"(kUnsigned));
}

/// Gives the thread's tiles some shapes for a while. ggml shapes its own once for each thread, so
/// what was there comes back, contents and all.
class BorrowedTiles {
 public:
  explicit BorrowedTiles(const Shapes& shapes) {
    asm volatile("sttilecfg %0" : "=m"(host_));
    for_each_host_tile([&]<int kTile>() { store<kTile>(contents_[kTile].data(), kRowBytes); });
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  BorrowedTiles(const BorrowedTiles&) = delete;
  BorrowedTiles& operator=(const BorrowedTiles&) = delete;

  // Loading a palette of 0 releases the tiles.
  ~BorrowedTiles() {
    asm volatile("ldtilecfg %0" : : "m"(host_));
    for_each_host_tile([&]<int kTile>() { load<kTile>(contents_[kTile].data(), kRowBytes); });
  }

 private:
  template <typename Work>
  void for_each_host_tile(const Work& work) {
    [&]<int... kTile>(std::integer_sequence<int, kTile...> /*tiles*/) {
      ((host_.rows[kTile] > 0 ? work.template operator()<kTile>() : void()), ...);
    }(std::make_integer_sequence<int, kTiles>());
  }

  Shapes host_;
  std::array<std::array<std::byte, std::size_t{kRows} * kRowBytes>, kTiles> contents_;
};

#endif

}  // namespace qfuse::detail::amx
