// Measures the profiler's throughput and peak memory on generated files of two lengths.
// Usage: qfuse-profile-bench [MEGABYTES]

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/profile/command.h"
#include "tools/profile/text.h"

namespace {

constexpr int kKeys = 10'000;

/// Appends the look-up and the run of one call.
using CallWriter = void (*)(std::string& text, int rows, bool hit, std::int64_t time_ns);

void write_onednn_call(std::string& text, int rows, bool hit, std::int64_t time_ns) {
  for (const char* operation : {hit ? "create:cache_hit" : "create:cache_miss", "exec"}) {
    fmt::format_to(std::back_inserter(text),
                   "onednn_verbose,v1,{}.{:06},primitive,{},cpu,matmul,brg_matmul:avx2,undef,"
                   "src:u8::blocked:ab::f0 wei:s8::blocked:ab::f0 dst:f32::blocked:ab::f0,"
                   "attr-scratchpad:user,,{}x768:768x768,{:g}\n",
                   1'700'000'000'000 + time_ns / 1'000'000, time_ns % 1'000'000, operation, rows,
                   rows * 0.00113);
  }
}

void write_trace_call(std::string& text, int rows, bool hit, std::int64_t time_ns) {
  for (const char* event : {hit ? "hit" : "miss", "run"}) {
    fmt::format_to(
        std::back_inserter(text),
        R"({{"event":"{}","context":"4711-1a2b","time_us":{}.{:03},"duration_us":{:.3f},)"
        R"("thread":4712,"bytes":18432,"reference":false,"key":"matmul M={} K=768 )"
        R"(N=768 src=u8 dst=f32 route=auto threads=2",)"
        R"("implementation":"conv1x1 via jit_uni_int8_1x1:avx2"}})"
        "\n",
        event, time_ns / 1000, time_ns % 1000, rows * 1.13, rows);
  }
}

/// Keys come in random order, the worst case for the CPU's caches.
void generate(const std::filesystem::path& path, CallWriter write_call, std::int64_t bytes) {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable runs
  std::vector<bool> seen(kKeys);
  std::string text;
  for (std::int64_t call = 0; bytes > 0; ++call) {
    const auto key = static_cast<int>(random() % kKeys);
    text.clear();
    write_call(text, key + 1, seen[key], call * 37'123);
    seen[key] = true;
    file << text;
    bytes -= static_cast<std::int64_t>(text.size());
  }
}

/// Runs the command in a child process, so that each run has a peak memory of its own.
void measure(const std::filesystem::path& path, std::string_view source) {
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) {
    qfuse::profile::Options options;
    options.file = path;
    std::ostringstream summary;
    _exit(qfuse::profile::run_command(options, summary, std::cerr));
  }
  int status = 0;
  rusage usage{};
  if (child < 0 || wait4(child, &status, 0, &usage) != child || status != 0) {
    throw std::runtime_error("the profiler failed");
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const double megabytes = static_cast<double>(std::filesystem::file_size(path)) / 1e6;
  std::cout << fmt::format("{:<12} {:>8.0f} {:>8} {:>8.0f} {:>14.1f}\n", source, megabytes, kKeys,
                           megabytes / seconds.count(),
                           static_cast<double>(usage.ru_maxrss) * 1024 / 1e6)
            << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  std::filesystem::path path;
  int status = EXIT_SUCCESS;
  try {
    const std::int64_t megabytes =
        argc > 1 ? qfuse::profile::parse_count(argv[1]).value_or(0) : 1000;
    if (argc > 2 || megabytes < 1 || megabytes > 1'000'000) {
      throw std::runtime_error("usage: qfuse-profile-bench [MEGABYTES]");
    }
    path = std::filesystem::temp_directory_path() / fmt::format("qfuse-profile-{}.log", getpid());
    std::cout << "source             MB     keys     MB/s  peak RSS (MB)\n" << std::flush;
    for (const bool trace : {false, true}) {
      for (const std::int64_t bytes : {megabytes * 100'000, megabytes * 1'000'000}) {
        generate(path, trace ? write_trace_call : write_onednn_call, bytes);
        measure(path, trace ? "qfuse trace" : "oneDNN log");
      }
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    status = EXIT_FAILURE;
  }
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  return status;
}
