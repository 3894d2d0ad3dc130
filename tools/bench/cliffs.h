#pragma once

#include <span>
#include <string_view>

namespace qfuse::bench {

/// An awkward shape, and a similar one that kernels are usually written for.
struct Cliff {
  /// Selects the limit in comparison/leads.py.
  std::string_view kind;
  std::string_view name;
  std::string_view neighbour;
  std::string_view neighbour_variant = "qfuse";
};

/// The variant of a cliff that runs its neighbour, so that the two are timed in the same rounds.
inline constexpr const char* kNeighbourVariant = "neighbour";

[[nodiscard]] std::span<const Cliff> cliffs();

/// Null if the case of that name is no cliff.
[[nodiscard]] const Cliff* find_cliff(std::string_view name);

}  // namespace qfuse::bench
