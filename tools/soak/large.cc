// Ops on one image of any height. Its rows repeat, so those of the output must too.

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "qfuse/qfuse.h"
#include "qfuse/tf.h"
#include "tools/soak/soak.h"

namespace qfuse::soak {
namespace {

using enum DataType;
using std::int64_t;

constexpr int64_t kWidth = 112;
constexpr int64_t kChannels = 32;
/// No offset that wraps at a power of two lands on an equal row.
constexpr int64_t kPeriod = 7;

struct Op {
  const char* name;
  DataType from;
  DataType to;
  /// The rows and columns that a window takes off the image.
  int64_t border;
  std::function<void(const Context&, const ConstTensorView&, const TensorView&)> run;
  int64_t copies = 1;
};

std::vector<Op> all_ops() {
  using C = const Context&;
  using In = const ConstTensorView&;
  using Out = const TensorView&;
  std::vector<std::int8_t> codes(9 * kChannels * kChannels);
  std::ranges::generate(codes, [i = 0]() mutable { return static_cast<std::int8_t>(i += 101); });
  const auto weights = [codes](const Shape& shape) { return view(codes.data(), shape, {0x1p-9F}); };
  // clang-format off
  return {
      {"convolution", kUInt8, kUInt8, 2, [=](C c, In in, Out out) {
         convolution(c, in, weights({3, 3, kChannels, kChannels}), out); }},
      {"depthwise", kUInt8, kUInt8, 2, [=](C c, In in, Out out) {
         convolution(c, in, weights({3, 3, 1, kChannels}), out, {.groups = kChannels}); }},
      {"matmul", kUInt8, kFloat32, 0, [=](C c, In in, Out out) {
         MatMul(c, weights({kChannels, kChannels})).run(in, out); }},
      {"max_pool", kUInt8, kUInt8, 2, [](C c, In in, Out out) {
         max_pool(c, in, out, {.window = {3, 3}}); }},
      {"average_pool", kUInt8, kUInt8, 2, [](C c, In in, Out out) {
         average_pool(c, in, out, {.window = {3, 3}}); }},
      {"clip", kUInt8, kUInt8, 0, [](C c, In in, Out out) { clip(c, in, out, {9, 200}); }},
      {"add", kUInt8, kUInt8, 0, [](C c, In in, Out out) { add(c, in, in, out); }},
      {"concat", kUInt8, kUInt8, 0, [](C c, In in, Out out) {
         concat(c, std::array{in, in}, 3, out); }, 2},
      {"dequantize", kUInt8, kFloat32, 0, [](C c, In in, Out out) { dequantize(c, in, out); }},
      {"requantize", kInt32, kUInt8, 0, [](C c, In in, Out out) { requantize(c, in, out); }},
      {"quantize_dynamic", kFloat32, kInt8, 0, [](C c, In in, Out out) {
         (void)quantize_dynamic(c, in, out); }}};
  // clang-format on
}

class Image {
 public:
  Image(DataType type, int64_t height, int64_t width, int64_t channels)
      : row_bytes_(width * channels * size_of(type)),
        bytes_(height * row_bytes_),
        view{bytes_.data(), type, {1, height, width, channels}, {.zero_point = 100}} {}

  void fill() {
    std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
    for (int64_t i = 0; i < kPeriod * kWidth * kChannels; ++i) {
      const auto code = static_cast<std::uint8_t>(random());
      if (view.type == kUInt8) static_cast<std::uint8_t*>(view.data)[i] = code;
      if (view.type == kInt32) static_cast<std::int32_t*>(view.data)[i] = code;
      if (view.type == kFloat32) static_cast<float*>(view.data)[i] = code;
    }
    for (int64_t y = kPeriod; y < view.shape[1]; ++y) {
      std::memcpy(&bytes_[y * row_bytes_], row(y % kPeriod), row_bytes_);
    }
  }

