// Runs a transposed convolution in tiles of cells, which cell_filters.h explains. Each tile's input
// is copied with its border, convolved, and the cells are spread over the output.

#include "primitives/convolution/transposed.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/support/integers.h"
#include "primitives/convolution/cell_filters.h"
#include "qfuse/limits.h"

namespace qfuse {
namespace detail {
namespace {

constexpr Names kTransposedNames{.op = "transposed_convolution"};
// A tile's input and cells stay in the second-level cache, unless so few would starve the kernel.
constexpr std::int64_t kTileBytesPerThread = 256 << 10;
constexpr std::int64_t kLeastTileCells = 256;
constexpr std::int64_t kBytesPerCopyTask = 64 << 10;

/// The output along one axis. Its pixel 0 is pixel `cut` of cell 0.
struct OutputAxis {
  OutputAxis(const CellAxis& filter, std::int64_t of_input, std::int64_t before, std::int64_t after,
             std::int64_t extra, bool keep_size)
      : input(of_input), stride(filter.stride), reach(filter.reach()) {
    cut = keep_size ? std::max<std::int64_t>(filter.span() - stride, 0) / 2 : before;
    const std::int64_t whole = (input - 1) * stride + filter.span() + extra;
    size = keep_size ? input * stride : whole - before - after;
    if (size < 1)
      fail("padding", "cuts off {} pixels, expected fewer than the {} there are", before + after,
           whole);
  }

  [[nodiscard]] std::int64_t first_cell() const { return cut / stride; }
  [[nodiscard]] std::int64_t end_cell() const { return divide_up(cut + size, stride); }

  std::int64_t input;
  std::int64_t stride;
  std::int64_t reach;
  std::int64_t cut;
  std::int64_t size;
};

/// How a call is cut. All tiles have one shape, so the last ones may reach past the output.
struct Tiling {
  OutputAxis y;
  OutputAxis x;
  std::int64_t batch;
  std::int64_t images = 1;
  std::int64_t height = 1;
  std::int64_t width = 1;
  Shape input{};
  Shape cells{};
};

/// A tile's first image and first cell.
struct Corner {
  std::int64_t image;
  std::int64_t top;
  std::int64_t left;
};

void stage_input(const Executor& executor, const Tiling& tiling, const Corner& corner,
                 const ConstTensorView& input, std::uint8_t* staged) {
  const std::int64_t height = tiling.input[1];
  const std::int64_t width = tiling.input[2];
  const std::int64_t channels = tiling.input[3];
  const std::int64_t left = corner.left - tiling.x.reach;
  const std::int64_t first = std::clamp<std::int64_t>(-left, 0, width);
  const std::int64_t inner_end = std::clamp(tiling.x.input - left, first, width);
  const auto copy_lines = [&](std::int64_t line, std::int64_t end_line) {
    for (; line < end_line; ++line) {
      const std::int64_t image = corner.image + line / height;
      const std::int64_t y = corner.top - tiling.y.reach + line % height;
      const std::int64_t end =
          image < tiling.batch && y >= 0 && y < tiling.y.input ? inner_end : first;
      std::uint8_t* const to = staged + line * width * channels;
      std::memset(to, input.quantization.zero_point, first * channels);
      std::memset(to + end * channels, input.quantization.zero_point, (width - end) * channels);
      if (end == first) continue;
      const std::int64_t pixel = (image * tiling.y.input + y) * tiling.x.input + left + first;
      std::memcpy(to + first * channels,
                  static_cast<const std::uint8_t*>(input.data) + pixel * channels,
                  (end - first) * channels);
    }
  };
  executor.for_ranges(tiling.images * height, kBytesPerCopyTask / (width * channels), copy_lines);
}

/// Calls `copy(pixel among the part's cells, pixel of the output, count)` for all that they share.
template <typename Copy>
void for_each_run(const Executor& executor, const Tiling& tiling, const Corner& corner,
                  const CellPart& part, const Copy& copy) {
  const OutputAxis& y = tiling.y;
  const OutputAxis& x = tiling.x;
  const Size2D pixels = part.pixels;
  const std::int64_t lines = std::min(tiling.images, tiling.batch - corner.image) * tiling.height;
  const auto copy_cells = [&](std::int64_t cell, std::int64_t end) {
    while (cell < end) {
      const std::int64_t line = cell / tiling.width;
      const std::int64_t image = corner.image + line / tiling.height;
      const std::int64_t top = (corner.top + line % tiling.height) * y.stride + part.top - y.cut;
      const std::int64_t end_row = std::min(pixels.height, y.size - top);
      std::int64_t left = (corner.left + cell % tiling.width) * x.stride + part.left - x.cut;
      for (; cell < std::min(end, (line + 1) * tiling.width); ++cell, left += x.stride) {
        const std::int64_t first = std::max<std::int64_t>(-left, 0);
        const std::int64_t count = std::min(pixels.width, x.size - left) - first;
        for (std::int64_t row = std::max<std::int64_t>(-top, 0); row < end_row && count > 0;
             ++row) {
          copy((cell * pixels.height + row) * pixels.width + first,
               (image * y.size + top + row) * x.size + left + first, count);
        }
      }
    }
  };
  executor.for_ranges(lines * tiling.width, kBytesPerCopyTask / tiling.cells[3], copy_cells);
}

}  // namespace

class TransposedConvolutionState final : public SavableOp {
 public:
  TransposedConvolutionState(const Context& context, const ConstTensorView& weights,
                             const TransposedConvolutionOptions& options)
      : context_(Access::state(context)),
        name_(options.name),
        padding_(options.padding),
        extra_(checked_output_padding(options)),
        filters_(context, kTransposedNames, weights, options) {}

