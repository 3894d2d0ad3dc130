#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "lib/support/buffer.h"
#include "lib/support/function_ref.h"
#include "lib/support/integers.h"
#include "lib/threads/executor.h"
#include "qfuse/tensor.h"

// Cuts a tensor that has parameters per channel into blocks that suit vector kernels, whatever its
// shape. A long run of one channel takes that channel's parameters. Short runs, as in an RGB image,
// are joined into long rows, with the parameters written out once for each element of a row.

namespace qfuse::detail {

/// A tensor seen as `[outer, channels, inner]`.
struct ChannelLayout {
  /// Without an axis, the whole tensor is one channel.
  ChannelLayout(const Shape& shape, std::optional<int> axis) {
    for (int i = 0; i < shape.rank(); ++i) {
      (!axis || i > *axis ? inner : i == *axis ? channels : outer) *= shape[i];
    }
    if (channels == 1) inner *= std::exchange(outer, 1);
  }

  [[nodiscard]] std::int64_t period() const { return channels * inner; }
  [[nodiscard]] std::int64_t elements() const { return outer * period(); }

  std::int64_t outer = 1;
  std::int64_t channels = 1;
  std::int64_t inner = 1;
};

/// `rows` runs of `length` elements, `stride` apart, from the element `offset` on.
template <typename T, std::size_t kFields>
struct ChannelBlock {
  /// The most values that a field has, chosen so that all fields stay in the L1 cache.
  static constexpr std::int64_t kCapacity = 16384 / (kFields * sizeof(T)) / 64 * 64;

  std::int64_t offset = 0;
  std::int64_t rows = 1;
  std::int64_t length = 0;
  std::int64_t stride = 0;
  /// Whether each field has a value per element of a row. Otherwise it has one per row.
  bool per_element = false;
  std::array<const T*, kFields> fields{};
};

/// What a kernel tells the walk about itself.
struct WalkCosts {
  /// Of the elements as the kernel handles them.
  std::int64_t element_size = 1;
  /// The fewest elements that are worth a thread.
  std::int64_t least_per_task = 1;
  /// The fewest elements that it vectorizes. Shorter runs are always joined.
  std::int64_t shortest_run = 1;
};

/// One task's share of a walk, with its tables. It lives on the task's stack.
template <typename T, std::size_t kFields>
class ChannelWalk {
 public:
  using Block = ChannelBlock<T, kFields>;
  using Fields = std::array<T*, kFields>;
  /// Writes the parameters of `count` channels from `first` on. It is called on several threads.
  using Fill = FunctionRef<void(std::int64_t first, std::int64_t count, const Fields& fields)>;
  using Visit = FunctionRef<void(const Block&)>;

  /// Visits each element once.
  static void run(const Executor& executor, const ChannelLayout& layout, const WalkCosts& costs,
                  Fill fill, Visit visit) {
    if (layout.elements() == 0) return;
    // For runs of middling length, writing parameters out pays only if many rows use the result.
    constexpr auto kParameterSize = static_cast<std::int64_t>(kFields * sizeof(T));
    const bool reused = layout.outer * costs.element_size >= 8 * kParameterSize &&
                        layout.inner * costs.element_size < 160;
    const bool join = layout.channels > 1 && (layout.inner < costs.shortest_run || reused);
    const int tasks = executor.tasks_for(layout.elements(), costs.least_per_task);
    executor.run(tasks, [&](int task) {
      ChannelWalk walk(layout, fill, visit);
      if (join) {
        walk.joined_rows(task, tasks);
      } else {
        walk.runs(layout.elements() * task / tasks, layout.elements() * (task + 1) / tasks);
      }
    });
  }

 private:
  static constexpr std::int64_t kCapacity = Block::kCapacity;
  static constexpr std::int64_t kSplat = 16 / sizeof(T);

  ChannelWalk(const ChannelLayout& layout, Fill fill, Visit visit)
      : layout_(layout), fill_(fill), visit_(visit) {
    for (std::size_t field = 0; field < kFields; ++field) {
      fields_[field] = table_[field].data();
      block_.fields[field] = table_[field].data();
    }
  }

