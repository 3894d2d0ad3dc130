// The C functions of the ops without weights.

#include <array>
#include <memory>
#include <vector>

#include "lib/context/context_state.h"
#include "primitives/adapters/c_api/boundary.h"
#include "qfuse/add.h"
#include "qfuse/clip.h"
#include "qfuse/concat.h"
#include "qfuse/lookup.h"
#include "qfuse/multiply.h"
#include "qfuse/pooling.h"
#include "qfuse/quantize.h"
#include "qfuse/range.h"

using namespace qfuse;
using namespace qfuse::c_api;

namespace {

// Far above any real model, so that an uninitialized count is not trusted.
constexpr std::size_t kMaxConcatInputs = std::size_t{1} << 20;

template <typename Op, typename... Options>
void run_unary(const Op& op, const qfuse_context* context, const qfuse_tensor* input,
               const qfuse_tensor* output, const Options&... options) {
  op(context_of(context), to_input("input", input), to_output("output", output), options...);
}

static_assert(QFUSE_AXIS_OF_BLOCKS == kAxisOfBlocks);

RangeOptions to_options(const qfuse_range_options* options) {
  return {.symmetric = read_options("options", options).symmetric != 0};
}

void read_bounds(std::string_view name, const std::int32_t* values, std::size_t count,
                 std::int32_t& scalar, std::span<const std::int32_t>& vector) {
  if (count == 0) return;
  const std::int32_t& first = required(name, values);
  if (count == 1) {
    scalar = first;
  } else {
    vector = {values, count};
  }
}

ClipOptions to_options(const qfuse_clip_options* options) {
  const qfuse_clip_options from = read_options("options", options);
  ClipOptions result;
  read_bounds("mins", from.mins, from.min_count, result.min, result.mins);
  read_bounds("maxes", from.maxes, from.max_count, result.max, result.maxes);
  if (from.has_axis != 0) result.axis = from.axis;
  return result;
}

PoolOptions to_options(const qfuse_pool_options* options) {
  const qfuse_pool_options from = read_options("options", options);
  return {.window = to_size(from.window),
          .strides = to_size(from.strides),
          .padding = to_padding(from.padding),
          .count_padding = from.count_padding != 0,
          .ceil_mode = from.ceil_mode != 0};
}

/// The views of a list of tensors. A short list lies on the stack and a long one in the context's
/// scratch memory, so that a warm call allocates nothing.
class InputList {
 public:
  enum class Read : std::uint8_t { kShapes, kAll };

  InputList(const qfuse_tensor* inputs, std::size_t count, Read read, detail::ScratchPool* pool) {
    if (count > kMaxConcatInputs) {
      throw_refusal(ErrorCode::kUnsupported, "input_count",
                    fmt::format("is {}, the limit is {}", count, kMaxConcatInputs));
    }
    if (count > 0) required("inputs", inputs);
    views_.first = reinterpret_cast<ConstTensorView*>(storage(count, pool));
    for (; views_.count < count; ++views_.count) {
      std::array<char, 16> text{};
      const std::string_view name(text.data(),
                                  fmt::format_to(text.data(), "inputs:{}", views_.count));
      const qfuse_tensor* input = inputs + views_.count;
      std::construct_at(views_.first + views_.count,
                        read == Read::kAll ? to_input(name, input)
                                           : ConstTensorView{.shape = to_shape(name, input)});
    }
  }

  [[nodiscard]] std::span<const ConstTensorView> views() const {
    return {views_.first, views_.count};
  }

 private:
  /// A member of its own, so that the views made so far are destroyed if the next is refused.
  struct Views {
    ~Views() { std::destroy_n(first, count); }
    ConstTensorView* first = nullptr;
    std::size_t count = 0;
  };

  std::byte* storage(std::size_t count, detail::ScratchPool* pool) {
    const std::size_t bytes = count * sizeof(ConstTensorView);
    if (bytes <= stack_.size()) return stack_.data();
    if (pool != nullptr) return loan_.emplace(*pool, bytes).data();
    heap_.resize(bytes);
    return heap_.data();
  }

  alignas(ConstTensorView) std::array<std::byte, 32 * sizeof(ConstTensorView)> stack_;
  std::optional<detail::ScratchPool::Loan> loan_;
  std::vector<std::byte> heap_;  // A query of the shape has no context to borrow from.
  Views views_;
};

}  // namespace

qfuse_status qfuse_quantize(const qfuse_context* context, const qfuse_tensor* input,
                            const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] { run_unary(quantize, context, input, output); });
}

qfuse_status qfuse_dequantize(const qfuse_context* context, const qfuse_tensor* input,
                              const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] { run_unary(dequantize, context, input, output); });
}

qfuse_status qfuse_requantize(const qfuse_context* context, const qfuse_tensor* input,
                              const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] { run_unary(requantize, context, input, output); });
}

qfuse_status qfuse_quantization_for(qfuse_range range, qfuse_data_type type,
                                    const qfuse_range_options* options,
                                    qfuse_quantization* quantization, qfuse_error* error) {
  return run(__func__, error, [&] {
    required("quantization", quantization) =
        to_c(quantization_for({range.min, range.max}, to_type("type", type), to_options(options)));
  });
}

