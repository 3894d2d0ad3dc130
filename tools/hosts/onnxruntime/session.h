#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tools/hosts/onnxruntime/graph/match.h"
#include "tools/hosts/onnxruntime/host.h"
#include "tools/hosts/onnxruntime/pool_size.h"
#include "tools/hosts/onnxruntime/run/program.h"
#include "tools/hosts/onnxruntime/settings.h"

namespace qfuse::ort {

/// The provider of one session.
class Session : public OrtEp {
 public:
  Session(const OrtApi& api, const OrtEpDevice* device, const OrtSessionOptions* options,
          const OrtLogger* logger);
  ~Session();

 private:
  struct FusedNode;

  void claim(const OrtGraph* offered, OrtEpGraphSupportInfo* claimed);
  /// Asked only once there is something to fuse, since finding out takes a millisecond.
  bool may_fuse();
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
  Owned<OrtMemoryInfo> memory_;

  // The rest is needed only while the session opens.
  const OrtEpDevice* device_;
  Owned<OrtSessionOptions> options_;
  std::optional<bool> may_fuse_;
  std::optional<SuppliedInitializers> supplied_;
  SharedLayers layers_;
  /// What the last graph's fused nodes will run, by the least id among the nodes of each. It is
  /// built while claiming, so that any failure leaves the nodes to ONNX Runtime.
  std::map<std::size_t, Program> claimed_;
  bool is_open_ = false;
};

}  // namespace qfuse::ort
