#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "tools/onnxruntime/host.h"
#include "tools/onnxruntime/provider/pool_size.h"
#include "tools/onnxruntime/provider/run/program.h"
#include "tools/onnxruntime/provider/settings.h"

namespace qfuse::ort {

inline constexpr const char* kProviderName = "QfuseExecutionProvider";

/// The provider of one session.
class Session : public OrtEp {
 public:
  Session(const OrtApi& api, const OrtSessionOptions* options, const OrtLogger* logger);
  ~Session();

 private:
  struct FusedNode;

  void claim(const OrtGraph* offered, OrtEpGraphSupportInfo* claimed);
  OrtNodeComputeInfo* compile(const OrtGraph* part, const OrtNode* fused_node);
  void run(const Program& program, OrtKernelContext* kernel_context);
  /// Once all graphs are compiled, and ONNX Runtime has freed its copy of the weights.
  void finish_opening() noexcept;
  void warn(const std::string& message) const;

  const OrtApi& api_;
  const OrtLogger* logger_;
  const Settings settings_;
  PoolSize pool_size_;
  Context context_;
  std::shared_ptr<OrtMemoryInfo> memory_;
  /// What the last graph's fused nodes will run, by the least id among the nodes of each. It is
  /// built while claiming, so that any failure leaves the nodes to ONNX Runtime.
  std::map<std::size_t, Program> claimed_;
  bool is_open_ = false;
};

}  // namespace qfuse::ort
