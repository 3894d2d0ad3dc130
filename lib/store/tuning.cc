#include "lib/store/tuning.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <system_error>
#include <utility>

#include "lib/support/guarded.h"
#include "lib/support/text_file.h"
#include "qfuse/info.h"

namespace qfuse {
namespace detail {
namespace {

constexpr std::string_view kFormat = "qfuse-tuning";

struct SplitKey {
  std::string layer;
  double size = 1;
  double threads = 0;
};

// A layer is a key without the fields that change from call to call or from context to context.
std::optional<SplitKey> split_key(std::string_view key) {
  constexpr std::array<std::string_view, 11> kIgnored = {
      "padding",       "src_stride", "dst_stride", "residual_stride", "src_order",
      "weights_order", "exact_bits", "cancels",    "weights_layout",  "on",
      "route"};
  SplitKey split{.layer = std::string(take(key, ' '))};
  const std::string_view sizes = split.layer == "convolution" ? "NHW" : "BM";
  while (!key.empty()) {
    const std::string_view field = take(key, ' ');
    std::string_view value = field;
    const std::string_view name = take(value, '=');
    const bool is_size = name.size() == 1 && sizes.find(name) != std::string_view::npos;
    if (is_size || name == "threads") {
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
      if (error != std::errc() || end != value.data() + value.size() || number < 1) return {};
      if (is_size) split.size *= static_cast<double>(number);
      if (!is_size) split.threads = static_cast<double>(number);
    } else if (!field.empty() && std::ranges::find(kIgnored, name) == kIgnored.end()) {
      split.layer.append(" ").append(field);
    }
  }
  if (split.threads == 0 || !std::isfinite(split.size)) return {};
  return split;
}

}  // namespace

const Measurement& nearest(const Measurements& measurements, double size, double threads) {
  const auto ratio = [](double a, double b) { return std::max(a, b) / std::min(a, b); };
  return *std::ranges::min_element(measurements, {}, [&](const Measurement& m) {
    return std::pair(ratio(m.threads, threads), ratio(m.size, size));
  });
}

Tuning Tuning::parse(std::string_view text, std::string_view header) {
  using enum TuningState;
  Lines lines{text};
  const auto damaged = [&](std::string_view expected) {
    if (lines.rest.empty()) {
      return Tuning(kDamaged,
                    "it is cut off before the line \"end\", or its lines lack line feeds");
    }
    return Tuning(kDamaged, fmt::format("line {} is not {}", lines.number, expected));
  };

  for (Lines ours{header}; !ours.rest.empty();) {
    std::string_view expected = ours.next();
    std::string_view found = lines.next();
    const std::string_view name = take(expected, ' ');
    if (take(found, ' ') != name) {
      if (name == kFormat) return {kDamaged, "it is not UTF-8 text that starts with qfuse-tuning"};
      return damaged(fmt::format("the field \"{}\"", name));
    }
    if (found == expected) continue;
    if (lines.rest.empty()) return damaged("whole");
    return {name == "cpu" || name == "isa" ? kForeign : kStale,
            fmt::format("it is for {} {}, and this is {}", name, in_quotes(found),
                        in_quotes(expected))};
  }

  Tuning tuning(kInUse, "");
  int entries = 0;
  for (std::string_view line = lines.next(); line != "end"; line = lines.next(), ++entries) {
    const std::string_view kernel = take(line, ' ');
    std::optional<SplitKey> key = split_key(line);
    if (!key || weight_layout_of(kernel).empty()) return damaged("a kernel's name and a key");
    tuning.layers_[std::move(key->layer)].push_back({std::string(kernel), key->size, key->threads});
  }
  if (!lines.next().empty()) {
    return {kDamaged, fmt::format("line {} comes after the line \"end\"", lines.number)};
  }
  tuning.report_ =
      fmt::format("it has {} measurements of {} layers", entries, tuning.layers_.size());
  return tuning;
}

Tuning Tuning::read(const std::string& given_path) {
  const std::string path = option_or_variable(given_path, "QFUSE_TUNING");
  if (path.empty()) return {TuningState::kNone, "no tuning file was named"};

  const TextFile file(path);
  const TuningState failure = file.is_too_large ? TuningState::kDamaged : TuningState::kUnreadable;
  Tuning tuning =
      file.failure.empty() ? parse(file.text, tuning_header()) : Tuning(failure, file.failure);
  tuning.report_ =
      fmt::format("{} is {}: {}", path,
                  tuning.state_ == TuningState::kInUse ? "in use" : "not used", tuning.report_);
  return tuning;
}

const Measurements* Tuning::find(std::string_view key) const {
  const std::optional<SplitKey> split = split_key(key);
  const auto found = split ? layers_.find(split->layer) : layers_.end();
  return found == layers_.end() ? nullptr : &found->second;
}

}  // namespace detail

std::string tuning_header() {
  const SystemInfo system = system_info();
  const std::string cpu = cpu_name();
  return detail::guarded("tuning_header", [&] {
    return fmt::format("{} 1\ncpu {}\nisa {} {}\nqfuse {}\nonednn {} {}\n", detail::kFormat, cpu,
                       system.onednn_isa, system.highway_target, version(), system.onednn_version,
                       system.onednn_runtime);
  });
}

}  // namespace qfuse
