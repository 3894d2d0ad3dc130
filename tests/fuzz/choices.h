#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "qfuse/limits.h"

namespace qfuse::test {

/// Reads a fuzzer's bytes as decisions. Past their end, each is the first or smallest option.
class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  int byte() {
    if (bytes_.empty()) return 0;
    const int value = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return value;
  }
  bool flag() { return byte() % 2 == 1; }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[byte() % std::ssize(options)];
  }

  /// From `least` to `most`: mostly near `least`, and otherwise near a power of two.
  std::int64_t size(std::int64_t least, std::int64_t most = limits::kMaxWindow) {
    const int code = byte();
    const std::int64_t step = code < 160   ? code % 4
                              : code < 224 ? code - 156
                                           : (std::int64_t{1} << (6 + code % 16)) + byte() - 64;
    return std::min(least + step, most);
  }

 private:
  std::span<const std::uint8_t> bytes_;
};

}  // namespace qfuse::test
