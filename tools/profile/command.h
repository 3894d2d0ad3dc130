#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tools/profile/profile.h"

namespace qfuse::profile {

/// The arguments of `qfuse profile`.
struct Options {
  std::string file;                      ///< A trace or a oneDNN log; "-" is standard input.
  std::vector<std::int64_t> capacities;  ///< Capacities to report; empty picks powers of two.
  bool json = false;                     ///< Print JSON in place of the summary.
  std::string html;                      ///< Where to write the page; empty for none.
  std::optional<double> min_hit_rate;    ///< Fail below this hit rate, from 0 to 1.
  bool fail_on_reference = false;        ///< Fail if a reference kernel ran.
  std::string warmup;                    ///< Where to write a warm-up file.
  std::string timeline;                  ///< Where to write the events in Chrome's trace format.
  std::string baseline;                  ///< Another trace or log, to compare with.
  std::optional<double> max_slowdown;    ///< Fail above this ratio of time to the baseline's.
};

/// Runs `qfuse profile`. Returns 0 for success, 1 when a requested check failed, and 2 for a bad
/// option or an unreadable file.
int run_command(const Options& options, std::ostream& out, std::ostream& err);

/// Reads a file, or for "-" standard input, and shows its progress on a terminal. Throws InputError
/// for what is in it, and another std::runtime_error if it cannot be read.
Report read_report(const std::string& path, std::ostream& err, const Listener& listener = {});

}  // namespace qfuse::profile
