#include "qfuse/rotary.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"
#include "qfuse/limits.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/rotary/rotary.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <typename D>
HWY_INLINE void rotate_pairs(D d, bool interleaved, std::int64_t pair, std::int64_t pairs,
                             const float* cos, const float* sin, const float* from, float* to) {
  hn::Vec<D> a;
  hn::Vec<D> b;
  if (interleaved) {
    hn::LoadInterleaved2(d, from + 2 * pair, a, b);
  } else {
    a = hn::LoadU(d, from + pair);
    b = hn::LoadU(d, from + pairs + pair);
  }
  const auto c = hn::LoadU(d, cos + pair);
  const auto s = hn::LoadU(d, sin + pair);
  const auto first = hn::Sub(hn::Mul(a, c), hn::Mul(b, s));
  const auto second = hn::Add(hn::Mul(a, s), hn::Mul(b, c));
  if (interleaved) return hn::StoreInterleaved2(first, second, d, to + 2 * pair);
  hn::StoreU(first, d, to + pair);
  hn::StoreU(second, d, to + pairs + pair);
}

void rotate_heads(bool interleaved, std::int64_t pairs, const float* cos, const float* sin,
                  const RowBlock& heads, FloatsIn input, FloatsOut output) {
  for (std::int64_t head = 0; head < heads.rows; ++head) {
    const float* const from = input[head];
    float* const to = output[head];
    std::int64_t pair = 0;
    const auto rotate_with = [&](auto d) QFUSE_INLINE {
      const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
      for (; pair + lanes <= pairs; pair += lanes)
        rotate_pairs(d, interleaved, pair, pairs, cos, sin, from, to);
    };
    rotate_with(kFloats);
    rotate_with(hn::CappedTag<float, 4>());
    rotate_with(hn::CappedTag<float, 1>());
    if (to != from) std::copy(from + 2 * pairs, from + heads.length, to + 2 * pairs);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse {

namespace detail {
namespace {

HWY_EXPORT(rotate_heads);

/// A checked `[batch, tokens, heads, depth]`.
struct StridedHeads {
  StridedHeads(const TensorArgument& tensor, std::string_view strides_name,
               const std::optional<RotaryStrides>& given)
      : rows((check_strided(tensor, kFloatTypes), tensor)),
        strides(given.value_or(RotaryStrides{tensor.shape[1] * tensor.shape[2] * rows.stride,
                                             tensor.shape[2] * rows.stride, rows.stride})),
        axes{{{strides.batch, tensor.shape[0]},
              {strides.token, tensor.shape[1]},
              {strides.head, tensor.shape[2]}}} {
    if (given && tensor.row_stride != 0) {
      fail(tensor.name, "has the row stride {}, expected 0 together with {}", tensor.row_stride,
           strides_name);
    }
    rows.stride = strides.head;
    std::ranges::sort(axes);
    std::int64_t extent = tensor.shape[3];
    for (const auto& [stride, size] : axes) {
      if (stride < 0) fail(strides_name, "has the stride {}, expected 0 or more", stride);
      if (size > 1 && stride < extent) overlapping_stride = stride;
      extent += capped_product({stride, std::max<std::int64_t>(size - 1, 0)});
      if (extent > limits::kMaxElements) {
        unsupported(strides_name, "has the stride {} for {} indices, the limit is {} elements",
                    stride, size, limits::kMaxElements);
      }
    }
    if (tensor.shape.elements() > 0) region.length = extent * size_of(tensor.type);
  }

  [[nodiscard]] FloatRows of_token(std::int64_t item, std::int64_t token) const {
    FloatRows heads = rows;
    heads.data = rows.at(0, item * strides.batch + token * strides.token);
    return heads;
  }

  FloatRows rows;
  RotaryStrides strides;
  /// Strides and sizes, innermost first.
  std::array<std::pair<std::int64_t, std::int64_t>, 3> axes;
  std::optional<std::int64_t> overlapping_stride;
  Region region{rows.data, 0};
};

void check_positions(const RotaryOptions& options, const Shape& shape, std::int64_t table_rows) {
  const std::span<const std::int64_t> positions = options.positions;
  const std::int64_t first = options.first_position;
  if (positions.empty()) {
    if (first >= 0 && (shape[0] == 0 || shape[1] == 0 || first <= table_rows - shape[1])) return;
    fail("first_position",
         "is {}, expected one from which {} tokens lie within the tables' {} rows", first, shape[1],
         table_rows);
  }
  if (first != 0) fail("first_position", "is {}, expected 0 together with positions", first);
  if (std::ssize(positions) != shape[1] && std::ssize(positions) != shape[0] * shape[1]) {
    fail("positions", "has {} values, expected {} (the tokens) or {} (those of the whole batch)",
         positions.size(), shape[1], shape[0] * shape[1]);
  }
  const void* const address = positions.data();
  if (address == nullptr || reinterpret_cast<std::uintptr_t>(address) % sizeof(std::int64_t) != 0)
    fail("positions", "is at {}, expected an aligned address that is not null", address);
  for (const std::int64_t position : positions) {
    if (position < 0 || position >= table_rows) {
      fail("positions", "has the value {}, expected 0 to {} (the tables' last row)", position,
           table_rows - 1);
    }
  }
}

void check_rotary_output(const StridedHeads& output, const StridedHeads& input) {
  if (output.region.length > 0 && output.overlapping_stride) {
    fail("output_strides", "has the stride {}, expected one with which no heads overlap",
         *output.overlapping_stride);
  }
  // The same memory, if also the same strides, holds each element in the same place.
  if (output.region != input.region || output.strides != input.strides)
    check_disjoint("output", output.region, "input", input.region);
}

void run_rotary(ContextState& state, const Shape& shape, const StridedHeads& input,
                const ConstTensorView& cos, const ConstTensorView& sin, const StridedHeads& output,
                const RotaryOptions& options) {
  const std::int64_t tokens = shape[1];
  const RowBlock heads{.rows = shape[2], .length = shape[3]};
  const std::int64_t pairs = cos.shape[1];
  const FloatRows cosines(cos);
  const FloatRows sines(sin);
  const BlockWalk walk(state, {.rows = shape[0] * tokens,
                               .length = heads.rows * heads.length,
                               .floats_per_task = 64 << 10,
                               .buffers = 2,
                               .whole_rows = true});
  walk.run([&](const RowBlock& block, BlockWalk::Buffers buffers) {
    for (std::int64_t index = block.row; index < block.row + block.rows; ++index) {
      const std::int64_t token = index % tokens;
      const RowBlock angles{.row = options.positions.empty()
                                       ? options.first_position + token
                                       : options.positions[index % std::ssize(options.positions)],
                            .length = pairs};
      const FloatRows target = output.of_token(index / tokens, token);
      const FloatsOut result = target.room(heads, buffers[0]);
      HWY_DYNAMIC_DISPATCH(rotate_heads)(
          options.interleaved, pairs, cosines.read(angles, buffers[1]).data,
          sines.read(angles, buffers[1] + pairs).data, heads,
          input.of_token(index / tokens, token).read(heads, buffers[0]), result);
      target.write(heads, result);
    }
  });
}

}  // namespace
}  // namespace detail

void rotary_embedding(const Context& context, const ConstTensorView& input,
                      const ConstTensorView& cos, const ConstTensorView& sin,
                      const TensorView& output, const RotaryOptions& options) {
  using namespace detail;
  guarded("rotary_embedding", [&] {
    check_rank("input", input.shape, 4);
    const StridedHeads from({"input", input}, "input_strides", options.input_strides);
    check_shape_is("output", output.shape, input.shape);
    const StridedHeads to({"output", output}, "output_strides", options.output_strides);
    check_rotary_output(to, from);
    check_rank("cos", cos.shape, 2);
    check_shape("cos", cos.shape);
    check_shape_is("sin", sin.shape, cos.shape);
    for (const TensorArgument& table : {TensorArgument("cos", cos), TensorArgument("sin", sin)}) {
      check_strided(table, kFloatTypes);
      check_disjoint("output", to.region, table.name, Region(table));
    }
    if (2 * cos.shape[1] > input.shape[3]) {
      fail("cos", "has {} pairs, expected at most {} (half of a head)", cos.shape[1],
           input.shape[3] / 2);
    }
    check_positions(options, input.shape, cos.shape[0]);
    check_disjoint("output", to.region, "positions",
                   {options.positions.data(), options.positions.size_bytes()});
    const ElementwiseCall call{state_of(context), "rotary_embedding"};
    call.run(options.interleaved ? "interleaved" : "halves", {"input", input}, [&] {
      if (input.shape.elements() > 0)
        run_rotary(call.state, input.shape, from, cos, sin, to, options);
    });
  });
}

}  // namespace qfuse
#endif
