#pragma once

#include <cstdint>
#include <string>

#include "tools/onnxruntime/host.h"

namespace qfuse::ort {

/// What a session's entries ask of the provider. docs/onnxruntime.md lists them.
struct Settings {
  /// Throws std::invalid_argument for a bad one.
  Settings(const OrtApi& api, const OrtSessionOptions* options);

  int threads = 0;
  int expected_threads = 0;
  std::int64_t accuracy_level = 4;
  bool int8_input_for_blocks = false;
  std::string report_file;
  std::string totals_file;
  /// All but the threads.
  ContextOptions context;
};

}  // namespace qfuse::ort
