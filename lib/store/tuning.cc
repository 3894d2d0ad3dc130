#include "lib/store/tuning.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "lib/support/guarded.h"
#include "lib/support/text_file.h"
#include "qfuse/info.h"

namespace qfuse {
namespace detail {
namespace {

constexpr std::string_view kFormat = "qfuse-tuning";

}  // namespace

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
    const std::optional<TunedCall> call = tuned_call_of(line);
    if (!call || weight_layout_of(kernel).empty()) return damaged("a kernel's name and a key");
    tuning.layers_[call->layer].emplace_back(*call, kernel);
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

std::string_view Tuning::kernel_for(const TunedCall& call) const {
  const auto found = layers_.find(call.layer);
  if (found == layers_.end()) return {};
  const auto ratio = [](auto a, auto b) {
    return static_cast<double>(std::max(a, b)) / static_cast<double>(std::min(a, b));
  };
  const auto distance = [&](const auto& entry) {
    return std::pair(ratio(entry.first.threads, call.threads), ratio(entry.first.size, call.size));
  };
  return std::ranges::min_element(found->second, {}, distance)->second;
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
