#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "qfuse/context.h"

namespace qfuse::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kCheckFailed = 1;
/// Also for a file that cannot be read or written.
inline constexpr int kBadUsage = 2;

struct RunArguments {
  std::vector<std::string> files;
  bool check = false;
  bool json = false;
  ContextOptions context;
};

struct InfoArguments {
  bool json = false;
  ContextOptions context;
};

// Each returns the exit status.
int run_command(const RunArguments& arguments, std::ostream& out, std::ostream& err);
int info_command(const InfoArguments& arguments, std::ostream& out);

}  // namespace qfuse::cli
