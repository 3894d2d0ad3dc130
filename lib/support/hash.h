#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

namespace qfuse::detail {

/// XXH3, which weight files store and which therefore never changes.
std::uint64_t hash_bytes(const void* data, std::size_t bytes, std::uint64_t seed = 0) noexcept;

template <typename Values>
std::uint64_t hash_values(const Values& values, std::uint64_t seed = 0) noexcept {
  return hash_bytes(std::data(values), std::size(values) * sizeof(*std::data(values)), seed);
}

}  // namespace qfuse::detail
