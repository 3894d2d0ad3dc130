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

/// All that kernels, and the choice among them, know of the machine. Tests can describe one that is
/// not here.
struct Cpu {
  bool is_x86 = kIsX86;
  /// Of the Highway target that our own kernels run on.
  std::uint8_t vector_bytes = 16;
  DotProducts dot_products = DotProducts::kNone;
  /// Whether our own kernels have VNNI.
  bool runs_dots = false;
  /// Whether a core reads main memory faster in one place than in several at once, as AMD's Zen 5
  /// does.
  bool reads_one_stream_fastest = false;

  [[nodiscard]] constexpr bool has_dot_products() const {
    return dot_products != DotProducts::kNone;
  }
  [[nodiscard]] constexpr bool runs_avx2() const { return vector_bytes == 32; }
  [[nodiscard]] constexpr bool is_wide() const { return vector_bytes == 64; }
};

/// Asking oneDNN is slow, and makes it request AMX's state from Linux for the whole process.
Cpu this_cpu(bool asks_onednn);

/// The Highway target that kernels dispatch to, as "AVX2".
const char* highway_target_name();

/// As "depthwise+vnni via highway:AVX3".
std::string highway_implementation(std::string_view method, bool with_dot_products = false);

}  // namespace qfuse::detail
