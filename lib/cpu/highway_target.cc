#include "lib/cpu/cpu.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/cpu/highway_target.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

namespace qfuse::detail::HWY_NAMESPACE {
namespace {

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(target_name);

// hwy::SupportedTargets() would run CPUID on each call, which is slow in a virtual machine.
const char* highway_target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace qfuse::detail
#endif
