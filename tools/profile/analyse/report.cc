#include "tools/profile/analyse/report.h"

#include <algorithm>
#include <bit>

namespace qfuse::profile {

namespace {

std::optional<double> billions_a_second(double work, double ms) {
  constexpr double kNanosecond = 1e-6;
  return work > 0 && ms >= kNanosecond ? std::optional(work / ms / 1e6) : std::nullopt;
}

}  // namespace

void HotSpot::add(const Work& of_one_run, const Tally& more) {
  runs += more;
  work.multiply_adds += of_one_run.multiply_adds * static_cast<double>(more.count);
  work.bytes += of_one_run.bytes * static_cast<double>(more.count);
  if (of_one_run.multiply_adds > 0) multiplying_ms += more.ms;
  if (of_one_run.bytes > 0) streaming_ms += more.ms;
}

std::optional<double> HotSpot::gmacs() const {
  return billions_a_second(work.multiply_adds, multiplying_ms);
}

std::optional<double> HotSpot::gigabytes() const {
  return billions_a_second(work.bytes, streaming_ms);
}

double Report::share(double ms) const {
  const double total = creation_ms() + runs.ms + packs.ms;
  return total > 0 ? ms / total : 0;
}

std::vector<const KeyStats*> Report::top(Tally KeyStats::* tally, std::size_t limit) const {
  std::vector<const KeyStats*> found;
  for (const KeyStats& key : keys) {
    if ((key.*tally).count > 0) found.push_back(&key);
  }
  std::stable_sort(found.begin(), found.end(), [&](const KeyStats* a, const KeyStats* b) {
    return (a->*tally).ms > (b->*tally).ms;
  });
  found.resize(std::min(found.size(), limit));
  return found;
}

std::vector<std::int64_t> Report::default_capacities() const {
  const auto last = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(curve.steps().back().capacity)));
  std::vector<std::int64_t> capacities;
  for (std::int64_t capacity = 1; capacity <= last; capacity *= 2) capacities.push_back(capacity);
  return capacities;
}

}  // namespace qfuse::profile
