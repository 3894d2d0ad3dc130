#include "tools/tune/choice.h"

#include <limits>
#include <map>
#include <vector>

#include "qfuse/info.h"

namespace qfuse::tune {
namespace {

// A small gain must show in nearly every round, and a larger one in most.
bool is_clear_gain(const Candidate& candidate, const Candidate& by_default) {
  const double gain = by_default.microseconds / candidate.microseconds;
  const double won = static_cast<double>(candidate.wins) / candidate.rounds;
  if (candidate.rounds < 5) return gain > 1.5 && won == 1;
  return (gain > 1.045 && won >= 0.6) || (gain > 1.02 && won >= 0.8);
}

struct Pick {
  std::string_view name;
  double microseconds = std::numeric_limits<double>::infinity();
};

// Among the kernels of a layout, or with an empty one among all. A gain that is not clear counts as
// a slight loss.
Pick fastest(const Race& race, std::string_view layout) {
  const Candidate& by_default = *race.find(race.default_kernel);
  Pick best;
  for (const Candidate& candidate : race.candidates) {
    if (!layout.empty() && weight_layout_of(candidate.name) != layout) continue;
    double time = candidate.microseconds;
    if (&candidate != &by_default && !is_clear_gain(candidate, by_default)) {
      time = std::max(time, by_default.microseconds * 1.01);
    }
    if (time < best.microseconds) best = {candidate.name, time};
  }
  return best;
}

std::string_view best_layout(const std::vector<Result*>& shapes) {
  const auto total = [&](std::string_view layout) {
    double sum = 0;
    for (const Result* shape : shapes)
      sum += shape->calls * fastest(shape->race, layout).microseconds;
    return sum;
  };
  std::string_view best = weight_layout_of(shapes.front()->race.default_kernel);
  for (const std::string_view kernel : kernels()) {
    if (total(weight_layout_of(kernel)) < total(best)) best = weight_layout_of(kernel);
  }
  return best;
}

}  // namespace

bool has_challenger(const Race& race) { return fastest(race, "").name != race.default_kernel; }

void keep_worse_outcomes(Race& race, const Race& again) {
  const double scale =
      race.find(race.default_kernel)->microseconds / again.find(race.default_kernel)->microseconds;
  for (Candidate& candidate : race.candidates) {
    const Candidate* other = again.find(candidate.name);
    if (other == nullptr || other->microseconds * scale <= candidate.microseconds) continue;
    candidate = *other;
    candidate.microseconds *= scale;
  }
}

void choose_kernels(std::span<Result> results) {
  std::map<std::string_view, std::vector<Result*>> groups;
  for (Result& result : results) groups[result.shares_weights_as].push_back(&result);
  for (const auto& [identity, shapes] : groups) {
    const std::string_view layout = identity.empty() ? "" : best_layout(shapes);
    for (Result* shape : shapes) {
      shape->chosen = fastest(shape->race, layout).name;
      if (shape->chosen.empty()) shape->chosen = shape->race.default_kernel;
    }
  }
}

}  // namespace qfuse::tune
