#include "lib/cpu.h"

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/tbb/version.h>

#include <string_view>

#include "lib/dnnl_runtime.h"
#include "lib/guarded.h"
#include "lib/simd.h"
#include "qfuse/info.h"

namespace qfuse {

bool detail::dnnl_has_dot_products() {
  // Each value is a bit mask that contains those of the sets it extends.
  const unsigned isa = dnnl_get_effective_cpu_isa();
  const auto has = [isa](unsigned set) { return (isa & set) == set; };
  return kIsX86 && (has(dnnl_cpu_isa_avx2_vnni) || has(dnnl_cpu_isa_avx512_core_vnni));
}

const char* detail::highway_target_name() {
  const std::int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  // The lowest bit is the best target.
  return hwy::TargetName(usable == 0 ? HWY_STATIC_TARGET : usable & -usable);
}

const char* version() noexcept { return QFUSE_VERSION; }

SystemInfo system_info() {
  return detail::guarded("system_info", [] {
    const dnnl_version_t& dnnl = *dnnl_version();
    const std::string_view isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    constexpr std::string_view kPrefix = "cpu_isa_";
    return SystemInfo{
        .onednn_version = fmt::format("{}.{}.{}", dnnl.major, dnnl.minor, dnnl.patch),
        .onednn_runtime = detail::dnnl_runtime_name(),
        .onednn_isa = std::string(isa.substr(isa.starts_with(kPrefix) ? kPrefix.size() : 0)),
        .dot_products = detail::dnnl_has_dot_products(),
        .highway_target = detail::highway_target_name(),
        .tbb_version = TBB_runtime_version()};
  });
}

}  // namespace qfuse