  [[nodiscard]] bool repeats(const Image& start) const {
    for (int64_t y = 0; y < view.shape[1]; ++y) {
      if (std::memcmp(row(y), start.row(y % kPeriod), row_bytes_) != 0) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] const std::byte* row(int64_t y) const { return &bytes_[y * row_bytes_]; }

  std::size_t row_bytes_;
  std::vector<std::byte> bytes_;

 public:
  TensorView view;
};

struct Call {
  Call(const Op& of_op, int64_t height)
      : op(of_op),
        input(op.from, height, kWidth, kChannels),
        output(op.to, height - op.border, kWidth - op.border, kChannels * op.copies) {
    input.fill();
  }

  double seconds_on(const Context& context) const {
    return seconds_of([&] { op.run(context, input.view, output.view); });
  }

  const Op& op;
  Image input;
  Image output;
};

/// The peak of resident memory that `work` adds.
template <typename Work>
double extra_mib(const Work& work) {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
  const double before = memory_mib("VmRSS");
  work();
  return memory_mib("VmHWM") - before;
}

bool finds_the_last_element(int64_t height) {
  const Image sums(kInt32, height, kWidth, kChannels);
  static_cast<std::int32_t*>(sums.view.data)[sums.view.shape.elements() - 1] = 1 << 30;
  const std::vector<float> mins(kChannels, -4);
  const std::vector<float> maxes(kChannels, 4);
  Range range;
  const double seconds = seconds_of(
      [&] { range = tf::requantization_range_per_channel(Context(), sums.view, mins, maxes, 6); });
  fmt::print("{:<17} {:>7.1f} s  {}\n", "range per channel", seconds,
             range.max == 2 ? "right" : "WRONG");
  return range.max == 2;
}

}  // namespace

bool run_ten_times_larger() {
  constexpr int64_t kUsualHeight = 112;
  constexpr int kRounds = 30;
  bool passed = true;
  fmt::print("{:<7} {:<17} {:>9} {:>9} {:>6} {:>12} {:>12}\n", "route", "op", "1x, us", "10x, us",
             "ratio", "1x, MiB more", "10x, MiB more");
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    for (const Op& op : all_ops()) {
      const std::array<Call, 2> calls{{{op, kUsualHeight}, {op, 10 * kUsualHeight}}};
      const ContextOptions options{.threads = 1, .route = route};
      const Context context(options);
      std::array<double, 2> best{1e9, 1e9};
      std::array<double, 2> memory{};
      for (int i = 0; i < 2 * kRounds; ++i) {
        best.at(i % 2) = std::min(best.at(i % 2), calls.at(i % 2).seconds_on(context));
      }
      for (const int i : {0, 1}) {
        const Context cold(options);
        memory.at(i) = extra_mib([&] { calls.at(i).seconds_on(cold); });
      }
      // The larger tensors leave the processor's cache, and small sums of memory are noise.
      passed = passed && best[1] < 30 * best[0] && memory[1] < 10 * memory[0] + 4;
      fmt::print("{:<7} {:<17} {:>9.0f} {:>9.0f} {:>6.1f} {:>12.1f} {:>12.1f}\n",
                 route == Route::kAuto ? "auto" : "onednn", op.name, best[0] * 1e6, best[1] * 1e6,
                 best[1] / best[0], memory[0], memory[1]);
    }
  }
  return passed;
}

bool run_huge_tensors() {
  constexpr int64_t kHeight = (int64_t{1} << 31) / ((kWidth - 2) * kChannels) + 100;
  fmt::print("{} elements in each input\n", kHeight * kWidth * kChannels);
  bool passed = finds_the_last_element(kHeight);
  for (const Op& op : all_ops()) {
    const Call small(op, 2 * kPeriod);
    small.seconds_on(Context({.route = Route::kHighway}));
    const Call huge(op, kHeight);
    double seconds = 0;
    const double memory = extra_mib([&] { seconds = huge.seconds_on(Context()); });
    const bool right = huge.output.repeats(small.output);
    fmt::print("{:<17} {:>7.1f} s  {}, {:.1f} MiB more\n", op.name, seconds,
               right ? "right" : "WRONG", memory);
    passed = passed && right;
  }
  return passed;
}

}  // namespace qfuse::soak
