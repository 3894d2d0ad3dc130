#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace qfuse::detail {

#if defined(__x86_64__)
inline constexpr bool kIsX86 = true;
#else
inline constexpr bool kIsX86 = false;
#endif

/// The best instructions for exact 8-bit dot products that oneDNN may use. They say which kernel is
/// worth asking for. Whether the one that oneDNN picks is exact is judged by its name.
enum class DotProducts : std::uint8_t { kNone, kAvxVnni, kAvx512Vnni, kAmx };

/// All that the choice of a kernel knows of the machine. Tests can describe one that is not here.
struct Cpu {
  bool is_x86 = kIsX86;
  /// Whether our own kernels run on AVX2, rather than on narrower or wider vectors.
  bool runs_avx2 = false;
  DotProducts dot_products = DotProducts::kNone;
  /// Whether our own kernels have VNNI.
  bool runs_dots = false;

  [[nodiscard]] bool has_dot_products() const { return dot_products != DotProducts::kNone; }
};

/// This is slow, and makes oneDNN request AMX's state from Linux for the whole process.
DotProducts dnnl_dot_products();

/// The Highway target that kernels dispatch to, as "AVX2".
const char* highway_target_name();

/// The size of that target's vectors.
int highway_vector_bytes();

/// Whether the CPU has VNNI for the vectors of that target.
bool highway_has_dot_products();

/// Whether a core reads main memory faster in one place than in several at once, as AMD's Zen 5
/// does.
bool reads_one_stream_fastest();

/// As "depthwise+vnni via highway:AVX3".
std::string highway_implementation(std::string_view method, bool with_dot_products = false);

}  // namespace qfuse::detail
