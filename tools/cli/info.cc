#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <ostream>
#include <string_view>
#include <utility>

#include "qfuse/qfuse.h"
#include "qfuse/tf.h"
#include "tools/cases/runner.h"
#include "tools/cli/commands.h"
#include "tools/profile/text.h"

namespace qfuse::cli {
namespace {

using cases::json_string;
using Routes = std::vector<std::pair<std::string_view, std::string>>;

/// Runs a small, typical call of each op family, and notes the kernel that served it.
Routes find_routes(cases::Runner& runner) {
  constexpr std::int64_t kSize = 14;
  constexpr std::int64_t kChannels = 64;
  const Context& context = runner.context();
  const Shape image{1, kSize, kSize, kChannels};
  const Shape rows{kSize * kSize, kChannels};
  const auto count = static_cast<std::size_t>(image.elements());
  const std::vector<std::uint8_t> codes(count, 1);
  const std::vector<std::int32_t> sums(count, 1);
  const std::vector<float> reals(count, 1);
  std::vector<std::uint8_t> out_codes(2 * count);
  std::vector<std::int32_t> out_sums(count);
  std::vector<float> out_reals(count);
  const ConstTensorView input = view(codes.data(), image);
  const ConstTensorView sums_input = view(sums.data(), image);
  const TensorView output = view(out_codes.data(), image);

  // Small weights can take another route, so these span the whole range, as trained ones do.
  std::vector<std::int8_t> weights(9 * kChannels * kChannels);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<std::int8_t>(i * i / 7);

  Routes routes;
  const auto note = [&](std::string_view family) {
    routes.emplace_back(family, runner.take_implementation());
  };
  convolution(context, input, view(weights.data(), {3, 3, 1, kChannels}), output,
              {.padding = Padding::same(), .groups = kChannels});
  note("depthwise");
  convolution(context, input, view(weights.data(), {3, 3, kChannels, kChannels}), output,
              {.padding = Padding::same()});
  note("convolution");
  MatMul(context, view(weights.data(), {kChannels, kChannels}))
      .run(view(codes.data(), rows), view(out_reals.data(), rows));
  note("matmul");

  const std::vector<float> lows(kChannels, -1);
  const std::vector<float> highs(kChannels, 1);
  const Range range = tf::requantization_range_per_channel(context, sums_input, lows, highs, 6);
  note("range");
  const std::int32_t zero = 0;
  tf::uniform_quantized_clip_by_value(context, sums_input, view(&zero, {}), view(sums.data(), {}),
                                      {.scales = 1.0F, .zero_points = view(&zero, {})},
                                      view(out_sums.data(), image));
  note("clip");
  tf::quantized_relu6(context, input, -8.0F, 8.0F, output);
  note("relu");
  tf::quantize_v2(context, view(reals.data(), image), 0.0F, 6.0F, {}, {.output = output});
  note("quantize");
  tf::dequantize(context, input, 0.0F, 6.0F, {}, view(out_reals.data(), image));
  note("dequantize");
  tf::requantize_per_channel(context, sums_input, lows, highs, range.min, range.max, output);
  note("requantize");
  const tf::PoolAttributes window{.ksize = {1, 3, 3, 1}, .padding = tf::Padding::kSame};
  tf::quantized_max_pool(context, input, 0.0F, 6.0F, window, output);
  note("max_pool");
  tf::quantized_avg_pool(context, input, 0.0F, 6.0F, window, output);
  note("average_pool");
  add(context, input, input, output);
  note("add");
  tf::quantized_concat(context, 0, std::vector{input, input}, std::vector<tf::Floats>{0.0F, 0.0F},
                       std::vector<tf::Floats>{6.0F, 3.0F},
                       view(out_codes.data(), {2, kSize, kSize, kChannels}));
  note("concat");
  return routes;
}

}  // namespace

int info_command(const InfoArguments& arguments, std::ostream& out) {
  cases::Runner runner(arguments.context);
  const SystemInfo system = system_info();
  const Routes routes = find_routes(runner);
  const int threads = runner.context().threads();
  const std::string& tuning = runner.context().tuning_report();
  if (arguments.json) {
    out << fmt::format(
        R"({{"version":{},"cpu":{},"onednn_version":{},"onednn_runtime":{},"onednn_isa":{},)"
        R"("dot_products":{},"highway_target":{},"tbb_version":{},"threads":{},"routes":{{)",
        json_string(version()), json_string(cpu_name()), json_string(system.onednn_version),
        json_string(system.onednn_runtime), json_string(system.onednn_isa), system.dot_products,
        json_string(system.highway_target), json_string(system.tbb_version), threads);
    const char* separator = "";
    for (const auto& [family, route] : routes) {
      out << std::exchange(separator, ",") << json_string(family) << ':' << json_string(route);
    }
    // In the order of TuningState.
    constexpr std::array kStates = {"none", "in_use", "unreadable", "damaged", "stale", "foreign"};
    out << fmt::format(R"(}},"kernels":["{}"],"tuning":{{"state":"{}","report":{}}},"warmup":{}}})",
                       fmt::join(kernels(), R"(",")"),
                       kStates.at(static_cast<std::size_t>(runner.context().cache_stats().tuning)),
                       json_string(tuning), json_string(runner.context().warmup_report()))
        << '\n';
    return kSuccess;
  }
  out << fmt::format(
      "qfuse    {}\nCPU      {} ({} VNNI or AMX)\noneDNN   {}, {} runtime, up to {}\n"
      "Highway  {}\nTBB      {}\nThreads  {}\nKernels  {}\nTuning   {}\nWarm-up  {}\n\nRoutes of "
      "typical "
      "calls\n",
      version(), cpu_name(), system.dot_products ? "with" : "without", system.onednn_version,
      system.onednn_runtime, system.onednn_isa, system.highway_target, system.tbb_version, threads,
      fmt::join(kernels(), ", "), profile::printable_path(tuning),
      profile::printable_path(runner.context().warmup_report()));
  for (const auto& [family, route] : routes) out << fmt::format("  {:<13} {}\n", family, route);
  return kSuccess;
}

}  // namespace qfuse::cli
