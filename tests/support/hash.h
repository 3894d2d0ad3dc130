#pragma once

#include <bit>
#include <cstdint>

#include "tests/support/guarded_tensor.h"

namespace qfuse::test {

/// FNV-1a, over the bits of elements.
struct Hash {
  void add(double value) {
    state = (state ^ std::rotr(std::bit_cast<std::uint64_t>(value), 21)) * 0x100000001B3;
  }
  void add(const GuardedTensor& tensor) {
    for (std::int64_t i = 0; i < tensor.size(); ++i) add(tensor.at(i));
  }
  std::uint64_t state = 0xCBF29CE484222325;
};

}  // namespace qfuse::test