qfuse_status qfuse_quantize_dynamic(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* output, const qfuse_range_options* options,
                                    qfuse_quantization* quantization, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_quantization& result = required("quantization", quantization);
    result = to_c(quantize_dynamic(context_of(context), to_input("input", input),
                                   to_output("output", output), to_options(options)));
  });
}

qfuse_status qfuse_scale_count(const qfuse_tensor* input, qfuse_granularity granularity,
                               size_t* count, qfuse_error* error) {
  return run(__func__, error, [&] {
    size_t& result = required("count", count);
    result = scale_count(to_shape("input", input),
                         to_granularity("granularity", granularity).value_or(Granularity::kPerRow));
  });
}

qfuse_status qfuse_quantize_dynamic_rows(const qfuse_context* context, const qfuse_tensor* input,
                                         const qfuse_tensor* output, float* scales,
                                         int32_t* zero_points, size_t count,
                                         const qfuse_dynamic_options* options,
                                         qfuse_quantization* quantization, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_quantization& result = required("quantization", quantization);
    result = to_c(quantize_dynamic(
        context_of(context), to_input("input", input), to_output("output", output), {scales, count},
        {zero_points, zero_points != nullptr ? count : 0}, to_dynamic("options", options)));
  });
}

qfuse_status qfuse_value_range(const qfuse_context* context, const qfuse_tensor* input,
                               qfuse_range* range, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_range& result = required("range", range);
    const Range found = value_range(context_of(context), to_input("input", input));
    result = {found.min, found.max};
  });
}

qfuse_status qfuse_clip(const qfuse_context* context, const qfuse_tensor* input,
                        const qfuse_tensor* output, const qfuse_clip_options* options,
                        qfuse_error* error) {
  return run(__func__, error,
             [&] { run_unary(clip, context, input, output, to_options(options)); });
}

qfuse_status qfuse_relu_x(const qfuse_context* context, const qfuse_tensor* input,
                          const qfuse_tensor* output, float max_value, qfuse_error* error) {
  return run(__func__, error, [&] { run_unary(relu_x, context, input, output, max_value); });
}

qfuse_status qfuse_add_output_shape(const qfuse_tensor* a, const qfuse_tensor* b,
                                    qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error,
             [&] { write_shape(add_output_shape(to_shape("a", a), to_shape("b", b)), shape); });
}

qfuse_status qfuse_add(const qfuse_context* context, const qfuse_tensor* a, const qfuse_tensor* b,
                       const qfuse_tensor* output, const qfuse_add_options* options,
                       qfuse_error* error) {
  return run(__func__, error, [&] {
    add(context_of(context), to_input("a", a), to_input("b", b), to_output("output", output),
        {.activation = to_activation(read_options("options", options).activation)});
  });
}

qfuse_status qfuse_multiply(const qfuse_context* context, const qfuse_tensor* a,
                            const qfuse_tensor* b, const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] {
    multiply(context_of(context), to_input("a", a), to_input("b", b), to_output("output", output));
  });
}

qfuse_status qfuse_lookup(const qfuse_context* context, const qfuse_tensor* input,
                          const qfuse_tensor* table, const qfuse_tensor* output,
                          qfuse_error* error) {
  return run(__func__, error, [&] {
    lookup(context_of(context), to_input("input", input), to_input("table", table),
           to_output("output", output));
  });
}

qfuse_status qfuse_pool_output_shape(const qfuse_tensor* input, const qfuse_pool_options* options,
                                     qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(pool_output_shape(to_shape("input", input), to_options(options)), shape);
  });
}

qfuse_status qfuse_max_pool(const qfuse_context* context, const qfuse_tensor* input,
                            const qfuse_tensor* output, const qfuse_pool_options* options,
                            qfuse_error* error) {
  return run(__func__, error,
             [&] { run_unary(max_pool, context, input, output, to_options(options)); });
}

qfuse_status qfuse_average_pool(const qfuse_context* context, const qfuse_tensor* input,
                                const qfuse_tensor* output, const qfuse_pool_options* options,
                                qfuse_error* error) {
  return run(__func__, error,
             [&] { run_unary(average_pool, context, input, output, to_options(options)); });
}

qfuse_status qfuse_global_average_pool(const qfuse_context* context, const qfuse_tensor* input,
                                       const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] { run_unary(global_average_pool, context, input, output); });
}

qfuse_status qfuse_concat_output_shape(const qfuse_tensor* inputs, size_t input_count, int32_t axis,
                                       qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    const InputList list(inputs, input_count, InputList::Read::kShapes, nullptr);
    write_shape(concat_output_shape(list.views(), axis), shape);
  });
}

qfuse_status qfuse_concat(const qfuse_context* context, const qfuse_tensor* inputs,
                          size_t input_count, int32_t axis, const qfuse_tensor* output,
                          qfuse_error* error) {
  return run(__func__, error, [&] {
    const Context& owner = context_of(context);
    const InputList list(inputs, input_count, InputList::Read::kAll,
                         &detail::state_of(owner).scratch);
    concat(owner, list.views(), axis, to_output("output", output));
  });
}
