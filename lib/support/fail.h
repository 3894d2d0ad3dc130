#pragma once

#include <fmt/format.h>

#include <string_view>

#include "qfuse/error.h"

namespace qfuse::detail {

/// Throws an Error whose message is the argument's name followed by `text`.
[[noreturn]] void throw_error(ErrorCode code, std::string_view argument, std::string_view text);

/// For an allocation that failed when a part of the output may have been written, which the code
/// kOutOfMemory would deny. Allocates nothing.
[[noreturn]] void throw_interrupted();

/// Refuses a call that breaks a rule: `fail("bias", "has {} elements, expected {}", 31, 32)`.
template <typename... Values>
[[noreturn]] void fail(std::string_view argument, fmt::format_string<const Values&...> format,
                       const Values&... values) {
  throw_error(ErrorCode::kInvalidArgument, argument, fmt::format(format, values...));
}

/// Refuses a valid call that qfuse lacks, or that is past a limit. A host may fall back on these.
template <typename... Values>
[[noreturn]] void unsupported(std::string_view argument,
                              fmt::format_string<const Values&...> format,
                              const Values&... values) {
  throw_error(ErrorCode::kUnsupported, argument, fmt::format(format, values...));
}

}  // namespace qfuse::detail
