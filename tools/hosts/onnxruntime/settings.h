#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "tools/hosts/onnxruntime/host.h"

namespace qfuse::ort {

/// What a session's entries and provider options ask of the provider. docs/guide/onnxruntime.md
/// lists them.
struct Settings {
  /// Throws std::invalid_argument for a bad one.
  Settings(const OrtApi& api, const OrtSessionOptions* options);

  int threads = 0;
  int expected_threads = 0;
  std::int64_t accuracy_level = 4;
  bool int8_input_for_blocks = false;
  bool per_token = false;
  bool saves_context_model = false;
  std::string report_file;
  std::string totals_file;
  /// All but the threads.
  ContextOptions context;
  /// Entries that look like qfuse's, and are none.
  std::vector<std::string> unknown;
};

/// The initializers that the host replaces through AddInitializer. The graph that ONNX Runtime
/// offers still has the file's values for them.
class SuppliedInitializers {
 public:
  SuppliedInitializers(const OrtApi& api, const OrtSessionOptions* options);

  bool contains(const std::string& name);

 private:
  const OrtApi& api_;
  std::uint8_t byte_ = 0;
  Owned<OrtSessionOptions> options_;
  Owned<OrtValue> stand_in_;
  std::unordered_map<std::string, bool> known_;
};

}  // namespace qfuse::ort
