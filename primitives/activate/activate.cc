#include "qfuse/activate.h"

#include <cmath>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/activate/activate.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

struct ActivatedBlock {
  template <typename Function>
  HWY_INLINE void apply(const Function& function) const {
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* const from = input[row];
      const float* const factors = gate[row];
      float* const to = output[row];
      for_each_part(length, [&](auto part) QFUSE_INLINE {
        Floats x = part.load(from);
        if (bias != nullptr) x = hn::Add(x, part.load(bias));
        x = hn::IfThenElse(hn::Eq(x, x), function(x), x);
        part.store(factors != nullptr ? hn::Mul(x, part.load(factors)) : x, to);
      });
    }
  }

  template <bool kReproducible>
  HWY_INLINE void apply_smooth(Activation::Kind kind) const {
    if (kind == Activation::Kind::kGelu)
      return apply([](Floats x) QFUSE_INLINE { return gelu<kReproducible>(x); });
    if (kind == Activation::Kind::kSigmoid)
      return apply([](Floats x) QFUSE_INLINE { return sigmoid<kReproducible>(x); });
    if (kind == Activation::Kind::kTanh)
      return apply([](Floats x) QFUSE_INLINE { return hyperbolic_tangent<kReproducible>(x); });
    const bool of_cubic = kind == Activation::Kind::kGeluTanh;
    apply([of_cubic](Floats x) QFUSE_INLINE { return times_sigmoid<kReproducible>(x, of_cubic); });
  }

  std::int64_t rows;
  std::int64_t length;
  FloatsIn input;
  const float* bias;
  FloatsIn gate;
  FloatsOut output;
};

void activate_block(const ActivateOptions& options, bool reproducible, const RowBlock& block,
                    FloatsIn input, const float* bias, FloatsIn gate, FloatsOut output) {
  // Without a bias, dense rows are one long row.
  const bool is_flat = bias == nullptr && input.stride == block.length &&
                       output.stride == block.length && (!gate.data || gate.stride == block.length);
  const std::int64_t rows = is_flat ? 1 : block.rows;
  const ActivatedBlock work{rows, block.rows / rows * block.length, input, bias, gate, output};
  const Activation::Kind kind = options.activation.kind;
  if (kind == Activation::Kind::kClip) {
    const Floats slope = splat(options.negative_slope);
    const Floats low = splat(options.activation.low);
    const Floats high = splat(options.activation.high);
    work.apply([&](Floats x) QFUSE_INLINE {
      return clip_floats(hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slope), x), low, high);
    });
  } else if (kind == Activation::Kind::kHardSwish) {
    work.apply([](Floats x) QFUSE_INLINE { return hard_swish<true>(x); });
  } else {
    reproducible ? work.apply_smooth<true>(kind) : work.apply_smooth<false>(kind);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse {

namespace detail {
namespace {

HWY_EXPORT(activate_block);

void check_function(const ActivateOptions& options) {
  const Activation& activation = options.activation;
  if (activation.kind > Activation::Kind::kTanh) {
    fail("activation", "has the kind {}, expected a value of Activation::Kind",
         static_cast<int>(activation.kind));
  }
  const bool clips = activation.kind == Activation::Kind::kClip;
  if (clips && !(activation.low <= activation.high)) {
    fail("activation", "clips to {} and {}, expected numbers in order", activation.low,
         activation.high);
  }
  if (clips ? !std::isfinite(options.negative_slope) : options.negative_slope != 1) {
    fail("negative_slope", "is {}, expected {}", options.negative_slope,
         clips ? "a finite value" : "1 with an activation that is no clip");
  }
}

void run_activate(ContextState& state, const ConstTensorView& input, const TensorView& output,
                  const ActivateOptions& options) {
  const std::int64_t length = length_of_rows(input.shape);
  const FloatRows source(input);
  const FloatRows gate(options.gate);
  const FloatRows target(output);
  const BlockWalk walk(state, {.rows = input.shape.elements() / length,
                               .length = length,
                               .floats_per_task = 24 << 10,
                               .buffers = 2,
                               .shared_floats = options.bias ? length : 0});
  const float* const bias = FloatRows(options.bias).read({.length = length}, walk.shared()).data;
  walk.run([&](const RowBlock& block, BlockWalk::Buffers buffers) {
    const FloatsOut result = target.room(block, buffers[0]);
    HWY_DYNAMIC_DISPATCH(activate_block)(
        options, state.reproducible, block, source.read(block, buffers[0]),
        bias != nullptr ? bias + block.column : nullptr, gate.read(block, buffers[1]), result);
    target.write(block, result);
  });
}

}  // namespace
}  // namespace detail

void activate(const Context& context, const ConstTensorView& input, const TensorView& output,
              const ActivateOptions& options) {
  using namespace detail;
  guarded("activate", [&] {
    const TensorArgument from("input", input);
    const TensorArgument to("output", output);
    check_float_input(from);
    check_float_output(to, from);
    check_function(options);
    if (options.bias) {
      check_shape_is("bias", options.bias->shape, {length_of_rows(input.shape)});
      check_float_input({"bias", *options.bias});
      check_disjoint(to, {"bias", *options.bias});
    }
    if (options.gate) {
      check_shape_is("gate", options.gate->shape, input.shape);
      check_float_input({"gate", *options.gate});
      check_disjoint_or_same(to, {"gate", *options.gate});
    }
    const ElementwiseCall call{state_of(context), "activate"};
    call.run(options.gate ? "gated" : "floats", from, [&] {
      if (input.shape.elements() > 0) run_activate(call.state, input, output, options);
    });
  });
}

}  // namespace qfuse
#endif