  TransposedConvolutionState(const Context& context, const WeightArchive& archive,
                             const SavedOp& op)
      : context_(Access::state(context)),
        name_(op.name),
        padding_(saved_window(op).padding),
        extra_{op.number("extra_height", 0, limits::kMaxWindow),
               op.number("extra_width", 0, limits::kMaxWindow)},
        filters_(context, kTransposedNames, archive, op) {}

  void save(std::vector<OpToSave>& ops) const override {
    ops.push_back({.kind = std::string(saved_kind(OpKind::kTransposedConvolution)),
                   .name = name_,
                   .numbers = {{"extra_height", extra_.height}, {"extra_width", extra_.width}}});
    filters_.save(padding_, ops);
  }

  [[nodiscard]] Shape output_shape(const Shape& input) const { return shape_of(place(input)); }

  [[nodiscard]] std::size_t weight_bytes() const {
    std::size_t bytes = 0;
    for (const CellPart& part : filters_.parts) bytes += part.convolution->weight_bytes();
    return bytes;
  }

  void warm_up(const TensorSpec& input, const TensorSpec& output,
               const PlanOptions& options) const {
    if (options.per_channel_output)
      unsupported("per_channel_output", "is set, expected an output that is quantized per tensor");
    const Tiling tiling = cut(input, output, options.residual);
    PlanOptions of_cells;
    if (options.residual) of_cells.residual = {options.residual->type, tiling.cells};
    for (const CellPart& part : filters_.parts) {
      (void)part.convolution->plan({input.type, tiling.input}, {output.type, tiling.cells},
                                   of_cells);
    }
  }

  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options) const {
    const std::optional<ConstTensorView>& residual = options.residual;
    const Tiling tiling = cut(input, output, residual);
    check_memory(input, output, residual);
    if (tiling.batch == 0) return;
    ScratchLayout layout;
    const auto staged = layout.add<std::uint8_t>(
        capped_product({tiling.images, tiling.input[1], tiling.input[2], tiling.input[3]}));
    const auto room_for = [&](DataType type) {
      return layout.add<std::byte>(tiling.cells.elements() * size_of(type));
    };
    const auto cells = room_for(output.type);
    const auto gathered = residual ? room_for(residual->type) : cells;
    const ScratchPool::Loan loan(context_->scratch, layout.bytes());
    const ConstTensorView tile_input{staged.in(loan.data()), input.type, tiling.input,
                                     input.quantization};
    const TensorView tile_output{cells.in(loan.data()), output.type, tiling.cells,
                                 output.quantization};
    std::optional<ConstTensorView> tile_residual;
    if (residual) {
      tile_residual = {gathered.in(loan.data()), residual->type, tiling.cells,
                       residual->quantization};
      std::memset(gathered.in(loan.data()), 0, tiling.cells.elements() * size_of(residual->type));
    }

    const Executor& executor = context_->executor;
    bool has_written = false;
    const auto run_tile = [&](const Corner& corner) {
      stage_input(executor, tiling, corner, input, staged.in(loan.data()));
      for (const CellPart& part : filters_.parts) {
        if (residual) {
          const std::int64_t bytes = filters_.out_channels * size_of(residual->type);
          for_each_run(executor, tiling, corner, part,
                       [&](std::int64_t to, std::int64_t from, std::int64_t count) {
                         std::memcpy(gathered.in(loan.data()) + to * bytes,
                                     static_cast<const std::byte*>(residual->data) + from * bytes,
                                     count * bytes);
                       });
        }
        part.convolution->run({tile_input, tile_output, tile_residual, 0, options.activation}, {});
        has_written = true;
        const std::int64_t bytes = filters_.out_channels * size_of(output.type);
        for_each_run(executor, tiling, corner, part,
                     [&](std::int64_t from, std::int64_t to, std::int64_t count) {
                       std::memcpy(static_cast<std::byte*>(output.data) + to * bytes,
                                   cells.in(loan.data()) + from * bytes, count * bytes);
                     });
      }
    };
    try {
      for_each_tile(tiling, run_tile);
    } catch (const std::bad_alloc&) {
      if (has_written) throw_interrupted();
      throw;
    }
  }

