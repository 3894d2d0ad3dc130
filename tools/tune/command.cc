#include "tools/tune/command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <ostream>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "qfuse/error.h"
#include "qfuse/info.h"
#include "tools/profile/output_file.h"
#include "tools/profile/read/event.h"
#include "tools/profile/text.h"
#include "tools/tune/choice.h"
#include "tools/tune/shapes.h"

namespace qfuse::tune {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kMostSeconds = 1e6;
constexpr double kLargestLayerBytes = 1 << 30;

void validate(const Options& options, std::ostream& out) {
  if (!(options.seconds > 0 && options.seconds <= kMostSeconds)) {
    throw std::runtime_error(fmt::format("--seconds is {}, expected above 0 and at most {}",
                                         options.seconds, kMostSeconds));
  }
  if (options.output.empty() || options.output == "-") {
    throw std::runtime_error("--output is \"" + options.output + "\", expected the name of a file");
  }
  std::error_code missing;
  if (const auto status = std::filesystem::status(options.output, missing);
      exists(status) && !is_regular_file(status)) {
    throw std::runtime_error("--output is " + options.output + ", expected a regular file");
  }
  if (profile::is_same_file(options.trace, options.output)) {
    throw std::runtime_error("--output is " + options.output + ", which would overwrite the trace");
  }
  const profile::OutputFile trial(options.output, out);
}

// About the least that a race takes: each kernel is packed and run once.
Seconds least_time(const Job& job) {
  const double call = std::max(job.layer.multiply_adds() / 5e10, job.traced_seconds / 2);
  return Seconds(static_cast<double>(kernels().size()) * (call + job.layer.bytes() / 2e8));
}

// The results in which the default lost, by their index, and their jobs.
using Rematches = std::vector<std::pair<std::size_t, const Job*>>;

void run_rematches(const Rematches& rematches, std::vector<Result>& results,
                   Clock::time_point deadline, std::ostream& err) {
  auto left = static_cast<int>(rematches.size());
  if (left > 0)
    err << "Timing " << profile::counted(left, "shape") << " again, to confirm a gain.\n"
        << std::flush;
  for (const auto& [index, job] : rematches) {
    const Clock::time_point now = Clock::now();
    const Clock::time_point goal = now + (deadline - now) / (left-- + 1);
    if (least_time(*job) > deadline - now) continue;
    if (const std::optional<Race> again = run_race(job->layer, goal, deadline)) {
      keep_worse_outcomes(results[index].race, *again);
    }
  }
}

std::vector<Result> run_races(const std::vector<Job>& jobs, Clock::time_point deadline,
                              std::ostream& err) {
  std::vector<Result> results;
  Rematches rematches;
  std::int64_t too_large = 0;
  std::int64_t too_late = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Layer& layer = jobs[i].layer;
    const Clock::time_point now = Clock::now();
    if (layer.bytes() > kLargestLayerBytes || least_time(jobs[i]) > deadline - now) {
      ++(layer.bytes() > kLargestLayerBytes ? too_large : too_late);
      continue;
    }
    try {
      const auto races_left = static_cast<int>((jobs.size() - i) * 5 / 4 + rematches.size() + 1);
      std::optional<Race> race = run_race(layer, now + (deadline - now) / races_left, deadline);
      too_late += race ? 0 : 1;
      if (!race) continue;
      err << fmt::format("[{}/{}] {}\n", i + 1, jobs.size(), race->key) << std::flush;
      if (has_challenger(*race)) rematches.emplace_back(results.size(), &jobs[i]);
      const bool keeps_weights = layer.kind != Layer::Kind::kOneCallMatMul;
      results.push_back({std::move(*race),
                         keeps_weights ? fmt::format("{} {}", layer.identity, layer.threads) : "",
                         jobs[i].calls});
    } catch (const Error& error) {
      err << fmt::format("[{}/{}] skipped: {}\n", i + 1, jobs.size(), error.what());
    }
  }
  run_rematches(rematches, results, deadline, err);
  if (too_large > 0)
    err << "Skipped " << profile::counted(too_large, "shape") << " of more than 1 GiB.\n";
  if (too_late > 0) {
    err << "No time was left for " << profile::counted(too_late, "shape")
        << ". Each follows the nearest that was timed of its layer, if there is one; --seconds "
           "gives more time.\n";
  }
  return results;
}

