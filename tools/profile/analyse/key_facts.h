#pragma once

#include <string>
#include <string_view>

#include "qfuse/key.h"

// What a readable key, `op name=value ...`, tells.

namespace qfuse::profile {

/// Of one run or of many. One of the two is 0, and both are if the key does not tell.
struct Work {
  double multiply_adds = 0;
  /// Of the largest tensor, for an op without weights.
  double bytes = 0;
};

Work work_of(std::string_view key);

inline std::string_view op_of(std::string_view key) { return key.substr(0, key.find(' ')); }

/// What all calls of one layer share, whatever the size of their input.
inline std::string layer_of(std::string_view key) { return key_up_to(key, KeyPart::kLayer); }

}  // namespace qfuse::profile
