#include "tools/tune/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ostream>
#include <set>
#include <stdexcept>

#include "tools/profile/command.h"
#include "tools/profile/text.h"

namespace qfuse::tune {
namespace {

struct TracedCall {
  std::string key;
  Layer layer;
  double calls = 1;
  double milliseconds = 0;
  /// 0 for a layer's first shape in each doubling of the size, 1 for its second, and so on.
  int redundancy = 0;
};

// A trace may have a thousand lengths of one layer, and time for few. So every layer and order of
// size gets its turn before any gets a second, and the trace's own thread count comes first.
std::vector<Job> jobs_for(std::vector<TracedCall> shapes, int most_threads) {
  std::ranges::stable_sort(shapes, std::greater(), &TracedCall::milliseconds);
  std::map<std::pair<std::string_view, int>, int> seen;
  for (TracedCall& shape : shapes)
    shape.redundancy = seen[{shape.layer.identity, std::ilogb(shape.layer.size())}]++;

  std::vector<std::pair<std::pair<int, bool>, Job>> ranked;
  std::set<std::pair<std::string, int>> listed;
  for (const TracedCall& shape : shapes) {
    const int own = std::min(shape.layer.threads, most_threads);
    const std::string without_context = key_up_to(shape.key, KeyPart::kCall);
    for (int threads = 1; threads < 2 * own; threads *= 2) {
      Job job{shape.layer, shape.calls, shape.milliseconds / 1000 / shape.calls};
      job.layer.threads = std::min(threads, own);
      if (!listed.emplace(without_context, job.layer.threads).second) continue;
      ranked.emplace_back(std::pair(shape.redundancy, threads < own), std::move(job));
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
  std::vector<Job> jobs;
  jobs.reserve(ranked.size());
  for (auto& each : ranked) jobs.push_back(std::move(each.second));
  return jobs;
}

}  // namespace

std::vector<Job> common_jobs(int most_threads) {
  std::vector<TracedCall> shapes;
  const auto add = [&](const std::string& call) {
    const std::string key = fmt::format("{} route=auto threads={}", call, most_threads);
    if (const std::optional<Layer> layer = parse_layer(key)) shapes.push_back({key, *layer});
  };
  // BERT-base.
  for (const auto& [rows, depth, columns] : std::vector<std::array<int, 3>>{
           {1, 768, 768}, {16, 768, 768}, {128, 768, 768}, {128, 768, 3072}, {128, 3072, 768}}) {
    add(fmt::format("matmul M={} K={} N={} src=uint8 dst=float32 pairs=mostly_safe", rows, depth,
                    columns));
  }
  add("one_call_matmul B=12 M=128 K=64 N=128 src=uint8 dst=float32 weights_order=transposed");
  // ResNet-50, ResNeXt-50 and MobileNetV2: size, channels, outputs, groups, window and stride.
  for (const auto& [size, channels, outputs, groups, window, stride] :
       std::vector<std::array<int, 6>>{{224, 3, 64, 1, 7, 2},
                                       {56, 64, 64, 1, 3, 1},
                                       {56, 64, 256, 1, 1, 1},
                                       {28, 128, 128, 1, 3, 1},
                                       {28, 512, 128, 1, 1, 1},
                                       {14, 256, 256, 1, 3, 1},
                                       {7, 512, 512, 1, 3, 1},
                                       {56, 128, 128, 32, 3, 1},
                                       {112, 16, 96, 1, 1, 1},
                                       {112, 96, 96, 96, 3, 2},
                                       {56, 144, 144, 144, 3, 1},
                                       {14, 576, 576, 576, 3, 1},
                                       {14, 576, 96, 1, 1, 1}}) {
    add(fmt::format(
        "convolution N=1 H={0} W={0} C={1} OC={2} groups={3} kernel={4}x{4} strides={5}x{5} "
        "padding={6},{6},{6},{6} src=uint8 dst=uint8 activation=relu pairs=mostly_safe",
        size, channels, outputs, groups, window, stride, window / 2));
  }
  return jobs_for(std::move(shapes), most_threads);
}

std::vector<Job> jobs_of_trace(const std::string& path, int most_threads, std::ostream& err) {
  const profile::Report report = profile::read_report(path, err);
  if (report.source != profile::Source::kTrace) {
    throw profile::InputError("it is a oneDNN log, expected a trace that QFUSE_TRACE recorded");
  }
  std::vector<TracedCall> shapes;
  std::int64_t garbled = 0;
  std::int64_t inexact = 0;
  // The cache's keys may be those of pieces, so they count only where nothing ran.
  const bool ran = std::ranges::any_of(report.keys, [](const profile::KeyStats& stats) {
    return is_product(stats.key) && stats.runs.count > 0;
  });
  for (const profile::KeyStats& stats : report.keys) {
    if (!is_product(stats.key) || (ran && stats.runs.count == 0) || stats.implementation == "empty")
      continue;
    const std::optional<Layer> layer = parse_layer(stats.key);
    garbled += layer ? 0 : 1;
    inexact += layer && layer->allow_saturation ? 1 : 0;
    if (!layer || layer->allow_saturation) continue;
    shapes.push_back(
        {stats.key, *layer, std::max(1.0, static_cast<double>(stats.runs.count)), stats.runs.ms});
  }
  for (const std::string& note : report.notes) {
    if (note.starts_with("Skipped")) err << note << '\n';
  }
  if (garbled > 0) err << "Skipped " << profile::counted(garbled, "garbled key") << ".\n";
  if (inexact > 0) {
    err << "Skipped " << profile::counted(inexact, "key")
        << " with allow_saturation, since only exact kernels are tuned.\n";
  }
  if (shapes.empty()) throw profile::InputError("it has no convolution or matmul to tune");
  return jobs_for(std::move(shapes), most_threads);
}

}  // namespace qfuse::tune
