// Linked into every test program. All memory from the heap starts dirty, and so do the library's
// scratch memory and packed weights, so that nothing can rely on finding zeros.

#include <cstdlib>

#if defined(__GLIBC__)
#include <malloc.h>

namespace {
// Allocations are filled with the complement, 0x55.
[[maybe_unused]] const int kPoisoned = mallopt(M_PERTURB, 0xAA);
}  // namespace
#endif
