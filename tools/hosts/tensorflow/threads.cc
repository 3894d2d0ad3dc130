#include "tools/hosts/tensorflow/threads.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "qfuse/limits.h"

namespace qfuse::tensorflow {
namespace {

/// How Eigen::ThreadPoolDevice begins.
struct EigenDevice {
  void* pool;
  int threads;
};

// The C API does not tell the thread setting, which may come from tf.config, a ConfigProto or the
// environment. The C++ accessor does. A TensorFlow without it leaves only the environment.
int intra_op_threads(KernelContext* call) {
  static const auto device_of =
      reinterpret_cast<const EigenDevice* (*)(KernelContext*)>(find_symbol(
          "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen16ThreadPoolDeviceEEERKT_v"));
  if (device_of != nullptr) return device_of(call)->threads;
  const char* text = std::getenv("TF_NUM_INTRAOP_THREADS");  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : 0;
}

}  // namespace

const Context& context_for(KernelContext* call) {
  struct Contexts {
    std::mutex mutex;
    std::map<int, Context> by_threads;
  };
  // Never destroyed, since TensorFlow's threads may outlive the plug-in's statics.
  static auto* const contexts = new Contexts;
  const int threads = std::clamp<int>(intra_op_threads(call), 0, limits::kMaxThreads);
  const std::scoped_lock lock(contexts->mutex);
  if (const auto found = contexts->by_threads.find(threads); found != contexts->by_threads.end()) {
    return found->second;
  }
  return contexts->by_threads.emplace(threads, Context({.threads = threads})).first->second;
}

}  // namespace qfuse::tensorflow
