// Serves binaries that were built when the structs below were shorter. They ask for
// symbols without the tag of QFUSE_LAYOUT, and those are defined here.

#include <new>

#include "lib/support/guarded.h"
#include "qfuse/context.h"
#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "qfuse/pooling.h"

namespace qfuse::first_layout {

struct ContextOptions {
  int threads;
  std::size_t cache_capacity;
  std::size_t cache_bytes;
  Threading threading;
  ParallelFor parallel_for;
  Route route;
  bool strict;
  bool allow_saturation;
  std::string trace_file;
  Observer observer;
};

struct CacheStats {
  std::uint64_t hits;
  std::uint64_t misses;
  std::uint64_t evictions;
  double build_seconds;
  std::size_t entries;
  std::size_t bytes;
  std::size_t capacity;
  std::size_t byte_capacity;
  std::uint64_t packs;
  std::uint64_t repacks;
  std::uint64_t lost_events;
};

// Context(const ContextOptions&), of a whole object and of a base class, and cache_stats().
QFUSE_API void construct(Context* self, const ContextOptions& from) asm(
    "_ZN5qfuse7ContextC1ERKNS_14ContextOptionsE");
QFUSE_API void construct_base(Context* self, const ContextOptions& from) asm(
    "_ZN5qfuse7ContextC2ERKNS_14ContextOptionsE");
QFUSE_API CacheStats cache_stats(const Context* self) asm("_ZNK5qfuse7Context11cache_statsEv");

void construct(Context* self, const ContextOptions& from) {
  new (self) Context(detail::guarded("context", [&] {
    return qfuse::ContextOptions{from.threads,   from.cache_capacity,   from.cache_bytes,
                                 from.threading, from.parallel_for,     from.route,
                                 from.strict,    from.allow_saturation, from.trace_file,
                                 from.observer};
  }));
}

void construct_base(Context* self, const ContextOptions& from) { construct(self, from); }

CacheStats cache_stats(const Context* self) {
  const qfuse::CacheStats s = self->cache_stats();
  return {s.hits,     s.misses,        s.evictions, s.build_seconds, s.entries,    s.bytes,
          s.capacity, s.byte_capacity, s.packs,     s.repacks,       s.lost_events};
}

struct MatMulOptions {
  [[nodiscard]] qfuse::MatMulOptions grown() const {
    return detail::guarded("matmul", [&] {
      return qfuse::MatMulOptions{bias, activation, transpose_input, transpose_weights, symmetric};
    });
  }

  std::optional<ConstTensorView> bias;
  Activation activation;
  bool transpose_input;
  bool transpose_weights;
  bool symmetric;
};

// MatMul's constructor, of a whole object and of a base class, and the one-call form's functions.
QFUSE_API void
construct(MatMul* self, const Context& context, const ConstTensorView& weights, const MatMulOptions& options) asm(
    "_ZN5qfuse6MatMulC1ERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS_13MatMulOptionsE");
QFUSE_API void
construct_base(MatMul* self, const Context& context, const ConstTensorView& weights, const MatMulOptions& options) asm(
    "_ZN5qfuse6MatMulC2ERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS_13MatMulOptionsE");
QFUSE_API void
multiply(const Context& context, const ConstTensorView& input, const ConstTensorView& weights, const TensorView& output, const MatMulOptions& options, const RunOptions& run_options) asm(
    "_ZN5qfuse6matmulERKNS_7ContextERKNS_15BasicTensorViewIKvEES7_RKNS3_IvEERKNS_"
    "13MatMulOptionsERKNS_10RunOptionsE");
QFUSE_API Shape
output_shape(const Shape& input, const Shape& weights, const MatMulOptions& options) asm(
    "_ZN5qfuse19matmul_output_shapeERKNS_5ShapeES2_RKNS_13MatMulOptionsE");
QFUSE_API std::size_t
workspace_bytes(const Context& context, const TensorSpec& input, const TensorSpec& weights, const TensorSpec& output, const MatMulOptions& options, const PlanOptions& plan_options) asm(
    "_ZN5qfuse22matmul_workspace_bytesERKNS_7ContextERKNS_10TensorSpecES5_S5_RKNS_"
    "13MatMulOptionsERKNS_11PlanOptionsE");

void construct(MatMul* self, const Context& context, const ConstTensorView& weights,
               const MatMulOptions& options) {
  new (self) MatMul(context, weights, options.grown());
}

void construct_base(MatMul* self, const Context& context, const ConstTensorView& weights,
                    const MatMulOptions& options) {
  construct(self, context, weights, options);
}

void multiply(const Context& context, const ConstTensorView& input, const ConstTensorView& weights,
              const TensorView& output, const MatMulOptions& options,
              const RunOptions& run_options) {
  matmul(context, input, weights, output, options.grown(), run_options);
}

Shape output_shape(const Shape& input, const Shape& weights, const MatMulOptions& options) {
  return matmul_output_shape(input, weights, options.grown());
}

std::size_t workspace_bytes(const Context& context, const TensorSpec& input,
                            const TensorSpec& weights, const TensorSpec& output,
                            const MatMulOptions& options, const PlanOptions& plan_options) {
  return matmul_workspace_bytes(context, input, weights, output, options.grown(), plan_options);
}

struct ConvolutionOptions {
  [[nodiscard]] qfuse::ConvolutionOptions grown() const {
    return detail::guarded("convolution", [&] {
      return qfuse::ConvolutionOptions{bias,    activation, strides, dilations,
                                       padding, groups,     layout,  symmetric};
    });
  }

