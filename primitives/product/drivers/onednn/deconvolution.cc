// oneDNN's deconvolution as a row of the table of kernels, for a problem with Upsampling. It gives
// the sums of the raw uint8 codes, and our own epilogue follows. Every output has all its taps, so
// a zero point takes the same off each pixel of a column.

#include <algorithm>
#include <array>
#include <cstring>

#include "lib/onednn/bridge.h"
#include "lib/support/integers.h"
#include "primitives/product/drivers/onednn/estimate.h"
#include "primitives/product/drivers/onednn/weights.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

/// A problem as the transposed convolution that it stands for.
struct Deconvolution {
  explicit Deconvolution(const Problem& p)
      : strides{p.upsampling.rows, p.upsampling.columns},
        taps{p.y.window, p.x.window},
        channels(p.channels),
        outputs(p.out_channels / (strides.height * strides.width)) {}

  [[nodiscard]] Descriptor filter(Tag tag) const {
    return {{outputs, channels, taps.height * strides.height, taps.width * strides.width},
            Type::s8,
            tag};
  }

  /// Calls `copy(offset in the plain weights, offset in the HWIO filter)` for each run of
  /// `outputs`.
  template <typename Copy>
  void for_each_run(const Copy& copy) const {
    const std::int64_t width = taps.width * strides.width;
    const std::int64_t cell = strides.height * strides.width;
    for (std::int64_t pixel = 0; pixel < taps.height * strides.height * width; ++pixel) {
      const std::int64_t y = pixel / width;
      const std::int64_t x = pixel % width;
      const std::int64_t tap =
          taps.height * taps.width - 1 - (y / strides.height * taps.width + x / strides.width);
      const std::int64_t phase = y % strides.height * strides.width + x % strides.width;
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        copy(((tap * channels + channel) * cell + phase) * outputs,
             (pixel * channels + channel) * outputs);
      }
    }
  }

  Size2D strides;
  Size2D taps;
  std::int64_t channels;
  std::int64_t outputs;
};

void reorder(const Descriptor& from, const void* source, const Descriptor& to, void* target) {
  const Executor serial = Executor::serial();
  const auto choice = DnnlChoice::make(serial, 1, [&](const dnnl::engine& engine) {
    return dnnl::reorder::primitive_desc(engine, from, engine, to, dnnl_attributes());
  });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): without allow_empty, oneDNN throws instead.
  const DnnlPrimitive primitive(serial, choice.value());
  const std::array<DnnlArgument, 2> arguments{
      {{DNNL_ARG_FROM, &from, source}, {DNNL_ARG_TO, &to, target}}};
  primitive.run(serial, arguments, Buffer(primitive.scratchpad_bytes()).data());
}

class DeconvolutionLayout final : public WeightLayout {
 public:
  DeconvolutionLayout(const Deconvolution& shape, Descriptor packed)
      : shape_(shape), packed_(std::move(packed)) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    const auto* layout = dynamic_cast<const DeconvolutionLayout*>(&other);
    return layout != nullptr && layout->packed_ == packed_;
  }
  [[nodiscard]] std::string description() const override {
    return "deconvolution " + describe_memory(packed_);
  }
  [[nodiscard]] std::size_t bytes() const override { return packed_.get_size(); }

  void pack(const Executor& /*executor*/, const std::int8_t* plain,
            std::byte* packed) const override {
    const Descriptor hwio = shape_.filter(Tag::hwio);
    const Buffer filter(hwio.get_size());
    shape_.for_each_run([&](std::int64_t in_plain, std::int64_t in_filter) {
      std::memcpy(filter.data() + in_filter, plain + in_plain, shape_.outputs);
    });
    reorder(hwio, filter.data(), packed_, packed);
  }

  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    const Descriptor hwio = shape_.filter(Tag::hwio);
    const Buffer filter(hwio.get_size());
    reorder(packed_, packed, hwio, filter.data());
    shape_.for_each_run([&](std::int64_t in_plain, std::int64_t in_filter) {
      std::memcpy(plain + in_plain, filter.data() + in_filter, shape_.outputs);
    });
  }

 private:
  Deconvolution shape_;
  Descriptor packed_;
};

