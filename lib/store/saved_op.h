#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/support/buffer.h"
#include "lib/threads/executor.h"

// An op in a weight file is named numbers and named arrays. docs/reference/formats.md has the
// format.

namespace qfuse::detail {

template <typename Value>
using ByName = std::map<std::string, Value, std::less<>>;

/// The array that holds the weights in their plain order, from which any layout can be packed.
inline constexpr std::string_view kPlainArray = "plain";

/// Starts the name of each packed array. The layout's description follows.
inline constexpr std::string_view kPackedPrefix = "packed ";

/// An op on its way into a file. It borrows from the op.
struct OpToSave {
  std::string kind{};
  std::string name{};
  /// A hash of the weights that it was made from.
  std::uint64_t source = 0;
  ByName<std::int64_t> numbers{};
  ByName<std::span<const std::byte>> arrays{};
  /// Gives kPlainArray, for one op at a time.
  std::function<Buffer()> plain{};
};

/// An op in an open file. Its methods throw an Error for what is missing or damaged.
struct SavedOp {
  struct Array {
    std::span<const std::byte> bytes;
    std::uint64_t checksum;
  };

  [[nodiscard]] std::int64_t number(std::string_view field, std::int64_t least,
                                    std::int64_t most) const;
  [[nodiscard]] bool flag(std::string_view field) const { return number(field, 0, 1) != 0; }

  /// These two read all of the array.
  [[nodiscard]] bool is_intact(std::string_view array, const Executor& executor) const;
  [[nodiscard]] std::span<const std::byte> bytes(std::string_view array) const;

  template <typename T>
  [[nodiscard]] std::vector<T> values(std::string_view array) const {
    const std::span<const std::byte> found = bytes(array);
    std::vector<T> copy(found.size() / sizeof(T));
    if (!copy.empty()) std::memcpy(copy.data(), found.data(), copy.size() * sizeof(T));
    return copy;
  }

  [[noreturn]] void fail_as_damaged(std::string_view field) const;

  std::string kind;
  std::string name;
  std::uint64_t source = 0;
  ByName<std::int64_t> numbers;
  ByName<Array> arrays;
  /// Whether it was packed by these versions for this instruction set. If not, only the plain
  /// weights and the op's arguments hold.
  bool is_current = false;
};

class SavableOp {
 public:
  virtual ~SavableOp() = default;
  /// Appends the op, and then any ops that it is made of.
  virtual void save(std::vector<OpToSave>& ops) const = 0;
};

}  // namespace qfuse::detail
