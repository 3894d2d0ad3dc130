#include "tools/profile/read/onednn_parser.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "qfuse/info.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kMarker = "_verbose,";

// Engine, kind, implementation, propagation, tensors, attributes, auxiliary, problem, time.
constexpr std::size_t kFields = 9;

constexpr std::array<std::string_view, 5> kHits{
    "create:cache_hit", "create:kernel_cache_hit", "create:persistent_cache_hit",
    "create:nested_primitive_cache_hit", "create:from_cache_blob"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool starts_with_digit(std::string_view text) { return !text.empty() && is_digit(text.front()); }

/// What follows the first "onednn_verbose," or older spelling of it.
std::optional<std::string_view> after_marker(std::string_view line) {
  for (std::size_t at = line.find(kMarker); at != kNone; at = line.find(kMarker, at + 1)) {
    const std::string_view before = line.substr(0, at);
    if (before.ends_with("onednn") || before.ends_with("dnnl") || before.ends_with("mkldnn")) {
      return line.substr(at + kMarker.size());
    }
  }
  return std::nullopt;
}

std::string_view take_field(std::string_view& rest) {
  const std::string_view field = rest.substr(0, rest.find(','));
  rest.remove_prefix(std::min(field.size() + 1, rest.size()));
  return field;
}

/// oneDNN prints with the program's locale, which may have a decimal comma.
std::optional<double> parse_decimal_comma(std::string_view whole, std::string_view fraction) {
  return parse_number(std::string(whole) + '.' + std::string(fraction));
}

/// Drops what log collectors put after the time: blanks, a colour code, the end of a JSON string.
std::string_view without_suffix(std::string_view field) {
  const auto* end = std::find_if(field.begin(), field.end(), [](char c) {
    return c == ' ' || c == '\t' || c == '\x1b' || c == '\\' || c == '"';
  });
  return field.substr(0, end - field.begin());
}

std::optional<EventKind> kind_of(std::string_view operation) {
  if (operation == "exec") return EventKind::kRun;
  // Releases that print a bare "create" built the primitive every time.
  if (operation == "create:cache_miss" || operation == "create") return EventKind::kMiss;
  if (std::find(kHits.begin(), kHits.end(), operation) != kHits.end()) return EventKind::kHit;
  return std::nullopt;
}

Parsed parse_fields(std::string_view fields, Event& event) {
  std::array<std::string_view, kFields> field;
  std::string_view rest = fields;
  for (std::string_view& each : field) each = take_field(rest);
  // More fields than usual: a second record ran into one that was cut off.
  if (!rest.empty() && after_marker(fields)) return Parsed::kDamaged;

  // Release 2.7 prints a direct call of GEMM with one field fewer, so its sizes come earlier.
  const bool is_short = field[1] == "gemm_api" && starts_with_digit(field[kFields - 3]);
  std::string_view time = field[is_short ? kFields - 2 : kFields - 1];
  if (is_short) rest = field.back();
  std::optional<double> duration = parse_number(time);
  if (!duration) duration = parse_number(without_suffix(time));
  if (duration && starts_with_digit(rest)) {
    duration = parse_decimal_comma(time, without_suffix(rest));
  }
  // A comma within the attributes pushes the time further along.
  if (!duration && !rest.empty()) {
    time = rest.substr(rest.rfind(',') + 1);
    duration = parse_number(without_suffix(time));
  }
  if (!duration || field[1].empty()) return Parsed::kDamaged;

  event.key = fields.substr(0, time.data() - fields.data() - 1);
  event.implementation = field[2];
  event.duration_ms = *duration;
  event.reference = is_onednn_reference(field[2]);
  event.cacheable = event.cacheable && field[1] != "gemm_api";
  return Parsed::kEvent;
}

Parsed parse_record(std::string_view record, Event& event) {
  event = {};
  std::string_view rest = record;
  std::string_view field = take_field(rest);
  if (field.starts_with('v') && starts_with_digit(field.substr(1))) field = take_field(rest);
  if (starts_with_digit(field)) {
    event.time_ms = starts_with_digit(rest) ? parse_decimal_comma(field, take_field(rest))
                                            : parse_number(field);
    field = take_field(rest);
  }
  event.cacheable = field != "ukernel";
  if (field == "primitive" || field == "ukernel") field = take_field(rest);
  if (rest.empty()) return Parsed::kDamaged;

  if (const std::optional<EventKind> kind = kind_of(field)) {
    // Making a microkernel is no look-up in any cache.
    if (!event.cacheable && *kind != EventKind::kRun) return Parsed::kNoEvent;
    event.kind = *kind;
    return parse_fields(rest, event);
  }
  if (after_marker(record)) return Parsed::kDamaged;
  // Each process prints its version once, before its first event.
  if (field == "info" && (rest.starts_with("oneDNN v") || rest.starts_with("DNNL v") ||
                          rest.starts_with("Intel MKL-DNN v"))) {
    event.kind = EventKind::kStart;
    return Parsed::kEvent;
  }
  return Parsed::kNoEvent;
}

}  // namespace

Parsed parse_onednn_line(std::string_view line, Event& event) {
  Parsed result = Parsed::kForeign;
  for (auto record = after_marker(line); record; record = after_marker(*record)) {
    result = parse_record(*record, event);
    if (result != Parsed::kDamaged) break;
  }
  return result;
}

}  // namespace qfuse::profile
