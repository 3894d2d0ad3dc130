#pragma once

#include <iosfwd>
#include <string>

namespace qfuse::tune {

struct Options {
  /// Empty for the common layers.
  std::string trace;
  std::string output;
  double seconds = 60;
  bool json = false;
};

/// `qfuse tune`. Returns the exit status, and throws on bad usage or a file that cannot be used.
int run_command(const Options& options, std::ostream& out, std::ostream& err);

}  // namespace qfuse::tune
