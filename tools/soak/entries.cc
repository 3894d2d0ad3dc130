// What the cache says its entries take, beside what they do.

#include <fmt/format.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "qfuse/qfuse.h"
#include "tools/soak/soak.h"

namespace qfuse::soak {
namespace {

using enum DataType;

// Freed memory and the pages of libraries are no part of an entry.
double held_mib() {
  malloc_trim(0);
  return memory_mib("Anonymous", "/proc/self/smaps_rollup");
}

/// Weights that take oneDNN on the default route of any x86-64 CPU.
std::vector<std::int8_t> small_weights(const Shape& shape) {
  std::vector<std::int8_t> weights(shape.elements());
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = static_cast<std::int8_t>(i % 127 - 63);
  return weights;
}

struct Kind {
  const char* name;
  Shape filter;
  Shape image;
  ConvolutionOptions options{};
  Route route = Route::kOneDnn;
};

/// Calls `build(i)`, which must add one entry, first for those that stay out of the count.
bool compare(const char* name, const Context& context, int count,
             const std::function<void(int)>& build) {
  constexpr int kFirst = 2;
  for (int i = 0; i < kFirst; ++i) build(i);
  const double resident_before = held_mib();
  const CacheStats before = context.cache_stats();
  for (int i = kFirst; i < kFirst + count; ++i) build(i);
  const double resident = (held_mib() - resident_before) * 1024 / count;
  const double counted =
      static_cast<double>(context.cache_stats().bytes - before.bytes) / 1024 / count;
  const bool close = counted <= 2 * resident && resident <= 2 * counted;
  fmt::print("{:<22} {:>8.1f} {:>8.1f}  {}{}\n", name, counted, resident,
             context.cache_entries().at(0).implementation, close ? "" : "  TOO FAR APART");
  return close;
}

bool compare_convolutions(const Kind& kind) {
  const Context context({.threads = 1, .route = kind.route});
  const Convolution op(context, view(small_weights(kind.filter).data(), kind.filter), kind.options);
  return compare(kind.name, context, kind.route == Route::kHighway ? 500 : 6, [&](int i) {
    Shape image = kind.image;
    image[2] += i * kind.options.strides.width;
    (void)op.plan({kUInt8, image}, {kUInt8, op.output_shape(image)});
  });
}

bool compare_matmuls(const char* name, std::int64_t rows, std::int64_t size, DataType output) {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  const std::vector<std::int8_t> weights = small_weights({size + 64, size});
  return compare(name, context, 6, [&](int i) {
    const std::int64_t depth = size + 4 * i;
    (void)MatMul(context, view(weights.data(), {depth, size}))
        .plan({kUInt8, {rows, depth}}, {output, {rows, size}});
  });
}

bool compare_pools() {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  std::vector<std::uint8_t> input(4 * 64 * 64);
  std::vector<std::uint8_t> output(input.size());
  return compare("pooling", context, 20, [&](int i) {
    max_pool(context, view(input.data(), {1, 4, 4 + i, 64}), view(output.data(), {1, 2, 2 + i, 64}),
             {.window = {3, 3}});
  });
}

// In a process of its own, where no earlier kind has left free memory in the heap.
bool in_child(const std::function<bool()>& check) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    const bool passed = check();
    std::fflush(stdout);
    _exit(passed ? 0 : 1);
  }
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

bool run_each_kind_of_entry() {
  const Padding same = Padding::same();
  const Activation relu = Activation::relu();
  const std::vector<Kind> kinds = {
      {"3x3", {3, 3, 64, 64}, {1, 28, 28, 64}, {.activation = relu, .padding = same}},
      {"3x3, gelu",
       {3, 3, 35, 50},
       {1, 40, 40, 35},
       {.activation = Activation::gelu(), .padding = same}},
      {"7x7 on RGB", {7, 7, 3, 64}, {1, 224, 224, 3}, {.strides = {2, 2}, .padding = same}},
      {"1x1, stride 2", {1, 1, 128, 128}, {1, 28, 28, 128}, {.strides = {2, 2}, .symmetric = true}},
      {"1x64, padded", {1, 64, 48, 48}, {1, 1, 200, 48}, {.padding = same}},
      {"depthwise 3x3",
       {3, 3, 1, 96},
       {1, 28, 28, 96},
       {.activation = relu, .padding = same, .groups = 96}},
      {"depthwise 7x7", {7, 7, 1, 96}, {1, 28, 28, 96}, {.padding = same, .groups = 96}},
      {"our own", {3, 3, 8, 8}, {1, 4, 4, 8}, {}, Route::kHighway}};
  fmt::print("{:<22} {:>8} {:>8}  {}\n", "KiB an entry", "counted", "resident", "implementation");
  bool passed = in_child([] { return compare_matmuls("matmul 128x768", 128, 768, kUInt8); });
  passed &= in_child([] { return compare_matmuls("matmul 1x256, sums", 1, 256, kInt32); });
  for (const Kind& kind : kinds) passed &= in_child([&] { return compare_convolutions(kind); });
  return in_child(compare_pools) && passed;
}

bool run_every_length() {
  // Only oneDNN's kernels are generated code, and so costly to have for each length.
  const Context context({.threads = 1, .route = Route::kOneDnn});
  const MatMul op(context, view(small_weights({768, 768}).data(), {768, 768}));
  const double before = memory_mib("VmRSS");
  for (std::int64_t rows = 1; rows <= 1024; ++rows) {
    (void)op.plan({kUInt8, {rows, 768}}, {kUInt8, {rows, 768}});
  }
  const double growth = memory_mib("VmRSS") - before;
  const CacheStats stats = context.cache_stats();
  fmt::print("{}: {} kernels built, {:.1f} MiB counted, {:.1f} MiB more resident\n",
             context.cache_entries().at(0).implementation, stats.misses,
             static_cast<double>(stats.bytes) / (1 << 20), growth);
  return stats.misses < 24 && growth <= 32;
}

}  // namespace qfuse::soak
