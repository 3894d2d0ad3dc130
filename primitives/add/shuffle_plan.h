#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace qfuse::detail {

/// A fixed way to copy and repeat the bytes of a short stretch, called a unit, by byte shuffles.
class ShufflePlan {
 public:
  static constexpr std::int64_t kLongestUnit = 256;
  /// The bytes that one shuffle reads and writes.
  static constexpr std::int64_t kWindow = 16;

  struct Step {
    std::array<std::uint8_t, kWindow> picks;
    std::uint8_t from;
    std::uint8_t to;
  };

  /// Byte `i` of a unit is to be byte `sources[i]` of what it is made from, and the next unit is
  /// made from `advance` bytes further on. Returns false if that takes too many shuffles.
  bool make(std::span<const std::uint8_t> sources, std::int64_t advance);

  /// Writes elements `[begin, begin + count)` of the units that are made from `from` on, and reads
  /// nothing from `end` on. It may also write to the kWindow bytes after them, and unless `begin`
  /// is 0 to the kLongestUnit bytes before.
  void run(const std::uint8_t* from, const std::uint8_t* end, std::int64_t begin,
           std::int64_t count, std::uint8_t* to) const;

  [[nodiscard]] std::span<const Step> steps() const { return std::span(steps_).first(count_); }
  [[nodiscard]] std::int64_t length() const { return length_; }
  [[nodiscard]] std::int64_t advance() const { return advance_; }

 private:
  std::array<Step, 48> steps_;
  std::size_t count_ = 0;
  std::int64_t length_ = 0;
  std::int64_t advance_ = 0;
};

}  // namespace qfuse::detail
