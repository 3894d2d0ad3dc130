#pragma once

#include <string_view>

#include "lib/store/warmup.h"

// Each family of ops that uses the cache can build an entry from the text of its key.

namespace qfuse::detail {

Warmed warm_product(ContextState& context, std::string_view key);
Warmed warm_pool(ContextState& context, std::string_view key);

}  // namespace qfuse::detail