  void emit(std::int64_t offset, std::int64_t rows, std::int64_t length, std::int64_t stride) {
    block_.offset = offset;
    block_.rows = rows;
    block_.length = length;
    block_.stride = stride;
    if (rows > 0 && length > 0) visit_(block_);
  }

  void runs(std::int64_t begin, std::int64_t end) {
    const std::int64_t inner = layout_.inner;
    std::array<std::int64_t, 2> filled{};
    while (begin < end) {
      const std::int64_t channel = begin / inner % layout_.channels;
      const std::int64_t length = std::min(inner - begin % inner, end - begin);
      const std::int64_t rows =
          length < inner ? 1
                         : std::min({(end - begin) / inner, layout_.channels - channel, kCapacity});
      if (filled != std::array{channel, rows}) fill_(channel, rows, fields_);
      filled = {channel, rows};
      emit(begin, rows, length, inner);
      begin += rows * length;
    }
  }

  void joined_rows(int task, int tasks) {
    block_.per_element = true;
    const std::int64_t period = layout_.period();
    if (period <= kCapacity) return repeated_period(task, tasks);
    // Each tile of the period is applied to all rows before the next one is written out.
    const std::int64_t tile = round_up(divide_up(period, divide_up(period, kCapacity)), 64);
    const std::int64_t items = divide_up(period, tile) * layout_.outer;
    const std::int64_t end = items * (task + 1) / tasks;
    for (std::int64_t item = items * task / tasks; item < end;) {
      const std::int64_t start = item / layout_.outer * tile;
      const std::int64_t row = item % layout_.outer;
      const std::int64_t rows = std::min(layout_.outer - row, end - item);
      const std::int64_t length = std::min(tile, period - start);
      write_out(start, length);
      emit(row * period + start, rows, length, period);
      item += rows;
    }
  }

  void repeated_period(int task, int tasks) {
    const std::int64_t period = layout_.period();
    // A whole number of vectors, if that fits.
    const std::int64_t unit = std::lcm(period, 64) <= kCapacity ? std::lcm(period, 64) : period;
    const std::int64_t length = std::min(
        std::max(std::min<std::int64_t>(kCapacity, 1024) / unit * unit, unit), layout_.elements());
    write_out(0, period);
    for (T* values : fields_) {
      for (std::int64_t done = period; done < length; done *= 2) {
        std::copy_n(values, std::min(done, length - done), values + done);
      }
    }
    const std::int64_t rows = layout_.elements() / length;
    const std::int64_t first = rows * task / tasks;
    emit(first * length, rows * (task + 1) / tasks - first, length, length);
    if (task == tasks - 1) emit(rows * length, 1, layout_.elements() % length, length);
  }

  /// Fills the tables for `length` elements of a period, from `start` on.
  void write_out(std::int64_t start, std::int64_t length) {
    const std::int64_t inner = layout_.inner;
    if (inner == 1) return fill_(start, length, fields_);
    const std::int64_t first = start / inner;
    const std::int64_t count = (start + length - 1) / inner - first + 1;
    std::array<std::array<T, kCapacity / 2 + 1>, kFields> channels;
    Fields channel_fields{};
    for (std::size_t field = 0; field < kFields; ++field) {
      channel_fields[field] = channels[field].data();
    }
    fill_(first, count, channel_fields);
    for (std::size_t field = 0; field < kFields; ++field) {
      T* const values = fields_[field];
      const T* const sources = channel_fields[field];
      // Stores of a fixed size overshoot, and the next channel's overwrite the excess.
      std::int64_t i = 0;
      std::int64_t end = inner - start % inner;
      for (std::int64_t channel = 0; channel < count; ++channel, i = end, end += inner) {
        const T value = sources[channel];
        do {
          for (std::int64_t lane = 0; lane < kSplat; ++lane) values[i + lane] = value;
          i += kSplat;
        } while (inner > kSplat && i < std::min(end, length));
      }
    }
  }

  alignas(kCacheLine) std::array<std::array<T, kCapacity + kCacheLine / sizeof(T)>, kFields> table_;
  const ChannelLayout& layout_;
  Fill fill_;
  Visit visit_;
  Fields fields_{};
  Block block_{};
};

}  // namespace qfuse::detail
