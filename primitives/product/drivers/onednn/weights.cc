#include "primitives/product/drivers/onednn/weights.h"

#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <vector>

#include "lib/support/buffer.h"
#include "lib/support/integers.h"

namespace qfuse::detail {
namespace {

// For each axis of a blocked layout, what each index along it adds to an element's offset.
std::vector<std::vector<std::int64_t>> offsets_by_axis(const dnnl::memory::desc& layout) {
  const auto dims = layout.get_dims();
  const auto strides = layout.get_strides();
  const auto block_sizes = layout.get_inner_blks();
  const auto block_axes = layout.get_inner_idxs();
  std::vector<std::vector<std::int64_t>> offsets(dims.size());
  for (std::int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    for (std::int64_t index = 0; index < dims[axis]; ++index) {
      std::int64_t rest = index;
      std::int64_t offset = 0;
      std::int64_t step = 1;
      for (std::int64_t block = std::ssize(block_sizes) - 1; block >= 0; --block) {
        if (block_axes[block] == axis) {
          offset += rest % block_sizes[block] * step;
          rest /= block_sizes[block];
        }
        step *= block_sizes[block];
      }
      offsets[axis].push_back(offset + rest * strides[axis]);
    }
  }
  return offsets;
}

void copy_flipped(const std::uint8_t* __restrict from, std::int64_t step, std::int64_t count,
                  std::uint8_t flip, std::int8_t* __restrict to) {
  if (step == 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<std::int8_t>(from[i] ^ flip);
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<std::int8_t>(from[i * step] ^ flip);
  }
}

}  // namespace

std::uint32_t layout_id(const Solution& solution) {
  if (solution.choice.kind().family != DnnlFamily::kBrgemmConvolution) return 0;
  const dnnl::memory::desc layout = solution.choice.descriptor().weights_desc(0);
  std::uint64_t hash = layout.get_size();
  for (const auto& numbers :
       {layout.get_strides(), layout.get_inner_blks(), layout.get_inner_idxs()}) {
    for (const std::int64_t number : numbers) hash = mix_into_hash(hash, number);
  }
  return static_cast<std::uint32_t>(hash >> 40) + 1;
}

std::string describe_memory(const dnnl::memory::desc& layout) {
  return fmt::format("{} {} {} {} {} {}", layout.get_dims(), layout.get_padded_dims(),
                     layout.get_strides(), layout.get_inner_blks(), layout.get_inner_idxs(),
                     layout.get_size());
}

DnnlWeightLayout::DnnlWeightLayout(const Solution& solution)
    : plan_(solution.statement.channels),
      taps_(solution.statement.problem.y.window * solution.statement.problem.x.window),
      channels_(solution.statement.problem.group_channels()),
      columns_(solution.statement.problem.out_channels / plan_.groups),
      by_columns_(solution.statement.stays_transposed()),
      rearranged_(solution.statement.plain_weights),
      packed_(solution.choice.descriptor().weights_desc(0)) {
  std::size_t weights = 1;
  for (const std::int64_t size : packed_.get_padded_dims()) weights *= size;
  if (packed_.get_size() == weights) return;
  sums_for_ =
      fmt::format(" sums for {} of type {}", solution.choice.name(),
                  static_cast<int>(solution.choice.descriptor().src_desc(0).get_data_type()));
}

std::string DnnlWeightLayout::description() const {
  return fmt::format("onednn {} {} {} {} {} {}{}", plan_.split_weights, plan_.repeats, plan_.groups,
                     plan_.group_channels, plan_.group_out_channels, describe_memory(packed_),
                     sums_for_);
}

bool DnnlWeightLayout::same_as(const WeightLayout& other) const {
  const auto* layout = dynamic_cast<const DnnlWeightLayout*>(&other);
  return layout != nullptr && layout->plan_ == plan_ && layout->packed_ == packed_;
}

void DnnlWeightLayout::rearrange(const ByteMatrix& plain, std::uint8_t flip, std::int64_t first,
                                 std::int64_t end, std::int8_t* rearranged) const {
  if (by_columns_) {
    for (std::int64_t column = first; column < end; ++column) {
      copy_flipped(plain.from(0, column).data, 1, channels_, flip, rearranged + column * channels_);
    }
    return;
  }
  const std::int64_t row_bytes = plan_.groups * plan_.group_out_channels;
  const std::int64_t parts = plan_.split_weights ? 2 : 1;
  const std::int64_t count = end - first;
  for (std::int64_t row = 0; row < taps_ * channels_; ++row) {
    const std::int64_t out_row = row / channels_ * plan_.group_channels + row % channels_ * parts;
    for (std::int64_t group = 0; group < plan_.groups; ++group) {
      std::int8_t* out =
          rearranged + out_row * row_bytes + group * plan_.group_out_channels + first;
      copy_flipped(plain.from(row, group * columns_ + first).data, plain.column_step, count, flip,
                   out);
      if (parts == 1) continue;
      for (std::int64_t i = 0; i < count; ++i) {
        const auto half = static_cast<std::int8_t>(out[i] / 2);
        out[row_bytes + i] = half;
        out[i] = static_cast<std::int8_t>(out[i] - half);
      }
    }
  }
}

DnnlPrimitive DnnlWeightLayout::make_reorder(const Executor& executor) const {
  const auto choice = DnnlChoice::make(executor, 1, [&](const dnnl::engine& engine) {
    return dnnl::reorder::primitive_desc(engine, rearranged_, engine, packed_, dnnl_attributes());
  });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): without allow_empty, oneDNN throws instead.
  return {executor, choice.value()};
}

