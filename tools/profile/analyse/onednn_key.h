#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

/// Rewrites the key of a oneDNN log line in the form of a trace's keys, `op name=value ...`.
/// It leaves out what follows from the rest, such as the output's size.
std::string readable_onednn_key(std::string_view key);

/// The products of one run of a convolution, whose readable key lacks the padding. 0 for any other.
double convolution_multiply_adds(std::string_view key);

/// For each key of a oneDNN log: is it a reorder that makes the weights of another key, at least
/// once for every two runs of that key?
std::vector<bool> find_weight_reorders(const std::vector<KeyStats>& keys);

}  // namespace qfuse::profile
