#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "lib/support/integers.h"
#include "lib/threads/scratch.h"
#include "primitives/attention/heads.h"

// One call of attention, as its kernels see it. They keep scores in units of log2, and take a
// query's largest bias off its others.

namespace qfuse::detail {

inline constexpr float kHidden = -std::numeric_limits<float>::infinity();
inline constexpr float kLog2OfE = 1.44269504F;
/// A key whose bias is this far below the query's largest is faint: only a huge score could make it
/// count. Faint keys at either end are skipped, and their norms show whether that was right.
inline constexpr float kFaintBias = -5000;
/// No score makes up for a bias below this, and beside it every score is lost in float64.
inline constexpr float kAbsorbingBias = -1e30F;
/// Rows of floats in scratch memory are padded with zeros to a multiple of this.
inline constexpr std::int64_t kRowPadding = 16;

struct KeyRange {
  std::int32_t first = 0;
  std::int32_t end = 0;

  [[nodiscard]] bool is_empty() const { return first >= end; }
  [[nodiscard]] KeyRange within(KeyRange other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  void include(KeyRange other) {
    if (other.is_empty()) return;
    *this = is_empty() ? other : KeyRange{std::min(first, other.first), std::max(end, other.end)};
  }
};

/// What the masks leave to one query.
struct Sight {
  /// From the first to the last key that is neither hidden nor faint.
  KeyRange keys{};
  float largest_bias = 0;
  /// The largest bias of a faint key, less the largest of all.
  float faint_bias = kHidden;
  /// Whether all of `keys` have the same bias, so that masks need not be read again.
  bool is_plain = true;
  bool needs_double = false;
};

/// What the sights of a batch item's queries have in common.
struct ItemSight {
  KeyRange keys{};
  /// Blocks of keys are counted from here, so that padding on the left does not move them.
  std::int32_t origin = 0;
  /// The keys that no query skips for being faint, if any query does.
  std::optional<KeyRange> never_faint{};
  bool streams = false;

  /// The start of the block of `size` keys that holds `key`.
  [[nodiscard]] std::int32_t block_of(std::int32_t key, std::int32_t size) const {
    return key - ((key - origin) % size + size) % size;
  }
};

struct AttentionJob {
  Heads queries{}, keys{}, values{}, output{};
  std::optional<Heads> mask{}, bias{};
  /// How many heads share a key head.
  std::int64_t group = 1;
  double scale = 1;
  float soft_cap = 0;
  std::int64_t window_before = 0;
  std::int64_t window_after = 0;
  std::span<const std::int64_t> key_lengths{};
  std::span<const std::int64_t> query_offsets{};
  bool reproducible = false;
  bool runs_dots = false;

  /// `[batch, sight_heads, sight_queries]`, with the size 1 where the masks do not vary.
  Sight* sights = nullptr;
  std::int64_t sight_heads = 1;
  std::int64_t sight_queries = 1;
  ItemSight* items = nullptr;
  /// `[batch, key heads]`: the largest norm of a key that some query skips for being faint.
  float* faint_norms = nullptr;

  /// The queries of a key head's whole group are its rows. The heads of one token are neighbours.
  [[nodiscard]] std::int64_t rows() const { return queries.tokens() * group; }
  [[nodiscard]] Token query_of(std::int64_t item, std::int64_t key_head, std::int64_t row) const {
    if (group == 1) return {item, key_head, row};
    return {item, key_head * group + row % group, row / group};
  }
  [[nodiscard]] const Sight& sight_of(const Token& query) const {
    return sights[(query.item * sight_heads + (sight_heads > 1 ? query.head : 0)) * sight_queries +
                  (sight_queries > 1 ? query.index : 0)];
  }

  /// The keys that lengths and windows leave to a query.
  [[nodiscard]] KeyRange window_of(const Token& query) const {
    const std::int64_t length = key_lengths.empty() ? keys.tokens() : key_lengths[query.item];
    const std::int64_t position =
        query.index + (query_offsets.empty()
                           ? length - queries.tokens()
                           : query_offsets[query_offsets.size() > 1 ? query.item : 0]);
    const auto bounded = [length](std::int64_t key) {
      return static_cast<std::int32_t>(std::clamp<std::int64_t>(key, 0, length));
    };
    return {bounded(position - window_before), bounded(position + window_after + 1)};
  }

  /// What makes a query's product with a key a score.
  [[nodiscard]] float factor_for(const Sight& sight) const {
    return sight.largest_bias < kAbsorbingBias ? 0 : static_cast<float>(scale * kLog2OfE);
  }

  /// Whether a skipped key could come near `top`, the largest score of a query with this norm.
  [[nodiscard]] bool may_miss_faint_key(const Token& query, float norm, float top) const {
    constexpr float kBeyondFloat = 160;
    const float faint = sight_of(query).faint_bias;
    if (faint < kAbsorbingBias) return false;
    const float key_norm = faint_norms[query.item * keys.heads() + query.head / group];
    return !(faint * kLog2OfE + norm * key_norm < top - kBeyondFloat);
  }

  [[nodiscard]] std::int64_t padded_depth() const { return round_up(keys.depth(), kRowPadding); }
  [[nodiscard]] std::int64_t padded_value_depth() const {
    return round_up(values.depth(), kRowPadding);
  }
};

/// Some rows of one key head.
struct QueryRows {
  std::int64_t item;
  std::int64_t key_head;
  std::int64_t first;
  std::int64_t end;
};

// sight.cc

Sight find_sight(const AttentionJob& job, const Token& query);
/// `room` holds one padded key. Keys that are not numbers do not count.
float largest_key_norm(const AttentionJob& job, std::int64_t item, std::int64_t key_head,
                       KeyRange keys, float* room);

// in_double.cc

/// One task's memory for a query whose scores are too large for float32, or not finite.
struct DoubleScratch {
  DoubleScratch(const AttentionJob& job, ScratchLayout& layout);
  ScratchPart<float> row;
  ScratchPart<double> query, sums;
};
void attend_in_double(const AttentionJob& job, const Token& query, const DoubleScratch& parts,
                      std::byte* scratch);

}  // namespace qfuse::detail
