#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace qfuse::detail {

class ContextState;

/// What became of one key of a warm-up file.
enum class Warmed : std::uint8_t { kBuilt, kNoRoom, kForOtherOptions, kUnknown };

/// Builds the keys of a warm-up file, whose format is in docs/reference/formats.md. An empty path
/// means QFUSE_WARMUP. Returns a sentence on what it did.
std::string warm_up(ContextState& context, const std::string& path);

/// Ops that use the cache.
struct KeyFamily {
  /// How the first word of each of their keys ends.
  std::string_view ending;
  /// May throw the op's Error for a bad key.
  Warmed (*warm)(ContextState& context, std::string_view key);
};

/// The ops define this.
std::span<const KeyFamily> key_families();

}  // namespace qfuse::detail
