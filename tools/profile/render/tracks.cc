#include "tools/profile/render/tracks.h"

#include <algorithm>
#include <iterator>

namespace qfuse::profile {
namespace {

bool add_to_track(std::vector<Slice>& outermost, Slice slice, bool may_enclose) {
  const auto first = std::ranges::partition_point(
      outermost, [&](const Slice& each) { return each.end <= slice.start; });
  const auto last = std::partition_point(first, outermost.end(),
                                         [&](const Slice& each) { return each.start < slice.end; });
  if (first != last &&
      (!may_enclose || first->start < slice.start || std::prev(last)->end > slice.end)) {
    return false;
  }
  outermost.insert(outermost.erase(first, last), slice);
  // The oldest two become one, so that memory does not grow with the file.
  constexpr std::size_t kMostKept = 64;
  if (outermost.size() > kMostKept) {
    outermost[1].start = outermost[0].start;
    outermost.erase(outermost.begin());
  }
  return true;
}

}  // namespace

std::int64_t Tracks::place(std::int64_t process, std::int64_t thread, Slice slice,
                           bool may_enclose) {
  const auto [found, is_new] = threads_.try_emplace({process, thread});
  Thread& own = found->second;
  if (is_new) own.track = thread < kFirstSpare ? thread : next_spare_++;
  if (add_to_track(own.outermost, slice, may_enclose)) return own.track;

  std::int64_t track = 0;
  if (const auto busy = own.spares.upper_bound(slice.start); busy == own.spares.begin()) {
    track = next_spare_++;
  } else {
    track = own.spares.extract(std::prev(busy)).mapped();
  }
  own.spares.emplace(slice.end, track);
  return track;
}

}  // namespace qfuse::profile
