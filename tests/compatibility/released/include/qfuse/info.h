#pragma once

#include <string>

#include "qfuse/export.h"

namespace qfuse {

/// As "0.1.0".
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

}  // namespace qfuse
