#include "tools/bench/server.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "qfuse/info.h"
#include "tools/bench/cliffs.h"
#include "tools/bench/contender.h"

namespace qfuse::bench {
namespace {

using Fields = std::map<std::string, std::string>;

// Long enough that reading the clock costs under a thousandth of it.
constexpr double kShortestSample = 30e-6;

Fields decode(const std::string& line) {
  Fields fields;
  std::istringstream stream(line);
  for (std::string field; std::getline(stream, field, '\t');) {
    const std::size_t equals = field.find('=');
    fields[field.substr(0, equals)] = field.substr(equals + 1);
  }
  return fields;
}

std::string encode(const Fields& fields) {
  std::string line;
  for (auto [name, value] : fields) {
    std::ranges::replace(value, '\t', ' ');
    std::ranges::replace(value, '\n', ' ');
    line += fmt::format("{}{}={}", line.empty() ? "" : "\t", name, value);
  }
  return line;
}

std::string text(double number) { return fmt::format("{}", number); }

std::string join(const std::vector<std::string>& words) {
  std::string joined;
  for (const std::string& word : words) joined += word + " ";
  return joined;
}

/// The median time of a call. comparison/timing.py does the same for the peers.
double time_calls(const Contender& contender, double seconds) {
  const RivalThread rival(contender);
  const double start = now();
  int warm_calls = 0;
  for (; warm_calls == 0 || now() - start < seconds / 3; ++warm_calls) contender.run();
  const double estimate = (now() - start) / warm_calls;
  if (estimate > 10 * seconds) return estimate;

  const int batch = 1 + static_cast<int>(kShortestSample / estimate);
  std::vector<double> samples;
  for (const double end = now() + seconds * 2 / 3; samples.empty() || now() < end;) {
    const double before = now();
    for (int call = 0; call < batch; ++call) contender.run();
    samples.push_back((now() - before) / batch);
  }
  std::ranges::sort(samples);
  return samples[(samples.size() - 1) / 2];
}

class Server {
 public:
  Fields answer(Fields request) {
    const std::string command = request["command"];
    if (command == "info") return info();
    if (command == "variants") return variants(parse_case(request["case"]));
    if (command == "export") return export_data(request);
    if (command == "prepare") return prepare(request);
    if (command == "time") {
      const Contender& contender = contenders_.at(request["variant"]);
      double seconds = 0;
      contender.with_threads(
          [&] { seconds = time_calls(contender, std::stod(request["seconds"])); });
      return {{"seconds", text(seconds)}};
    }
    if (command != "clear") throw std::invalid_argument("there is no command '" + command + "'");
    contenders_.clear();
    return {};
  }

 private:
  static Fields info() {
    const SystemInfo system = system_info();
    std::vector<std::string> cliff_names;
    for (const Cliff& cliff : cliffs()) cliff_names.emplace_back(cliff.name);
    return {{"version", version()},
            {"onednn", system.onednn_version + " " + system.onednn_runtime},
            {"isa", system.onednn_isa},
            {"dot_products", system.dot_products ? "1" : "0"},
            {"cases", join(standard_cases())},
            {"cliffs", join(cliff_names)}};
  }

  static Fields variants(const Case& c) {
    Fields reply{{"variants", join(variants_of(c))}};
    if (const Cliff* cliff = find_cliff(c.name)) {
      reply["cliff"] = cliff->kind;
      reply["neighbour"] = cliff->neighbour;
    }
    return reply;
  }

  static Fields export_data(Fields& request) {
    const Weights weights = request["seven_bit"] == "1" ? Weights::kSevenBit
                            : request["bell"] == "1"    ? Weights::kBell
                                                        : Weights::kUniform;
    const CaseData data = data_of(parse_case(request["case"]), weights);
    for (const auto& [name, tensor] : data.tensors) {
      tensor.save(fmt::format("{}/{}.npy", request["folder"], name));
    }
    Fields reply;
    for (const auto& [name, number] : data.numbers) reply[name] = text(number);
    return reply;
  }

  Fields prepare(Fields& request) {
    const Contender contender = make_contender(parse_case(request["case"]), request["variant"],
                                               std::stoi(request["threads"]));
    const double start = now();
    contender.run();
    const double first_call = contender.setup_seconds + (now() - start);
    if (contender.output.data != nullptr) contender.output.save(request["output"]);
    contenders_[request["variant"]] = contender;
    return {{"implementation", contender.implementation},
            {"first_call", text(first_call)},
            {"multiply_adds", text(contender.multiply_adds)},
            {"bytes", text(contender.bytes)},
            {"packed_ratio", text(contender.packed_ratio)}};
  }

  std::map<std::string, Contender> contenders_;
};

}  // namespace

void serve() {
  Server server;
  for (std::string line; std::getline(std::cin, line);) {
    Fields reply;
    try {
      reply = server.answer(decode(line));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << encode(reply) << '\n' << std::flush;
  }
}

}  // namespace qfuse::bench
