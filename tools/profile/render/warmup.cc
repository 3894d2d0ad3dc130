#include <algorithm>
#include <utility>

#include "tools/profile/render/render.h"

namespace qfuse::profile {

std::string render_warmup(const Report& report) {
  std::vector<const KeyStats*> keys;
  for (const KeyStats& key : report.keys) {
    if (key.lookups() > 0) keys.push_back(&key);
  }
  // A cache that cannot hold them all gets the first.
  std::ranges::stable_sort(keys, std::greater(), &KeyStats::lookups);
  std::string text = "qfuse-warmup 1\n";
  for (const KeyStats* key : keys) text += key->key + '\n';
  return text + "end\n";
}

}  // namespace qfuse::profile
