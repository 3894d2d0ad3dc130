#include "qfuse/softmax.h"

#include <algorithm>
#include <limits>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/softmax/softmax.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// A NaN may or may not be the result.
HWY_INLINE Floats largest_of_row(const float* row, std::int64_t length) {
  const Floats lowest = splat(-std::numeric_limits<float>::infinity());
  Floats largest = lowest;
  Floats other = lowest;
  for_each_part(length, [&](auto part) QFUSE_INLINE {
    // Two chains take turns, so that neither waits for its last step.
    const Floats next = hn::Max(other, part.filled(part.load(row), lowest));
    other = largest;
    largest = next;
  });
  return hn::MaxOfLanes(kFloats, hn::Max(largest, other));
}

template <bool kReproducible>
HWY_INLINE Floats power_below(Floats largest, Floats value) {
  const Floats x = hn::Sub(value, largest);
  // What lies further down is below 2e-35. A NaN goes on to the sum, and so to the whole row.
  const Floats rest = hn::IfThenZeroElse(hn::Eq(x, x), x);
  return hn::IfThenElse(hn::Ge(x, splat(-80)), exponential<kReproducible>(x), rest);
}

template <bool kReproducible>
HWY_INLINE void exponentiate_row(const float* from, std::int64_t length, float* to) {
  const Floats largest = largest_of_row(from, length);
  for_each_part(length, [&](auto part) QFUSE_INLINE {
    part.store(power_below<kReproducible>(largest, part.load(from)), to);
  });
}

constexpr std::int64_t kShortRow = 32;

// Each lane takes a row, since one that fills few vectors would wait for its maximum and its sum.
void softmax_short_rows(const RowBlock& block, FloatsIn input, FloatsOut output) {
  constexpr std::int64_t kRows = 64;
  const std::int64_t length = block.length;
  HWY_ALIGN float columns[kShortRow][kRows];
  for (std::int64_t first = 0; first < block.rows; first += kRows) {
    const std::int64_t rows = std::min(kRows, block.rows - first);
    for (std::int64_t i = 0; i < length; ++i) {
      hn::Store(splat(0), kFloats, &columns[i][(rows - 1) / kLanes * kLanes]);
      const float* const from = input[first] + i;
      for (std::int64_t row = 0; row < rows; ++row) columns[i][row] = from[row * input.stride];
    }
    for (std::int64_t row = 0; row < rows; row += kLanes) {
      const auto column = [&](std::int64_t i)
                              QFUSE_INLINE { return hn::Load(kFloats, &columns[i][row]); };
      Floats largest = column(0);
      for (std::int64_t i = 1; i < length; ++i) largest = hn::Max(largest, column(i));
      Floats sum = splat(0);
      for (std::int64_t i = 0; i < length; ++i) {
        const Floats power = power_below<true>(largest, column(i));
        hn::Store(power, kFloats, &columns[i][row]);
        sum = hn::Add(sum, power);
      }
      const Floats factor = hn::Div(splat(1), sum);
      for (std::int64_t i = 0; i < length; ++i)
        hn::Store(hn::Mul(column(i), factor), kFloats, &columns[i][row]);
    }
    for (std::int64_t i = 0; i < length; ++i) {
      float* const to = output[first] + i;
      for (std::int64_t row = 0; row < rows; ++row) to[row * output.stride] = columns[i][row];
    }
  }
}

void softmax_block(bool reproducible, const RowBlock& block, FloatsIn input, FloatsOut output) {
  const std::int64_t length = block.length;
  if (length < kShortRow) return softmax_short_rows(block, input, output);
  for (std::int64_t row = 0; row < block.rows; ++row) {
    reproducible ? exponentiate_row<true>(input[row], length, output[row])
                 : exponentiate_row<false>(input[row], length, output[row]);
  }
  for (std::int64_t row = 0; row < block.rows; ++row) {
    float* const values = output[row];
    const Floats factor = splat(1 / static_cast<float>(sum_of_row(values, length)));
    for_each_part(length, [&](auto part) QFUSE_INLINE {
      part.store(hn::Mul(part.load(values), factor), values);
    });
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse {

namespace detail {
namespace {

HWY_EXPORT(softmax_block);

void run_softmax(ContextState& state, const ConstTensorView& input, const TensorView& output) {
  const std::int64_t length = length_of_rows(input.shape);
  const FloatRows source(input);
  const FloatRows target(output);
  BlockWalk(state, {.rows = input.shape.elements() / length,
                    .length = length,
                    .floats_per_task = 24 << 10,
                    .buffers = source.is_float32() && target.is_float32() ? 0 : 1,
                    .whole_rows = true})
      .run([&](const RowBlock& block, BlockWalk::Buffers buffers) {
        const FloatsOut result = target.room(block, buffers[0]);
        HWY_DYNAMIC_DISPATCH(softmax_block)(state.reproducible, block,
                                            source.read(block, buffers[0]), result);
        target.write(block, result);
      });
}

}  // namespace
}  // namespace detail

void softmax(const Context& context, const ConstTensorView& input, const TensorView& output) {
  using namespace detail;
  guarded("softmax", [&] {
    const TensorArgument from("input", input);
    check_float_input(from);
    if (input.shape.rank() == 0) fail("input", "has shape [], expected rank 1 or more");
    check_float_output({"output", output}, from);
    const ElementwiseCall call{state_of(context), "softmax"};
    call.run("rows", from, [&] {
      if (input.shape.elements() > 0) run_softmax(call.state, input, output);
    });
  });
}

}  // namespace qfuse
#endif
