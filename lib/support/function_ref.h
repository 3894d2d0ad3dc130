#pragma once

#include <cstddef>
#include <span>

namespace qfuse::detail {

template <typename Signature>
class FunctionRef;

/// A borrowed callable. Unlike std::function it never allocates.
template <typename Result, typename... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <typename Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable),
        size_(sizeof(Callable)),
        call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

  /// Where the callable keeps what it has captured.
  [[nodiscard]] std::span<const std::byte> captures() const {
    return {static_cast<const std::byte*>(callable_), size_};
  }

 private:
  const void* callable_;
  std::size_t size_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace qfuse::detail
