#pragma once

#include "tools/hosts/onnxruntime/host.h"

// ONNX Runtime refuses to open a session that both saves its model and has fused nodes, and its API
// does not tell whether a session saves. So the provider tries the options on a model of one node.

namespace qfuse::ort {

/// False if a session with these options would fail because of a fused node. It writes no file.
bool may_fuse_nodes(const OrtApi& api, const OrtEpDevice* device, const OrtSessionOptions* options);

/// What the factory must hand out while this thread is in a trial, and else null.
OrtEp* provider_for_trial();
/// The trial owns such a provider.
bool is_provider_for_trial(const OrtEp* provider);

}  // namespace qfuse::ort
