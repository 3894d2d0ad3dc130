#include <CLI/CLI.hpp>
#include <charconv>
#include <exception>
#include <iostream>
#include <map>
#include <string>

#include "qfuse/info.h"
#include "qfuse/limits.h"
#include "tools/cli/commands.h"
#include "tools/profile/command.h"
#include "tools/profile/text.h"
#include "tools/tf_ops/ops.h"
#include "tools/tune/command.h"

namespace qfuse::cli {
namespace {

// CLI11's own conversion drops commas, and would read 0,9 as 9.
template <typename Number>
void add_number(CLI::App& command, const std::string& flag, Number& target, const char* help) {
  const auto read = [flag, &target](const std::string& text) {
    double value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + text.starts_with('+'), end, value);
    if (error != std::errc() || stop != end)
      throw std::runtime_error(flag + " is " + text + ", expected a number such as 0.9");
    target = value;
  };
  command.add_option_function<std::string>(flag, read, help)->type_name("NUMBER");
}

void add_context_options(CLI::App& command, ContextOptions& options) {
  static const std::map<std::string, Route> routes = {{"auto", Route::kAuto},
                                                      {"onednn", Route::kOneDnn},
                                                      {"onednn-matmul", Route::kOneDnnMatMul},
                                                      {"highway", Route::kHighway}};
  command.add_option("--threads", options.threads, "Threads for each call; 0, the default, is all")
      ->check(CLI::Range(0, limits::kMaxThreads));
  command
      .add_option_function<std::string>(
          "--route", [&options](const std::string& name) { options.route = routes.at(name); },
          "The kernels to use")
      ->check(CLI::IsMember(routes));
  command
      .add_option("--tuning", options.tuning_file,
                  "A file from qfuse tune, instead of QFUSE_TUNING")
      ->type_name("FILE");
}

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* command = app.add_subcommand("run", "Run the op calls in case files");
  command->add_option("FILE", arguments.files, "Case files; - is standard input")->required();
  command->add_flag("--check", arguments.check, "Compare with what the files expect");
  command->add_flag("--json", arguments.json, "Print a line of JSON for each case");
  add_context_options(*command, arguments.context);
  command->add_flag("--strict", arguments.context.strict,
                    "Refuse a call rather than run a oneDNN reference kernel");
  command->add_flag("--reproducible", arguments.context.reproducible,
                    "Give the same bits on every kernel, thread count and instruction set");
  command
      ->add_option("--kernel", arguments.context.kernel,
                   "The one kernel for convolution and matmul, as qfuse info lists them")
      ->type_name("NAME");
  command->add_option("--trace", arguments.context.trace_file, "Write a trace for qfuse profile")
      ->type_name("FILE");
  std::string ops = "Ops:";
  for (const tf_ops::Op& op : tf_ops::all_ops()) ops.append("\n  ").append(op.name);
  command->footer(ops);
  return command;
}

CLI::App* add_info(CLI::App& app, InfoArguments& arguments) {
  CLI::App* command = app.add_subcommand("info", "Show the CPU, the libraries and the routes");
  command->add_flag("--json", arguments.json, "Print one JSON object");
  add_context_options(*command, arguments.context);
  return command;
}

void add_profile(CLI::App& app, profile::Options& options) {
  CLI::App* command = app.add_subcommand("profile", "Profile a qfuse trace or a oneDNN log");
  command->add_option("FILE", options.file, "The trace or log; - is standard input")->required();
  command->add_option("--capacity", options.capacities, "Cache capacities to count misses at")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("N,N,...");
  command->add_flag("--json", options.json, "Print one JSON object");
  const auto add_file = [&](const char* flag, std::string& path, const char* help) {
    command->add_option(flag, path, help)->type_name("FILE");
  };
  add_file("--html", options.html, "Also write a self-contained page; - is standard output");
  add_file("--timeline", options.timeline, "Write the events for Perfetto, in Chrome's format");
  add_file("--warmup", options.warmup, "Write the keys that a context should build ahead");
  add_file("--baseline", options.baseline, "Compare with another trace or log, key by key");
  add_number(*command, "--max-slowdown", options.max_slowdown,
             "Exit with 1 if calls take more than this many times the baseline's time");
  add_number(*command, "--min-hit-rate", options.min_hit_rate,
             "Exit with 1 below this hit rate, from 0 to 1");
  command->add_flag("--fail-on-reference", options.fail_on_reference,
                    "Exit with 1 if a reference kernel ran");
}

CLI::App* add_tune(CLI::App& app, tune::Options& options) {
  CLI::App* command =
      app.add_subcommand("tune", "Find the fastest kernel for each layer on this CPU");
  command->add_option("TRACE", options.trace,
                      "A qfuse trace; without one, common layers are timed");
  command->add_option("--output", options.output, "The tuning file to write")
      ->required()
      ->type_name("FILE");
  add_number(*command, "--seconds", options.seconds, "The most time to take; 60 by default");
  command->add_flag("--json", options.json, "Print one JSON object");
  return command;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Exact, fused int8 operators for CPU inference engines.", "qfuse");
  app.set_version_flag("--version", std::string("qfuse ") + version());
  app.require_subcommand(0, 1);
  RunArguments run_arguments;
  InfoArguments info_arguments;
  profile::Options profile_options;
  const CLI::App* run = add_run(app, run_arguments);
  const CLI::App* info = add_info(app, info_arguments);
  add_profile(app, profile_options);
  tune::Options tune_options;
  const CLI::App* tune = add_tune(app, tune_options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(std::string(error.what()) + " (see --help)");
  }

  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  if (run->parsed()) return run_command(run_arguments, std::cout, std::cerr);
  if (info->parsed()) return info_command(info_arguments, std::cout);
  if (tune->parsed()) return tune::run_command(tune_options, std::cout, std::cerr);
  return profile::run_command(profile_options, std::cout, std::cerr);
}

}  // namespace
}  // namespace qfuse::cli

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    const int status = qfuse::cli::dispatch(argc, argv);
    if (std::cout.flush()) return status;
    std::cerr << "qfuse: could not write to standard output\n";
  } catch (const std::exception& error) {
    std::cerr << "qfuse: " << qfuse::profile::printable_path(error.what()) << '\n';
  }
  return qfuse::cli::kBadUsage;
}
