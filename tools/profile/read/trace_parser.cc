#include "tools/profile/read/trace_parser.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "tools/profile/read/input_limits.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kNotFound = std::string_view::npos;

constexpr std::array<std::pair<std::string_view, EventKind>, 10> kKinds{{
    {"run", EventKind::kRun},
    {"hit", EventKind::kHit},
    {"miss", EventKind::kMiss},
    {"evict", EventKind::kEvict},
    {"pack", EventKind::kPack},
    {"repack", EventKind::kRepack},
    {"clear", EventKind::kClear},
    {"resize", EventKind::kResize},
    {"warm", EventKind::kWarm},
    {"full", EventKind::kFull},
}};

/// The text of each known field, empty where a line lacks it.
struct Fields {
  std::string_view event, context, time_us, duration_us, bytes, reference, key, implementation;
  std::string_view format, version, cache_capacity, cache_bytes, process, start_us;
  std::string_view thread, op, layer, repeated, of, count;
};

void store(Fields& fields, std::string_view name, std::string_view value) {
  using TextField = std::pair<std::string_view, std::string_view Fields::*>;
  static constexpr std::array<TextField, 20> kMembers{{
      {"event", &Fields::event},
      {"context", &Fields::context},
      {"time_us", &Fields::time_us},
      {"duration_us", &Fields::duration_us},
      {"thread", &Fields::thread},
      {"bytes", &Fields::bytes},
      {"reference", &Fields::reference},
      {"key", &Fields::key},
      {"implementation", &Fields::implementation},
      {"op", &Fields::op},
      {"layer", &Fields::layer},
      {"repeated", &Fields::repeated},
      {"of", &Fields::of},
      {"count", &Fields::count},
      {"process", &Fields::process},
      {"start_us", &Fields::start_us},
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

/// Also takes "12.0" and "1.2e1", as a trace that went through a data frame has it.
std::optional<std::int64_t> parse_whole(std::string_view text) {
  const std::optional<double> value = parse_number(text);
  if (!value || *value != std::floor(*value)) return std::nullopt;
  return static_cast<std::int64_t>(*value);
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
  event.process = parse_whole(fields.process);
  event.start_us = parse_number(fields.start_us);
  return Parsed::kEvent;
}

Parsed read_event(const Fields& fields, Event& event) {
  if (fields.event.empty() || fields.context.empty() || fields.time_us.empty()) {
    return Parsed::kForeign;
  }
  event.is_total = fields.event == "total";
  const std::string_view name = event.is_total ? fields.of : fields.event;
  const auto* kind = std::find_if(kKinds.begin(), kKinds.end(),
                                  [&](const auto& each) { return each.first == name; });
  if (kind == kKinds.end()) return Parsed::kNoEvent;
  event.kind = kind->second;
  if (event.kind == EventKind::kFull) return Parsed::kEvent;

  const std::optional<double> time = parse_number(fields.time_us);
  const std::optional<double> duration = parse_number(fields.duration_us);
  const std::optional<std::int64_t> bytes = parse_whole(fields.bytes);
  const bool lacks_key = fields.key.empty() && kind->second != EventKind::kClear;
  if (!time || !duration || !bytes || lacks_key) return Parsed::kDamaged;
  if (event.is_total) {
    event.count = parse_whole(fields.count).value_or(0);
    if (event.count == 0) return Parsed::kDamaged;
  }

  event.key = fields.key;
  event.implementation = fields.implementation;
  event.time_ms = *time / 1000;
  event.duration_ms = *duration / 1000;
  event.bytes = *bytes;
  event.reference = fields.reference == "true";
  event.layer = fields.layer;
  event.thread = parse_count(fields.thread).value_or(0);
  event.repeated = fields.repeated == "true";
  if (event.kind == EventKind::kResize) {
    for (const std::string_view word : split(fields.key, ' ')) {
      const std::optional<std::int64_t> value = parse_count(word.substr(word.find('=') + 1));
      if (word.starts_with("capacity=")) event.capacity = value;
      if (word.starts_with("bytes=")) event.byte_limit = value;
    }
  }
  return Parsed::kEvent;
}

bool nests_at_most(simdjson::ondemand::value value, int levels) {
  const std::string_view token = value.raw_json_token();
  if (!token.starts_with('{') && !token.starts_with('[')) return true;
  if (levels == 0) return false;
  simdjson::ondemand::value inner;
  if (token.starts_with('[')) {
    for (auto element : value.get_array()) {
      if (element.get(inner) || !nests_at_most(inner, levels - 1)) return false;
    }
  } else {
    for (auto member : value.get_object()) {
      if (member.value().get(inner) || !nests_at_most(inner, levels - 1)) return false;
    }
  }
  return true;
}

}  // namespace

class TraceParser::Json {
 public:
  /// The fields last until the next call. Returns false if the text is not one JSON object.
  bool read(std::string_view text, Fields& fields) {
    line_.assign(text);
    // JSON forbids such bytes, but one of them in a key should not cost the event.
    std::uint8_t unprintable = 0;
    for (const char byte : text) unprintable |= static_cast<std::uint8_t>(byte - ' ') > '~' - ' ';
    if (unprintable != 0) escape_bytes();
    line_.reserve(line_.size() + simdjson::SIMDJSON_PADDING);
    simdjson::ondemand::document document;
    simdjson::ondemand::object object;
    if (parser_.iterate(line_.data(), line_.size(), line_.capacity()).get(document) ||
        document.get_object().get(object)) {
      return false;
    }
    for (auto member : object) {
      std::string_view name;
      simdjson::ondemand::value value;
      if (member.unescaped_key().get(name) || member.value().get(value)) return false;
      std::string_view token = value.raw_json_token();
      if (token.starts_with('{') || token.starts_with('[')) {
        if (!nests_at_most(value, kMaxNesting - 1)) return false;
        continue;
      }
      if (!token.starts_with('"')) {
        token = token.substr(0, token.find_first_of(" \t"));
      } else if (value.get_string().get(token)) {
        return false;
      }
      store(fields, name, token);
    }
    return document.current_location().error() == simdjson::OUT_OF_BOUNDS;
  }

 private:
  void escape_bytes() {
    std::string escaped;
    const bool is_utf8 = simdjson::validate_utf8(line_);
    bool in_string = false;
    for (std::size_t i = 0; i < line_.size(); ++i) {
      const char byte = line_[i];
      const auto code = static_cast<std::uint8_t>(byte);
      if (in_string && (code < ' ' || (code > 127 && !is_utf8))) {
        escaped += '\\' + printable({&byte, 1});
        continue;
      }
      escaped += byte;
      if (byte == '\\' && i + 1 < line_.size()) escaped += line_[++i];
      if (byte == '"') in_string = !in_string;
    }
    line_ = std::move(escaped);
  }

  simdjson::ondemand::parser parser_;
  std::string line_;
};

TraceParser::TraceParser() : json_(std::make_unique<Json>()) {}

TraceParser::~TraceParser() = default;

Parsed TraceParser::parse_object(std::string_view text, Event& event) {
  Fields fields;
  if (!json_->read(text, fields)) {
    const bool ours = text.find("\"context\"") != kNotFound ||
                      text.find("qfuse-trace") != kNotFound || text.starts_with("{\"event\"");
    return ours ? Parsed::kDamaged : Parsed::kForeign;
  }
  event = {};
  event.context = fields.context;
  const Parsed parsed =
      fields.format == "qfuse-trace" ? read_header(fields, event) : read_event(fields, event);
  if (parsed == Parsed::kEvent) migration_.migrate(event, !fields.op.empty());
  return parsed;
}

Parsed TraceParser::parse(std::string_view line, Event& event) {
  const std::size_t first = line.find('{');
  if (first == kNotFound) return Parsed::kForeign;
  const Parsed result = parse_object(line.substr(first), event);
  if (result == Parsed::kEvent || result == Parsed::kNoEvent) return result;

  // The line's prefix may hold a brace, or be a line that a crash cut off.
  const std::size_t last = line.rfind("{\"");
  if (last == kNotFound || last == first) return result;
  const bool whole = parse_object(line.substr(last), event) == Parsed::kEvent;
  return whole ? Parsed::kEvent : result;
}

}  // namespace qfuse::profile
