#pragma once

#include <optional>
#include <string>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/error.h"
#include "tools/cases/call.h"
#include "tools/cases/case_file.h"

namespace qfuse::cases {

struct Result {
  /// In TensorFlow's order. Empty if the call was refused.
  std::vector<Output> outputs{};
  std::string implementation{};
  std::optional<Error> error{};
};

/// A context that remembers which kernel ran last. It serves one thread at a time.
class Runner {
 public:
  /// The options' observer is replaced.
  explicit Runner(ContextOptions options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] const Context& context() const { return context_; }

  /// The implementation of the last op that ran since the previous call, or "none".
  std::string take_implementation();

  /// Runs one of the file's cases. A refusal is a result, not an exception.
  Result run(const CaseFile& file, const Case& test_case);

 private:
  ContextOptions observed(ContextOptions options);

  std::string implementation_ = "none";
  Context context_;
};

}  // namespace qfuse::cases
