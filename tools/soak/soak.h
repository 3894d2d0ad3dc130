#pragma once

#include <ctime>
#include <string_view>

#include "qfuse/context.h"

// Runs that are too long or too large for CI. Each prints a table, and returns whether it passed.

namespace qfuse::soak {

bool run_many_shapes(Route route);
bool run_each_kind_of_entry();
bool run_every_length();
bool run_ten_times_larger();
bool run_huge_tensors();

/// A figure of /proc/self/status in MiB: "VmRSS" for resident memory, "VmHWM" for its peak.
double memory_mib(std::string_view field, const char* file = "/proc/self/status");

/// Processor time, which other programs disturb less than they do the clock.
template <typename Work>
double seconds_of(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace qfuse::soak
