#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "tools/tune/layer.h"

namespace qfuse::tune {

/// One shape of a layer on one number of threads.
struct Job {
  Layer layer;
  double calls = 1;
  /// What one call took in the trace.
  double traced_seconds = 0;
};

/// What to time, in the order in which it matters. Thread counts are the powers of two below each
/// layer's own, and that one, up to `most_threads`.
std::vector<Job> common_jobs(int most_threads);
/// Throws if the trace cannot be read or has no convolution or matmul. Notes go to `err`.
std::vector<Job> jobs_of_trace(const std::string& path, int most_threads, std::ostream& err);

}  // namespace qfuse::tune
