#include "lib/store/warmup.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <unordered_set>
#include <vector>

#include "lib/context/context_state.h"
#include "lib/support/text_file.h"
#include "qfuse/error.h"

namespace qfuse::detail {
namespace {

Warmed warm_key(ContextState& context, std::string_view key) {
  try {
    for (const KeyFamily& family : key_families()) {
      if (key.substr(0, key.find(' ')).ends_with(family.ending)) return family.warm(context, key);
    }
    return Warmed::kUnknown;
  } catch (const Error&) {
    return Warmed::kUnknown;
  }
}

// Tasks take the keys in order, so that the last ones are left out if the cache fills.
std::string build_keys(ContextState& context, const std::vector<std::string_view>& keys) {
  std::vector<Warmed> results(keys.size(), Warmed::kNoRoom);
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> is_full = context.cache.stats().capacity == 0;
  const int tasks = context.executor.tasks_for(std::ssize(keys), 1);
  context.executor.for_each_that_may_throw(tasks, tasks, [&](int /*task*/, std::int64_t /*item*/) {
    for (std::size_t i = next++; i < keys.size() && !is_full; i = next++) {
      results[i] = warm_key(context, keys[i]);
      if (results[i] == Warmed::kNoRoom) is_full = true;
    }
  });
  std::string report = fmt::format("{} of its {} keys were built",
                                   std::ranges::count(results, Warmed::kBuilt), keys.size());
  const auto add = [&](Warmed result, std::string_view words) {
    if (const auto count = std::ranges::count(results, result); count > 0)
      report += fmt::format("; {} {}", count, words);
  };
  add(Warmed::kNoRoom, "did not fit the cache");
  add(Warmed::kForOtherOptions, "are for another thread count, route or option");
  add(Warmed::kUnknown, "are garbled, or have no kernel here");
  return report;
}

std::string use_file(ContextState& context, const TextFile& file) {
  if (!file.failure.empty()) return "not used: " + file.failure;
  Lines lines(file.text);
  std::string_view version = lines.next();
  if (take(version, ' ') != "qfuse-warmup")
    return "not used: it is not UTF-8 text that starts with qfuse-warmup";
  if (version != "1")
    return fmt::format("not used: it has version {}, and this qfuse reads 1", in_quotes(version));
  std::vector<std::string_view> keys;
  std::unordered_set<std::string_view> seen;
  for (std::string_view line = lines.next(); line != "end"; line = lines.next()) {
    if (line.empty()) return "not used: it is cut off before the line \"end\"";
    if (seen.insert(line).second) keys.push_back(line);
  }
  return "in use: " + build_keys(context, keys);
}

}  // namespace

std::string warm_up(ContextState& context, const std::string& given_path) {
  const std::string path = option_or_variable(given_path, "QFUSE_WARMUP");
  if (path.empty()) return "no warm-up file was named";
  return fmt::format("{} is {}", path, use_file(context, TextFile(path)));
}

}  // namespace qfuse::detail
