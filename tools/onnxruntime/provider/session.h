#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "tools/onnxruntime/host.h"
#include "tools/onnxruntime/provider/pool_size.h"
#include "tools/onnxruntime/provider/run/program.h"

namespace qfuse::ort {

inline constexpr const char* kProviderName = "QfuseExecutionProvider";

/// The provider of one session.
class Session : public OrtEp {
 public:
  Session(const OrtApi& api, const OrtSessionOptions* options);

 private:
  struct FusedNode;
  struct Settings {
    Settings(const OrtApi& api, const OrtSessionOptions* options);

    int threads = 0;
    int expected_threads = 0;
    std::int64_t accuracy_level = 4;
    bool int8_input_for_blocks = false;
    std::string trace_file;
    std::string report_file;
  };

  void claim(const OrtGraph* offered, OrtEpGraphSupportInfo* claimed);
  OrtNodeComputeInfo* compile(const OrtGraph* part, const OrtNode* fused_node);
  void run(const Program& program, OrtKernelContext* kernel_context);

  const OrtApi& api_;
  const Settings settings_;
  PoolSize pool_size_;
  Context context_;
  std::shared_ptr<OrtMemoryInfo> memory_;
  /// What the last graph's fused nodes will run, by the least id among the nodes of each. It is
  /// built while claiming, so that any failure leaves the nodes to ONNX Runtime.
  std::map<std::size_t, Program> claimed_;
  bool has_trimmed_ = false;
};

}  // namespace qfuse::ort
