#pragma once

#include <functional>
#include <memory>

namespace qfuse::bench {

/// A TBB arena for the baselines, which so run on the same threads as qfuse. Copies share it.
class Team {
 public:
  explicit Team(int threads);

  [[nodiscard]] int size() const { return size_; }
  void enter(const std::function<void()>& work) const;
  /// Calls `task` with each index below `count`. A single task runs on the caller.
  void for_each(int count, const std::function<void(int)>& task) const;

 private:
  struct Arena;
  int size_;
  std::shared_ptr<Arena> arena_;
};

}  // namespace qfuse::bench