void DnnlWeightLayout::reorder(const Executor& executor, const DnnlPrimitive& primitive,
                               const std::int8_t* rearranged, std::byte* packed,
                               std::byte* scratchpad) const {
  const std::array<DnnlArgument, 2> arguments{
      {{DNNL_ARG_FROM, &rearranged_, rearranged}, {DNNL_ARG_TO, &packed_, packed}}};
  primitive.run(executor, arguments, scratchpad);
}

void DnnlWeightLayout::pack(const Executor& executor, const std::int8_t* plain,
                            std::byte* packed) const {
  Buffer rearranged;
  if (plan_.group_channels != channels_ || plan_.group_out_channels != columns_) {
    rearranged = Buffer(rearranged_bytes());
    std::memset(rearranged.data(), 0, rearranged.size());
    rearrange({reinterpret_cast<const std::uint8_t*>(plain), plan_.groups * columns_}, 0, 0,
              columns_, rearranged.data<std::int8_t>());
    plain = rearranged.data<std::int8_t>();
  }
  const DnnlPrimitive primitive = make_reorder(executor);
  const Buffer scratchpad(primitive.scratchpad_bytes());
  reorder(executor, primitive, plain, packed, scratchpad.data());
}

// By hand, because oneDNN has no reorder out of a layout that carries compensation sums.
void DnnlWeightLayout::unpack(const std::byte* packed, std::int8_t* plain) const {
  auto offsets = offsets_by_axis(packed_);
  // Every form becomes [groups, outputs, inputs, height, width].
  const std::vector<std::int64_t> single{0};
  if (offsets.size() == 2) offsets = {offsets[1], offsets[0], single, single};
  if (offsets.size() == 4) offsets.insert(offsets.begin(), single);
  const auto* weights = reinterpret_cast<const std::int8_t*>(packed);
  const std::int64_t width = std::ssize(offsets[4]);
  const std::int64_t parts = plan_.split_weights ? 2 : 1;
  for (std::int64_t row = 0; row < taps_ * channels_; ++row) {
    const std::int64_t tap = row / channels_;
    const std::int64_t* inputs = &offsets[2][row % channels_ * parts];
    for (const std::int64_t group : offsets[0]) {
      for (std::int64_t column = 0; column < columns_; ++column) {
        const std::int8_t* at = weights + group + offsets[1][column] + offsets[3][tap / width] +
                                offsets[4][tap % width];
        *plain++ = static_cast<std::int8_t>(at[inputs[0]] + (parts == 2 ? at[inputs[1]] : 0));
      }
    }
  }
}

}  // namespace qfuse::detail
