#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "qfuse/export.h"

namespace qfuse {

enum class ErrorCode : std::uint8_t {
  kInvalidArgument,  ///< The call breaks a rule of the op.
  kUnsupported,      ///< The call is valid, but qfuse lacks it, or a limit or option rules it out.
  kOutOfMemory,      ///< An allocation failed. The context stays usable.
  kBackend,          ///< oneDNN, TBB or the host's parallel-for failed.
};

/// The only exception that qfuse throws. Unless its code is kBackend, no output was written.
class QFUSE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& argument, const std::string& message)
      : std::runtime_error(message), code_(code), argument_(argument) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  /// The input, output or option at fault. Empty if there is none.
  [[nodiscard]] const char* argument() const noexcept { return argument_.what(); }

 private:
  ErrorCode code_;
  std::runtime_error argument_;  // A string whose copy cannot throw.
};

}  // namespace qfuse
