#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tools/profile/read/event.h"

namespace qfuse::profile {

/// Turns the events of the first release's traces into today's. Nothing else knows of those traces.
class TraceMigration {
 public:
  /// `names_op` says whether the line has the field "op". A new key lasts until the next call.
  void migrate(Event& event, bool names_op);

  /// Those traces do not mark repeated packs, and only a whole one shows which they were. These
  /// events of the kind kRepeatedPacks follow its last line.
  [[nodiscard]] std::vector<Event> closing_events() const;

 private:
  struct Uses {
    std::set<std::string, std::less<>> packed_in;
    /// Packs after the first in each context.
    std::int64_t later_packs = 0;
    double later_packs_ms = 0;
    std::int64_t runs = 0;
  };

  void migrate_key(Event& event);
  void count_use(const Event& event);

  std::set<std::string, std::less<>> old_contexts_;
  std::map<std::string, Uses, std::less<>> uses_;
  std::string key_;
};

}  // namespace qfuse::profile
