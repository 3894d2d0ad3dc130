#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "qfuse/error.h"

namespace qfuse::tf_ops {

/// Refuses a call the way the library does, with a message that starts with `argument`.
template <typename... Values>
[[noreturn]] void refuse(std::string_view argument, fmt::format_string<const Values&...> format,
                         const Values&... values) {
  throw Error(ErrorCode::kInvalidArgument, std::string(argument),
              fmt::format("{} {}", argument, fmt::format(format, values...)));
}

}  // namespace qfuse::tf_ops
