#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>

#include "lib/cpu/cpu.h"
#include "lib/onednn/bridge.h"
#include "lib/store/key_words.h"
#include "lib/support/integers.h"
#include "primitives/key_families.h"
#include "primitives/pooling/kernels.h"
#include "primitives/pooling/pool.h"

namespace qfuse::detail {
namespace {

// Bytes that windows read in about 20 microseconds. Less does not pay for waking a thread.
constexpr std::int64_t kTapsPerTask = std::int64_t{1} << 20;
// Tasks that share a pixel take its channels in whole cache lines.
constexpr std::int64_t kChannelBlock = 64;

// With less than a vector of channels, oneDNN's AVX2 kernel makes masked stores that reach past the
// output, which can fault. It is also several times slower than ours.
constexpr std::int64_t kOneDnnLeastChannels = 32;

struct PoolKey {
  std::int64_t kind = 0;
  std::int64_t type = 0;
  std::int64_t batch = 0;
  std::int64_t channels = 0;
  WindowGeometry geometry{};
  std::int64_t threads = 0;

  [[nodiscard]] std::string describe() const {
    constexpr std::array kNames = {"max_pool", "average_pool", "padded_average_pool"};
    const auto& [y, x] = geometry;
    return fmt::format(
        "{} input={}x{}x{}x{} type={} window={}x{} strides={}x{} padding={},{},{},{} threads={}",
        kNames.at(kind), batch, y.input, x.input, channels, to_string(static_cast<DataType>(type)),
        y.window, x.window, y.stride, x.stride, y.before, y.after, x.before, x.after, threads);
  }
};

PoolKey key_of(const PoolProblem& problem, std::int64_t threads) {
  return {.kind = static_cast<std::int64_t>(problem.kind),
          .type = static_cast<std::int64_t>(problem.input_type),
          .batch = problem.batch,
          .channels = problem.channels,
          .geometry = problem.geometry,
          .threads = threads};
}

// Without a primitive, it remembers that oneDNN has no vectorized kernel for the key.
struct PoolEntry : CacheEntry {
  std::optional<DnnlPrimitive> primitive;
  dnnl::memory::desc input;
  dnnl::memory::desc output;
};

std::string highway_implementation() {
  return fmt::format("pool via highway:{}", highway_target_name());
}

// oneDNN multiplies a float32 sum by the float32 reciprocal of the count. That is exact for a power
// of two, and rounds rightly for a modest odd count, which has no ties.
bool averages_exactly(const WindowGeometry& geometry) {
  const auto& [y, x] = geometry;
  if (y.before + y.after + x.before + x.after > 0) return y.window <= 2 && x.window <= 2;
  const auto count = static_cast<std::uint64_t>(y.window * x.window);
  return count <= 4096 && (count % 2 == 1 || std::has_single_bit(count));
}

bool suits_onednn(const PoolProblem& problem) {
  if (problem.channels < kOneDnnLeastChannels) return false;
  const auto& [y, x] = problem.geometry;
  // Its kernels index with 32-bit integers.
  const std::int64_t padded =
      capped_product({problem.batch, y.before + y.input + y.after + y.stride,
                      x.before + x.input + x.after + x.stride, problem.channels});
  if (padded == 0 || padded > std::numeric_limits<std::int32_t>::max()) return false;
  if (problem.kind == PoolKind::kMax) return true;
  // The rounding of its averages is known only for x86-64.
  return kIsX86 && problem.kind == PoolKind::kAverage && averages_exactly(problem.geometry) &&
         problem.input_type == problem.output_type && problem.input.scale == problem.output.scale &&
         problem.input.zero_point == problem.output.zero_point;
}

std::shared_ptr<const PoolEntry> build_entry(const Executor& executor, const PoolKey& key) {
  const AxisGeometry& y = key.geometry.y;
  const AxisGeometry& x = key.geometry.x;
  const auto image = [&](std::int64_t height, std::int64_t width) {
    return dnnl::memory::desc({key.batch, key.channels, height, width},
                              to_dnnl(static_cast<DataType>(key.type)),
                              dnnl::memory::format_tag::nhwc);
  };
  auto entry = std::make_shared<PoolEntry>();
  entry->input = image(y.input, x.input);
  entry->output = image(y.output, x.output);
  const dnnl::algorithm algorithm = static_cast<PoolKind>(key.kind) == PoolKind::kMax
                                        ? dnnl::algorithm::pooling_max
                                        : dnnl::algorithm::pooling_avg_exclude_padding;
  const std::optional<DnnlChoice> choice =
      DnnlChoice::make(executor, static_cast<int>(key.threads), [&](const dnnl::engine& engine) {
        return dnnl::pooling_forward::primitive_desc(
            engine, dnnl::prop_kind::forward_inference, algorithm, entry->input, entry->output,
            {y.stride, x.stride}, {y.window, x.window}, {0, 0}, {y.before, x.before},
            {y.after, x.after}, dnnl_attributes(), /*allow_empty=*/true);
      });
  if (choice && !choice->kind().is_reference()) {
    entry->primitive.emplace(executor, *choice).label(*entry, "pool", 0);
  } else {
    entry->implementation = highway_implementation();
  }
  return entry;
}

void run_onednn(ContextState& state, const PoolEntry& entry, const DnnlPrimitive& primitive,
                const void* input, void* output) {
  const ScratchPool::Loan scratchpad(state.scratch, primitive.scratchpad_bytes());
  const std::array<DnnlArgument, 2> arguments{
      {{DNNL_ARG_SRC, &entry.input, input}, {DNNL_ARG_DST, &entry.output, output}}};
  primitive.run(state.executor, arguments, scratchpad.data());
}

// The kernels divide all windows by one count, which is too large for those that hang over.
void redo_overhanging_means(PoolProblem problem, const void* input, void* output) {
  const auto [below, beside] = problem.overhang;
  if (problem.kind != PoolKind::kAverageWithPadding || below + beside == 0) return;
  const std::int64_t height = problem.geometry.y.output;
  const std::int64_t width = problem.geometry.x.output;
  const auto redo = [&](std::int64_t first, std::int64_t end, Size2D uncounted) {
    if (first == end || uncounted.height + uncounted.width == 0) return;
    problem.uncounted = uncounted;
    pool_by_pixels(problem, {first, end, 0, problem.channels},
                   static_cast<const std::uint8_t*>(input), static_cast<std::uint8_t*>(output));
  };
  for (std::int64_t line = 1; line <= problem.batch * height; ++line) {
    const std::int64_t rows = line % height == 0 ? below : 0;
    redo((line - 1) * width, line * width - 1, {rows, 0});
    redo(line * width - 1, line * width, {rows, beside});
  }
}

void run_highway(const Executor& executor, int tasks, const PoolProblem& problem, const void* input,
                 void* output) {
  const std::int64_t pixels = problem.batch * problem.geometry.y.output * problem.geometry.x.output;
  const std::int64_t blocks = problem.channels / kChannelBlock;
  executor.run(tasks, [&](int task) {
    PoolTile tile{.end_pixel = pixels, .end_channel = problem.channels};
    if (pixels < std::int64_t{4} * tasks && blocks >= tasks) {
      tile.first_channel = blocks * task / tasks * kChannelBlock;
      if (task < tasks - 1) tile.end_channel = blocks * (task + 1) / tasks * kChannelBlock;
    } else {
      tile.first_pixel = pixels * task / tasks;
      tile.end_pixel = pixels * (task + 1) / tasks;
    }
    pool_tile(problem, tile, input, output);
  });
  redo_overhanging_means(problem, input, output);
}

}  // namespace

Warmed warm_pool(ContextState& context, std::string_view text) {
  const KeyWords words(text);
  const auto input = words.numbers<4>("input", 'x');
  const auto size = words.numbers<2>("window", 'x');
  const auto strides = words.numbers<2>("strides", 'x');
  const auto padding = words.numbers<4>("padding", ',');
  PoolProblem problem =
      place_pool(words.op() == "max_pool" ? PoolKind::kMax : PoolKind::kAverage, Shape(input),
                 {{size[0], size[1]},
                  {strides[0], strides[1]},
                  {padding[0], padding[1], padding[2], padding[3]}},
                 "key");
  problem.input_type = problem.output_type = words.type("type");
  const PoolKey key = key_of(problem, words.number("threads"));
  if (!is_byte_code(problem.input_type) || !suits_onednn(problem) || key.threads < 1 ||
      key.describe() != text) {
    return Warmed::kUnknown;
  }
  if (context.route == Route::kHighway || key.threads > context.executor.concurrency())
    return Warmed::kForOtherOptions;
  const bool has_room = context.cache.warm(key, [&] { return build_entry(context.executor, key); });
  return has_room ? Warmed::kBuilt : Warmed::kNoRoom;
}

void run_pool(ContextState& state, const PoolProblem& problem, const void* input, void* output) {
  const auto& [y, x] = problem.geometry;
  const std::int64_t pixels = pixels_in_window(problem.geometry);
  const bool averages = problem.kind != PoolKind::kMax;
  // A tap costs about twice as much in a sum, and again with few channels. In a short line those
  // fill no vector, and each pixel costs as much as one.
  const std::int64_t line =
      problem.channels > kMostStridedChannels
          ? x.output * problem.channels
          : std::max(x.output * problem.channels * 2, std::min<std::int64_t>(x.output, 16) * 16);
  const std::int64_t taps =
      capped_product({problem.batch, y.output, line, pixels, averages ? 2 : 1});
  const int tasks = state.executor.tasks_for(taps, kTapsPerTask);
  const PoolKey key = key_of(problem, tasks);
  std::shared_ptr<const PoolEntry> entry;
  // Our maximum and our 16-bit sums measure faster than oneDNN's kernels on AVX2.
  const bool ours_is_faster = !averages || pixels <= kMostPixelsOfShortSum;
  const bool prefers_ours =
      state.route == Route::kHighway || (state.route == Route::kAuto && ours_is_faster);
  if (!prefers_ours && suits_onednn(problem)) {
    entry = state.cache.get<PoolEntry>(key, [&] { return build_entry(state.executor, key); });
  }
  const DnnlPrimitive* primitive = entry && entry->primitive ? &*entry->primitive : nullptr;
  state.tracer.run(
      [&] {
        if (primitive != nullptr) return run_onednn(state, *entry, *primitive, input, output);
        run_highway(state.executor, tasks, problem, input, output);
      },
      EventOrigin(key),
      [&] {
        return EventSubject{key.describe(), primitive != nullptr ? entry->implementation
                                                                 : highway_implementation()};
      });
}

}  // namespace qfuse::detail