  std::optional<ConstTensorView> bias;
  Activation activation;
  Size2D strides;
  Size2D dilations;
  Padding padding;
  std::int64_t groups;
  FilterLayout layout;
  bool symmetric;
};

QFUSE_API void
construct(Convolution* self, const Context& context, const ConstTensorView& weights, const ConvolutionOptions& options) asm(
    "_ZN5qfuse11ConvolutionC1ERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS_18ConvolutionOptionsE");
QFUSE_API void
construct_base(Convolution* self, const Context& context, const ConstTensorView& weights, const ConvolutionOptions& options) asm(
    "_ZN5qfuse11ConvolutionC2ERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS_18ConvolutionOptionsE");
QFUSE_API void
convolve(const Context& context, const ConstTensorView& input, const ConstTensorView& weights, const TensorView& output, const ConvolutionOptions& options, const RunOptions& run_options) asm(
    "_ZN5qfuse11convolutionERKNS_7ContextERKNS_15BasicTensorViewIKvEES7_RKNS3_IvEERKNS_"
    "18ConvolutionOptionsERKNS_10RunOptionsE");

void construct(Convolution* self, const Context& context, const ConstTensorView& weights,
               const ConvolutionOptions& options) {
  new (self) Convolution(context, weights, options.grown());
}

void construct_base(Convolution* self, const Context& context, const ConstTensorView& weights,
                    const ConvolutionOptions& options) {
  construct(self, context, weights, options);
}

void convolve(const Context& context, const ConstTensorView& input, const ConstTensorView& weights,
              const TensorView& output, const ConvolutionOptions& options,
              const RunOptions& run_options) {
  convolution(context, input, weights, output, options.grown(), run_options);
}

struct PoolOptions {
  [[nodiscard]] qfuse::PoolOptions grown() const {
    return {window, strides, padding, count_padding};
  }

  Size2D window;
  Size2D strides;
  Padding padding;
  bool count_padding;
};

QFUSE_API Shape output_shape(const Shape& input, const PoolOptions& options) asm(
    "_ZN5qfuse17pool_output_shapeERKNS_5ShapeERKNS_11PoolOptionsE");
QFUSE_API void
take_maxima(const Context& context, const ConstTensorView& input, const TensorView& output, const PoolOptions& options) asm(
    "_ZN5qfuse8max_poolERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS3_IvEERKNS_11PoolOptionsE");
QFUSE_API void
take_means(const Context& context, const ConstTensorView& input, const TensorView& output, const PoolOptions& options) asm(
    "_ZN5qfuse12average_poolERKNS_7ContextERKNS_15BasicTensorViewIKvEERKNS3_IvEERKNS_"
    "11PoolOptionsE");

Shape output_shape(const Shape& input, const PoolOptions& options) {
  return pool_output_shape(input, options.grown());
}

void take_maxima(const Context& context, const ConstTensorView& input, const TensorView& output,
                 const PoolOptions& options) {
  max_pool(context, input, output, options.grown());
}

void take_means(const Context& context, const ConstTensorView& input, const TensorView& output,
                const PoolOptions& options) {
  average_pool(context, input, output, options.grown());
}

}  // namespace qfuse::first_layout
