#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "tools/tf_ops/bound_call.h"
#include "tools/tf_ops/signatures.h"

namespace qfuse::tensorflow {

struct StoredWeights;

/// Finds the prepared op for the weights that a kernel is given.
///
/// Weights are recognized by their bytes, since variables and fed arrays change at one address. A
/// kernel keeps its last ones. A bounded store keeps recent ones of all kernels, because in eager
/// mode one kernel serves every layer that has its attributes.
class NodeWeights {
 public:
  /// If `are_constant`, the large tensor is not compared.
  NodeWeights(const tf_ops::Signature& signature, const tf_ops::Attributes& attributes,
              bool are_constant);

  /// Threads may call it at once.
  std::shared_ptr<const tf_ops::Prepared> prepared_for(tf_ops::Call& call);

 private:
  const tf_ops::Signature& signature_;
  /// The op and its attributes, as bytes.
  std::string op_key_;
  const bool are_constant_;
  std::mutex mutex_;
  std::shared_ptr<const StoredWeights> last_;
};

}  // namespace qfuse::tensorflow
