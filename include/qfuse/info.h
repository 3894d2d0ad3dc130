#pragma once

#include <span>
#include <string>
#include <string_view>

#include "qfuse/export.h"

namespace qfuse {

/// As "0.2.0".
[[nodiscard]] QFUSE_API const char* version() noexcept;

/// What this process runs on.
struct SystemInfo {
  std::string onednn_version{};
  /// "threadpool", "tbb", "openmp" or "sequential".
  std::string onednn_runtime{};
  /// The best instruction set that oneDNN may use, after ONEDNN_MAX_CPU_ISA.
  std::string onednn_isa{};
  /// Whether that set has exact 8-bit dot products (VNNI or AMX).
  bool dot_products = false;
  std::string highway_target{};
  std::string tbb_version{};
};

[[nodiscard]] QFUSE_API SystemInfo system_info();

/// The processor's name as it states it, or "unknown".
[[nodiscard]] QFUSE_API std::string cpu_name();

/// The names of the kernels of convolution and matmul, as "gemm-bytes". They never change.
[[nodiscard]] QFUSE_API std::span<const std::string_view> kernels() noexcept;

/// Kernels with equal layouts read the same packed weights. Empty for an unknown kernel.
[[nodiscard]] QFUSE_API std::string_view weight_layout_of(std::string_view kernel) noexcept;

/// The lines that a tuning file must start with to be used by this process.
[[nodiscard]] QFUSE_API std::string tuning_header();

/// Whether one of oneDNN's names for an implementation, as "ref:any", is a slow reference kernel's.
[[nodiscard]] QFUSE_API bool is_onednn_reference(std::string_view name) noexcept;

}  // namespace qfuse
