#pragma once

namespace qfuse::detail {

#if defined(__x86_64__)
inline constexpr bool kIsX86 = true;
#else
inline constexpr bool kIsX86 = false;
#endif

/// Whether oneDNN may use VNNI or AMX. It only says which kernel is worth asking for: whether one
/// is exact is judged by its name.
bool dnnl_has_dot_products();

/// The Highway target that kernels dispatch to, as "AVX2".
const char* highway_target_name();

}  // namespace qfuse::detail
