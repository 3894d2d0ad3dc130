#include "lib/cpu/cpu.h"

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/tbb/version.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <fstream>
#include <string>
#include <string_view>

#include "lib/onednn/threading.h"
#include "lib/support/guarded.h"
#include "lib/threads/fork.h"
#include "qfuse/info.h"

namespace qfuse {

namespace detail {
namespace {

DotProducts dnnl_dot_products() {
  if (!kIsX86) return DotProducts::kNone;
  // Each value is a bit mask that contains those of the sets it extends.
  const unsigned isa = dnnl_get_effective_cpu_isa();
  const auto has = [isa](unsigned set) { return (isa & set) == set; };
  if (has(dnnl_cpu_isa_avx512_core_amx)) return DotProducts::kAmx;
  if (has(dnnl_cpu_isa_avx512_core_vnni)) return DotProducts::kAvx512Vnni;
  return has(dnnl_cpu_isa_avx2_vnni) ? DotProducts::kAvxVnni : DotProducts::kNone;
}

bool highway_has_dot_products() {
#if defined(__x86_64__)
  const std::string_view target = highway_target_name();
  if (target == "AVX3") return __builtin_cpu_supports("avx512vnni") != 0;
  // Not every compiler's builtin knows AVX-VNNI. The instruction is slow in a virtual machine.
  static const bool has_avx_vnni = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  }();
  return target == "AVX2" && has_avx_vnni;
#else
  return false;
#endif
}

bool reads_one_stream_fastest() {
#if defined(__x86_64__)
  static const bool is_zen5 = [] {
    constexpr unsigned kExtendedFamily = 0xB;
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) != 0 &&
           (a >> 20 & 0xFF) == kExtendedFamily;
  }();
  return is_zen5;
#else
  return false;
#endif
}

}  // namespace

Cpu this_cpu(bool asks_onednn) {
  const std::string_view target = highway_target_name();
  return {.vector_bytes = static_cast<std::uint8_t>(target == "AVX3"   ? 64
                                                    : target == "AVX2" ? 32
                                                                       : 16),
          .dot_products = asks_onednn ? dnnl_dot_products() : DotProducts::kNone,
          .runs_dots = highway_has_dot_products(),
          .reads_one_stream_fastest = reads_one_stream_fastest()};
}

}  // namespace detail

std::string detail::highway_implementation(std::string_view method, bool with_dot_products) {
  return fmt::format("{}{} via highway:{}", method, with_dot_products ? "+vnni" : "",
                     highway_target_name());
}

const char* version() noexcept { return QFUSE_VERSION; }

std::string cpu_name() {
  return detail::guarded("cpu_name", []() -> std::string {
    std::ifstream cpuinfo("/proc/cpuinfo");
    for (std::string line; std::getline(cpuinfo, line) && !line.empty();) {
      const std::size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) {
        return line.substr(colon + 2, line.find_last_not_of(' ') - colon - 1);
      }
    }
    return "unknown";
  });
}

SystemInfo system_info() {
  return detail::guarded("system_info", [] {
    const detail::ForkDelay delay;
    const dnnl_version_t& dnnl = *dnnl_version();
    const std::string_view isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    constexpr std::string_view kPrefix = "cpu_isa_";
    return SystemInfo{
        .onednn_version = fmt::format("{}.{}.{}", dnnl.major, dnnl.minor, dnnl.patch),
        .onednn_runtime = detail::dnnl_runtime_name(),
        .onednn_isa = std::string(isa.substr(isa.starts_with(kPrefix) ? kPrefix.size() : 0)),
        .dot_products = detail::dnnl_dot_products() != detail::DotProducts::kNone,
        .highway_target = detail::highway_target_name(),
        .tbb_version = TBB_runtime_version()};
  });
}

}  // namespace qfuse
