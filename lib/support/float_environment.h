#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace qfuse::detail {

/// While it lives, this thread rounds to nearest, keeps denormals and traps nothing, whatever the
/// host has set.
class DefaultFloatEnvironment {
 public:
#if defined(__x86_64__)
  // Writing the register is slow, so the usual case only reads it.
  DefaultFloatEnvironment() : saved_(_mm_getcsr()) {
    if (differs()) _mm_setcsr(kDefault);
  }
  ~DefaultFloatEnvironment() {
    if (differs()) _mm_setcsr(saved_);
  }
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }
#endif
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr unsigned kDefault = 0x1F80;
  static constexpr unsigned kStatusFlags = 0x3F;
  [[nodiscard]] bool differs() const { return (saved_ & ~kStatusFlags) != kDefault; }
  unsigned saved_;
#else
  std::fenv_t saved_{};
#endif
};

}  // namespace qfuse::detail
