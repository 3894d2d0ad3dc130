#include "tools/profile/trace_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "tools/profile/input_limits.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kNone = std::string_view::npos;

constexpr std::array<std::pair<std::string_view, EventKind>, 8> kKinds{{
    {"run", EventKind::kRun},
    {"hit", EventKind::kHit},
    {"miss", EventKind::kMiss},
    {"evict", EventKind::kEvict},
    {"pack", EventKind::kPack},
    {"repack", EventKind::kRepack},
    {"clear", EventKind::kClear},
    {"resize", EventKind::kResize},
}};

/// The text of each known field, empty where a line lacks it.
struct Fields {
  std::string_view event, context, time_us, duration_us, bytes, reference, key, implementation;
  std::string_view format, version, cache_capacity, cache_bytes;
};

void store(Fields& fields, std::string_view name, std::string_view value) {
  using Member = std::pair<std::string_view, std::string_view Fields::*>;
  static constexpr std::array<Member, 12> kMembers{{
      {"event", &Fields::event},
      {"context", &Fields::context},
      {"time_us", &Fields::time_us},
      {"duration_us", &Fields::duration_us},
      {"bytes", &Fields::bytes},
      {"reference", &Fields::reference},
      {"key", &Fields::key},
      {"implementation", &Fields::implementation},
      {"format", &Fields::format},
      {"version", &Fields::version},
      {"cache_capacity", &Fields::cache_capacity},
      {"cache_bytes", &Fields::cache_bytes},
  }};
  for (const auto& [known, member] : kMembers) {
    if (known.size() == name.size() && known.front() == name.front() && known == name) {
      fields.*member = value;
      return;
    }
  }
}

/// Reads lines as the library writes them: one flat object without blanks or escapes. A general
/// parser is several times slower, and gets only the lines that this declines.
bool scan_compact(std::string_view text, Fields& fields) {
  if (!text.ends_with('}') || text.find('\\') != kNone) return false;
  std::size_t at = 0;  // At the brace or comma before a member.
  do {
    if (text[at + 1] != '"') return false;
    const std::size_t name_end = text.find('"', at + 2);
    if (name_end == kNone || text[name_end + 1] != ':') return false;
    const std::string_view name = text.substr(at + 2, name_end - at - 2);
    const std::size_t start = name_end + 2;
    if (text[start] == '"') {
      const std::size_t end = text.find('"', start + 1);
      if (end == kNone) return false;
      store(fields, name, text.substr(start + 1, end - start - 1));
      at = end + 1;
    } else {
      for (at = start; text[at] != ',' && text[at] != '}'; ++at) {
        if (text[at] <= ' ' || text[at] == '{' || text[at] == '[') return false;
      }
      store(fields, name, text.substr(start, at - start));
    }
  } while (text[at] == ',');
  return at + 1 == text.size();
}

bool scan_general(std::string_view text, Fields& fields, std::deque<std::string>& storage) {
  using Json = nlohmann::json;
  bool too_deep = false;
  const auto limit_depth = [&](int depth, Json::parse_event_t event, const Json& /*value*/) {
    const bool opens =
        event == Json::parse_event_t::object_start || event == Json::parse_event_t::array_start;
    too_deep = too_deep || (opens && depth >= kMaxNesting);
    return !too_deep;
  };
  const Json object = Json::parse(text, limit_depth, /*allow_exceptions=*/false);
  if (too_deep || !object.is_object()) return false;
  storage.clear();
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (member->is_structured()) continue;
    store(fields, member.key(),
          storage.emplace_back(member->is_string() ? member->get<std::string>() : member->dump()));
  }
  return true;
}

/// Also takes "12.0", as a trace that went through a data frame has it.
std::optional<std::int64_t> parse_whole(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  return parse_count(text);
}

Parsed read_header(const Fields& fields, Event& event) {
  const std::optional<std::int64_t> version = parse_whole(fields.version);
  if (!version) return Parsed::kDamaged;
  if (*version > kVersion) {
    throw InputError(fmt::format(
        "the trace has format version {}, and this qfuse reads up to version {}; use a newer qfuse",
        *version, kVersion));
  }
  event.kind = EventKind::kStart;
  event.capacity = parse_whole(fields.cache_capacity);
  event.byte_limit = parse_whole(fields.cache_bytes);
  return Parsed::kEvent;
}

Parsed read_event(const Fields& fields, Event& event) {
  if (fields.event.empty() || fields.context.empty() || fields.time_us.empty()) {
    return Parsed::kForeign;
  }
  const auto* kind = std::find_if(kKinds.begin(), kKinds.end(),
                                  [&](const auto& each) { return each.first == fields.event; });
  if (kind == kKinds.end()) return Parsed::kNoEvent;

  const std::optional<double> time = parse_number(fields.time_us);
  const std::optional<double> duration = parse_number(fields.duration_us);
  const std::optional<std::int64_t> bytes = parse_whole(fields.bytes);
  const bool lacks_key = fields.key.empty() && kind->second != EventKind::kClear;
  if (!time || !duration || !bytes || lacks_key) return Parsed::kDamaged;

  event.kind = kind->second;
  event.key = fields.key;
  event.implementation = fields.implementation;
  event.time_ms = *time / 1000;
  event.duration_ms = *duration / 1000;
  event.bytes = *bytes;
  event.reference = fields.reference == "true";
  if (event.kind == EventKind::kResize) {
    for (const std::string_view word : split(fields.key, ' ')) {
      const std::optional<std::int64_t> value = parse_count(word.substr(word.find('=') + 1));
      if (word.starts_with("capacity=")) event.capacity = value;
      if (word.starts_with("bytes=")) event.byte_limit = value;
    }
  }
  return Parsed::kEvent;
}

Parsed parse_object(std::string_view text, Event& event, std::deque<std::string>& storage) {
  Fields fields;
  if (!scan_compact(text, fields)) {
    const bool ours = text.find("\"context\"") != kNone || text.find("qfuse-trace") != kNone;
    if (!ours) return text.starts_with("{\"event\"") ? Parsed::kDamaged : Parsed::kForeign;
    fields = {};
    if (!scan_general(text, fields, storage)) return Parsed::kDamaged;
  }
  event = {};
  event.context = fields.context;
  return fields.format == "qfuse-trace" ? read_header(fields, event) : read_event(fields, event);
}

}  // namespace

Parsed TraceParser::parse(std::string_view line, Event& event) {
  const std::size_t first = line.find('{');
  if (first == kNone) return Parsed::kForeign;
  const Parsed result = parse_object(line.substr(first), event, unescaped_);
  if (result == Parsed::kEvent || result == Parsed::kNoEvent) return result;

  // The line's prefix may hold a brace, or be a line that a crash cut off.
  const std::size_t last = line.rfind("{\"");
  if (last == kNone || last == first) return result;
  const bool whole = parse_object(line.substr(last), event, unescaped_) == Parsed::kEvent;
  return whole ? Parsed::kEvent : result;
}

}  // namespace qfuse::profile
