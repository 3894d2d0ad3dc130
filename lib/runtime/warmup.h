#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace qfuse::detail {

class ContextState;

/// What became of one key of a warm-up file.
enum class Warmed : std::uint8_t { kBuilt, kNoRoom, kForOtherOptions, kUnknown };

/// Builds the keys of a warm-up file, whose format is in docs/warm-start.md. An empty path means
/// QFUSE_WARMUP. Returns a sentence on what it did.
std::string warm_up(ContextState& context, const std::string& path);

// Each family of ops that uses the cache defines one. It may throw the op's Error for a bad key.
Warmed warm_product(ContextState& context, std::string_view key);
Warmed warm_pool(ContextState& context, std::string_view key);

}  // namespace qfuse::detail
