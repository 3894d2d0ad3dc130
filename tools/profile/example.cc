// The program that docs/guide/profiler.md diagnoses: one layer of a speech model, serving clips of
// 1 to 96 frames. Usage: qfuse-profile-example [--fixed]

#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

#include "qfuse/convolution.h"

namespace {

constexpr std::int64_t kWindow = 3;
constexpr std::int64_t kChannels = 256;
constexpr std::int64_t kOutputs = 768;
constexpr std::int64_t kMaxFrames = 96;
constexpr int kRequests = 1000;

void serve(bool fixed) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable runs
  std::vector<std::int8_t> weight_codes(kWindow * kChannels * kOutputs);
  std::vector<std::uint8_t> input_codes(kMaxFrames * kChannels);
  std::vector<float> results(kMaxFrames * kOutputs);
  for (std::int8_t& code : weight_codes) code = static_cast<std::int8_t>(random());
  for (std::uint8_t& code : input_codes) code = static_cast<std::uint8_t>(random());

  const qfuse::Context context(
      {.threads = 1, .cache_capacity = fixed ? 128U : 16U, .route = qfuse::Route::kOneDnn});
  const auto weights = qfuse::view(weight_codes.data(), {1, kWindow, kChannels, kOutputs});
  const qfuse::ConvolutionOptions options{.padding = qfuse::Padding::same()};
  const qfuse::Convolution layer(context, weights, options);

  const auto start = std::chrono::steady_clock::now();
  for (int request = 0; request < kRequests; ++request) {
    const auto frames = static_cast<std::int64_t>(1 + random() % kMaxFrames);
    const auto input = qfuse::view(input_codes.data(), {1, 1, frames, kChannels});
    const auto output = qfuse::view(results.data(), {1, 1, frames, kOutputs});
    if (fixed) {
      layer.run(input, output);
    } else {
      qfuse::Convolution(context, weights, options).run(input, output);
    }
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << kRequests << " requests in " << seconds.count() << " s\n";
}

}  // namespace

int main(int argc, char** argv) {
  const bool fixed = argc == 2 && std::string_view(argv[1]) == "--fixed";
  if (argc > 1 && !fixed) {
    std::cerr << "usage: qfuse-profile-example [--fixed]\n";
    return 2;
  }
  try {
    serve(fixed);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
