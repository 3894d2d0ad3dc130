#pragma once

#include <optional>
#include <string_view>

#include "primitives/product/problem.h"

namespace qfuse::detail {

/// The problem that Problem::describe() gives this text for, today or in an earlier release.
/// Nothing if it is garbled, or if no call could have made it.
std::optional<Problem> parse_product_key(std::string_view key);

}  // namespace qfuse::detail
