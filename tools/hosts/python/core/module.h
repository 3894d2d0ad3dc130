#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "qfuse/context.h"
#include "tools/hosts/python/core/arguments.h"
#include "tools/hosts/python/core/interpreter.h"

// The module qfuse._core. Its functions take every argument by position. The package's Python code
// gives them their keywords, defaults and documentation.

namespace qfuse::python {

void bind_context(nb::module_& module);
void bind_products(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_weight_file(nb::module_& module);
void bind_tf(nb::module_& module);
void bind_floats(nb::module_& module);
void bind_quantize_weights(nb::module_& module);

/// A copy of the handle. None stands for the default context.
Context to_context(nb::handle value);

/// For each definition that does not go through define().
inline constexpr nb::call_guard<InCall> kInCall{};

/// Defines a function of a module, or a method of a class, whose arguments may all be None.
template <typename Scope, typename Result, typename... Arguments>
void define(Scope& scope, const char* name, Result (*function)(Arguments...)) {
  constexpr std::size_t kSelf = std::is_same_v<Scope, nb::module_> ? 0 : 1;
  [&]<std::size_t... kEach>(std::index_sequence<kEach...> /*each*/) {
    scope.def(name, function, kInCall, (static_cast<void>(kEach), nb::arg().none())...);
  }(std::make_index_sequence<sizeof...(Arguments) - kSelf>());
}

}  // namespace qfuse::python