class DeconvolutionKernel final : public Kernel {
 public:
  DeconvolutionKernel(const ContextState& context, const Problem& p, const DnnlChoice& choice)
      : Kernel(p, onednn_effort(p, context.cpu())),
        input_(choice.descriptor().src_desc(0)),
        weights_(choice.descriptor().weights_desc(0)),
        sums_(choice.descriptor().dst_desc(0)),
        primitive_(context.executor, choice),
        staged_input_(scratch.add<std::uint8_t>(input_.get_size() + kLoadSlack)),
        staged_sums_(scratch.add<std::int32_t>(p.rows() * p.out_channels + kChunk)),
        scratchpad_(scratch.add<std::byte>(primitive_.scratchpad_bytes())) {
    primitive_.label(*this, "deconvolution+epilogue", p.x.window * p.upsampling.columns);
    layout = std::make_shared<DeconvolutionLayout>(Deconvolution(p), weights_);
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    std::uint8_t* const codes = staged_input_.in(call.workspace);
    std::int32_t* const sums = staged_sums_.in(call.workspace);
    // A piece of a flat problem may have fewer rows than its kernel.
    const auto size = static_cast<std::int64_t>(input_.get_size());
    const std::int64_t given = std::min(size, call.input_end - call.input);
    std::transform(call.input, call.input + given, codes,
                   [flip = call.input_flip](std::uint8_t code) { return code ^ flip; });
    std::fill(codes + given, codes + size, 0);
    const std::array<DnnlArgument, 3> arguments{{{DNNL_ARG_SRC, &input_, codes},
                                                 {DNNL_ARG_WEIGHTS, &weights_, call.weights.packed},
                                                 {DNNL_ARG_DST, &sums_, sums}}};
    primitive_.run(executor, arguments, scratchpad_.in(call.workspace));

    // A line of oneDNN's image holds one row of each of a line of cells.
    const std::int64_t width = problem.x.output;
    const std::int64_t columns = problem.out_channels / problem.upsampling.rows;
    const std::int64_t lines = divide_up(call.rows, width) * problem.upsampling.rows;
    const auto for_each_line = [&](const auto& work) {
      executor.for_each(effort.tasks, lines, [&](int /*task*/, std::int64_t line) {
        const std::int64_t row = line / problem.upsampling.rows * width;
        work(sums + line * width * columns, row, std::min(width, call.rows - row),
             line % problem.upsampling.rows * columns);
      });
    };
    // Apart, because finish() reads a little into the next line.
    for_each_line(
        [&](std::int32_t* line, std::int64_t /*row*/, std::int64_t rows, std::int64_t column) {
          subtract_zero_points(line, rows, columns, call.input_zero_point,
                               call.weights.column_sums + column, nullptr);
        });
    for_each_line(
        [&](std::int32_t* line, std::int64_t row, std::int64_t rows, std::int64_t column) {
          finish(call.epilogue, {line, columns, row, rows, column, columns});
        });
  }

 private:
  Descriptor input_;
  Descriptor weights_;
  Descriptor sums_;
  DnnlPrimitive primitive_;
  ScratchPart<std::uint8_t> staged_input_;
  ScratchPart<std::int32_t> staged_sums_;
  ScratchPart<std::byte> scratchpad_;
};

// oneDNN unrolls the window, and its generated code holds offsets in 32 bits.
bool can_deconvolve(const Problem& p, const Cpu& cpu) {
  return p.upsampling && cpu.is_x86 && (cpu.has_dot_products() || p.may_add_pairs()) &&
         p.x.window * p.upsampling.columns <= 64 && p.y.window * p.upsampling.rows <= 64 &&
         p.depth() * p.out_channels < 1 << 29;
}

// A convolution does the same products with its epilogue fused, and measures about 1.5 times as
// fast. oneDNN's own routes ask for this one all the same.
Estimate estimate_deconvolution(const Problem& p, const Cpu& cpu) {
  if (p.route != Route::kAuto) return {};
  const Estimate convolution = estimate_onednn(p, cpu);
  return {1.5 * convolution.shared, convolution.serial};
}

std::shared_ptr<Kernel> make_deconvolution(const ContextState& context, const Problem& p) {
  const Deconvolution shape(p);
  const auto [down, across] = shape.strides;
  const Descriptor input({p.batch, p.channels, p.y.input, p.x.input}, Type::u8, Tag::nhwc);
  const Descriptor sums({p.batch, shape.outputs, p.y.output * down, p.x.output * across}, Type::s32,
                        Tag::nhwc);
  const dnnl::memory::dims cut{(p.y.window - 1) * down, (p.x.window - 1) * across};
  const std::optional<DnnlChoice> choice = DnnlChoice::make(
      context.executor, onednn_effort(p, context.cpu()).tasks, [&](const dnnl::engine& engine) {
        return dnnl::deconvolution_forward::primitive_desc(
            engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::deconvolution_direct,
            input, shape.filter(Tag::any), sums, {shape.strides.height, shape.strides.width}, cut,
            cut, dnnl_attributes(),
            /*allow_empty=*/true);
      });
  if (!choice || choice->kind().is_slow()) return nullptr;
  const DnnlKernelName kind = choice->kind();
  // An odd channel would be added to one of another tap, and `safe_pairs` does not cover that.
  const bool pairs_taps = kind.joins_taps() && p.channels % 2 == 1;
  if (!kind.exact_products && (!p.may_add_pairs() || pairs_taps)) return nullptr;
  return std::make_shared<DeconvolutionKernel>(context, p, *choice);
}

}  // namespace

constinit const KernelRow kOneDnnDeconvolution{.name = "onednn-deconvolution",
                                               .backend = KernelRow::Backend::kOneDnn,
                                               .layout = "onednn-deconvolution",
                                               .able = can_deconvolve,
                                               .estimate = estimate_deconvolution,
                                               .make = make_deconvolution,
                                               .piece_rows = kDnnlPieceRows};

}  // namespace qfuse::detail