std::string file_text(const std::vector<Result>& results) {
  std::string text = tuning_header();
  for (const Result& result : results) {
    text += "\n# Microseconds:";
    for (const Candidate& each : result.race.candidates)
      text += fmt::format(" {} {:.1f}", each.name, each.microseconds);
    text += fmt::format("\n{} {}\n", result.chosen, result.race.key);
  }
  return text + "\nend\n";
}

std::string json_text(const std::vector<Result>& results) {
  using Json = nlohmann::ordered_json;
  Json layers = Json::array();
  for (const Result& result : results) {
    Json candidates = Json::array();
    for (const Candidate& each : result.race.candidates) {
      candidates.push_back(
          {{"name", each.name}, {"us", std::round(each.microseconds * 1000) / 1000}});
    }
    layers.push_back({{"key", result.race.key},
                      {"default", result.race.default_kernel},
                      {"chosen", result.chosen},
                      {"candidates", candidates}});
  }
  return Json{{"layers", layers}}.dump() + '\n';
}

std::string table_text(const std::vector<Result>& results) {
  constexpr const char* kRow = "{:<19} {:>9}  {:<19} {:>9} {:>6} {:>12}  {}\n";
  std::string text =
      fmt::format(kRow, "Default", "us", "Winner", "us", "Gain", "Over oneDNN", "Layer");
  double log_gains = 0;
  for (const auto& [race, identity, calls, chosen] : results) {
    const double before = race.find(race.default_kernel)->microseconds;
    const double after = race.find(chosen)->microseconds;
    double onednn = std::numeric_limits<double>::infinity();
    for (const Candidate& each : race.candidates) {
      if (each.name.starts_with("onednn")) onednn = std::min(onednn, each.microseconds);
    }
    log_gains += std::log(before / after);
    text += fmt::format(kRow, race.default_kernel, fmt::format("{:.1f}", before), chosen,
                        fmt::format("{:.1f}", after), fmt::format("{:.2f}", before / after),
                        std::isinf(onednn) ? "-" : fmt::format("{:.2f}", onednn / after), race.key);
  }
  return text + fmt::format(
                    "\nTuned, these run {:.2f} times as fast as by default, as a geometric mean.\n"
                    "\"Over oneDNN\" is the winner's speed over that of oneDNN's primitive when it "
                    "is kept exact.\n",
                    std::exp(log_gains / static_cast<double>(results.size())));
}

}  // namespace

int run_command(const Options& options, std::ostream& out, std::ostream& err) {
  validate(options, out);
  const Clock::time_point deadline =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(options.seconds));
  // The default must be the untuned one, and the trace must not grow by the races.
  unsetenv("QFUSE_TUNING");
  unsetenv("QFUSE_TRACE");
  unsetenv("QFUSE_WARMUP");
  const int threads = Context().threads();
  std::vector<Job> jobs;
  try {
    jobs =
        options.trace.empty() ? common_jobs(threads) : jobs_of_trace(options.trace, threads, err);
  } catch (const profile::InputError& error) {
    throw std::runtime_error(options.trace + ": " + error.what());
  }
  std::vector<Result> results = run_races(jobs, deadline, err);
  if (results.empty())
    throw std::runtime_error("nothing was timed, so " + options.output + " was not written");
  choose_kernels(results);
  profile::OutputFile file(options.output, out);
  file.stream() << file_text(results);
  file.commit();
  out << (options.json ? json_text(results) : table_text(results));
  if (!options.json)
    out << "To use it, set QFUSE_TUNING to " << profile::printable_path(options.output) << '\n';

  int status = EXIT_SUCCESS;
  for (const Result& result : results) {
    for (const std::string_view kernel : result.race.disagreeing) {
      err << fmt::format("qfuse tune: {} and {} disagree, which is a fault in qfuse, on {}\n",
                         kernel, result.race.default_kernel, result.race.key);
      status = EXIT_FAILURE;
    }
  }
  return status;
}

}  // namespace qfuse::tune
