#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/store/saved_op.h"
#include "lib/threads/fork.h"

namespace qfuse::detail {

/// The ops that a context can save. Threads may share this.
class OpRegistry {
 public:
  void add(std::weak_ptr<const SavableOp> op) {
    const std::lock_guard lock(mutex_);
    if (ops_.size() >= prune_at_) {
      std::erase_if(ops_, [](const auto& each) { return each.expired(); });
      prune_at_ = 2 * ops_.size() + 1;
    }
    ops_.push_back(std::move(op));
  }

  /// In the order in which they were made.
  [[nodiscard]] std::vector<std::shared_ptr<const SavableOp>> alive() const {
    std::vector<std::shared_ptr<const SavableOp>> found;
    const std::lock_guard lock(mutex_);
    for (const auto& op : ops_) {
      if (auto held = op.lock()) found.push_back(std::move(held));
    }
    return found;
  }

 private:
  mutable ForkSafe<std::mutex> mutex_;
  std::vector<std::weak_ptr<const SavableOp>> ops_;
  std::size_t prune_at_ = 0;
};

}  // namespace qfuse::detail