 private:
  static Size2D checked_output_padding(const TransposedConvolutionOptions& options) {
    const std::int64_t most = options.padding.keep_size ? 0 : limits::kMaxWindow;
    for (const std::int64_t size : {options.output_padding.height, options.output_padding.width}) {
      if (size < 0 || size > most) {
        fail("output_padding", "has the size {}, expected 0 to {}{}", size, most,
             most == 0 ? " with keep_size" : "");
      }
    }
    return options.output_padding;
  }

  static void check_memory(const ConstTensorView& input, const TensorView& output,
                           const std::optional<ConstTensorView>& residual) {
    const TensorArgument from(kTransposedNames.input, input);
    const TensorArgument to(kTransposedNames.output, output);
    check_pointer(from);
    check_pointer(to);
    check_disjoint(to, from);
    check_per_tensor(from, ScaleUse::kFactor);
    if (is_byte_code(to.type)) check_per_tensor(to, ScaleUse::kDivisor);
    if (!residual) return;
    const TensorArgument added(kTransposedNames.residual, *residual);
    check_pointer(added);
    check_disjoint_or_same(to, added);
    check_per_tensor(added, ScaleUse::kDivisor);
  }

  static void for_each_tile(const Tiling& tiling, FunctionRef<void(const Corner&)> run_tile) {
    for (std::int64_t image = 0; image < tiling.batch; image += tiling.images) {
      for (std::int64_t top = tiling.y.first_cell(); top < tiling.y.end_cell();
           top += tiling.height) {
        for (std::int64_t left = tiling.x.first_cell(); left < tiling.x.end_cell();
             left += tiling.width) {
          run_tile({image, top, left});
        }
      }
    }
  }

  [[nodiscard]] Shape shape_of(const Tiling& tiling) const {
    return {tiling.batch, tiling.y.size, tiling.x.size, filters_.out_channels};
  }

