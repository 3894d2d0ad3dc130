#pragma once

#include <string_view>

#include "lib/support/float_environment.h"

namespace qfuse::detail {

/// Rethrows the current exception as an Error whose message starts with the op's name.
[[noreturn]] void rethrow_as_error(std::string_view op);

/// The body of every public function runs in here, exactly once: it gets the default
/// floating-point environment, and nothing but Error comes out.
template <typename Body>
decltype(auto) guarded(std::string_view op, const Body& body) {
  const DefaultFloatEnvironment environment;
  try {
    return body();
  } catch (...) {
    rethrow_as_error(op);
  }
}

}  // namespace qfuse::detail