  [[nodiscard]] Tiling place(const Shape& input) const {
    (void)place_window({}, kTransposedNames.weights, input);
    if (input[3] != filters_.channels) {
      fail(kTransposedNames.input, "has {} channels, expected {} as the weights have", input[3],
           filters_.channels);
    }
    Tiling tiling{
        {filters_.y, input[1], padding_.top, padding_.bottom, extra_.height, padding_.keep_size},
        {filters_.x, input[2], padding_.left, padding_.right, extra_.width, padding_.keep_size},
        input[0]};
    check_shape(kTransposedNames.output, shape_of(tiling));
    return tiling;
  }

  /// Checks the specs too.
  [[nodiscard]] Tiling cut(const SpecRef& input, const SpecRef& output,
                           const std::optional<SpecRef>& residual) const {
    using enum DataType;
    Tiling tiling = place(input.shape);
    const auto check_spec = [](std::string_view name, const SpecRef& spec, const Shape& shape,
                               DataTypes types) {
      check_supported_type(name, spec.type, types);
      check_shape_is(name, spec.shape, shape);
      check_no_gaps(name, spec.shape, spec.row_stride);
    };
    check_spec(kTransposedNames.input, input, input.shape, {kUInt8, kInt8});
    check_spec(kTransposedNames.output, output, shape_of(tiling),
               {kUInt8, kInt8, kInt32, kFloat32, kBFloat16, kFloat16});
    if (residual)
      check_spec(kTransposedNames.residual, *residual, output.shape,
                 {kUInt8, kInt8, kFloat32, kBFloat16, kFloat16});

    const Size2D pixels = filters_.parts.front().pixels;
    const std::int64_t columns = pixels.height * pixels.width * filters_.out_channels;
    const std::int64_t cell_bytes =
        filters_.channels + columns * static_cast<std::int64_t>(size_of(output.type));
    std::int64_t room = std::max(kTileBytesPerThread / cell_bytes, kLeastTileCells) *
                        context_->executor.concurrency();
    const auto take = [&room](std::int64_t total) {
      const std::int64_t size = balanced(std::max<std::int64_t>(total, 1), room, 1);
      room /= size;
      return size;
    };
    tiling.width = take(tiling.x.end_cell() - tiling.x.first_cell());
    tiling.height = take(tiling.y.end_cell() - tiling.y.first_cell());
    tiling.images = take(tiling.batch);
    tiling.input = {tiling.images, tiling.height + tiling.y.reach, tiling.width + tiling.x.reach,
                    filters_.channels};
    tiling.cells = {tiling.images, tiling.height, tiling.width, columns};
    return tiling;
  }

  std::shared_ptr<ContextState> context_;
  std::string name_;
  Padding padding_;
  Size2D extra_;
  CellFilters filters_;
};

std::shared_ptr<const TransposedConvolutionState> load_transposed(const Context& context,
                                                                  const WeightArchive& archive,
                                                                  const SavedOp& op) {
  return make_op<TransposedConvolutionState>(context, archive, op);
}

const SavableOp& as_savable(const TransposedConvolutionState& op) { return op; }

}  // namespace detail

TransposedConvolution::TransposedConvolution(const Context& context, const ConstTensorView& weights,
                                             const TransposedConvolutionOptions& options)
    : state_(detail::guarded(detail::kTransposedNames.op, [&] {
        return detail::make_op<detail::TransposedConvolutionState>(context, weights, options);
      })) {}

Shape TransposedConvolution::output_shape(const Shape& input) const {
  return detail::guarded(detail::kTransposedNames.op, [&] { return state_->output_shape(input); });
}

void TransposedConvolution::run(const ConstTensorView& input, const TensorView& output,
                                const RunOptions& options) const {
  detail::guarded(detail::kTransposedNames.op, [&] { state_->run(input, output, options); });
}

void TransposedConvolution::warm_up(const TensorSpec& input, const TensorSpec& output,
                                    const PlanOptions& options) const {
  detail::guarded(detail::kTransposedNames.op, [&] { state_->warm_up(input, output, options); });
}

std::size_t TransposedConvolution::weight_bytes() const { return state_->weight_bytes(); }

}  // namespace qfuse
