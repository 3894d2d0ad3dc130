// oneDNN's matmul with grouped scales, as a row of the table of kernels. It gives float32 sums, and
// our own epilogue follows.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "lib/onednn/bridge.h"
#include "primitives/product/drivers/onednn/block_weights.h"
#include "primitives/product/drivers/onednn/estimate.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

/// A problem as it is put to oneDNN, for one band of its rows.
struct BlockStatement {
  explicit BlockStatement(const Problem& p)
      : layout(
            std::make_shared<DnnlBlockLayout>(BlockPanels{p.blocks, p.channels, p.out_channels})),
        block_size(p.blocks.size()),
        step_depth(std::min(block_size, kInputBlockSize)),
        has_zero_points(p.blocks.zero_points != BlockNumber::kNone) {
    constexpr std::uint64_t kMostSums = 1 << 20;
    const std::int64_t columns = layout->columns();
    rows = std::min<std::int64_t>(p.rows(),
                                  std::max<std::int64_t>(std::bit_floor(kMostSums / columns), 16));
    const Type codes = code_type(p.blocks);
    input = {{rows, layout->depth()}, Type::s8, Tag::ab};
    input_scales = {{rows, layout->depth() / step_depth}, Type::f32, Tag::ab};
    weights = {{layout->depth(), columns}, codes, Tag::ab};
    weight_scales = {{layout->blocks(), columns}, Type::f32, Tag::ab};
    zero_points = {{layout->blocks(), columns}, codes, Tag::ab};
    sums = {{rows, columns}, Type::f32, Tag::ab};
  }

  static Type code_type(const BlockFormat& format) {
    return format.bits == 4 ? Type::s4 : Type::s8;
  }

  [[nodiscard]] std::optional<DnnlChoice> ask(const Executor& executor, int threads) const {
    dnnl::primitive_attr attributes = dnnl_attributes();
    constexpr int kBothAxes = 0b11;
    attributes.set_scales(DNNL_ARG_SRC, kBothAxes, {1, step_depth});
    attributes.set_scales(DNNL_ARG_WEIGHTS, kBothAxes, {block_size, 1});
    if (has_zero_points)
      attributes.set_zero_points(DNNL_ARG_WEIGHTS, kBothAxes, {block_size, 1},
                                 weights.get_data_type());
    return DnnlChoice::make(executor, threads, [&](const dnnl::engine& engine) {
      return dnnl::matmul::primitive_desc(engine, input, weights, sums, attributes, true);
    });
  }

  std::shared_ptr<const DnnlBlockLayout> layout;
  std::int64_t block_size;
  std::int64_t step_depth;
  bool has_zero_points;
  std::int64_t rows = 0;
  Descriptor input;
  Descriptor input_scales;
  Descriptor weights;
  Descriptor weight_scales;
  Descriptor zero_points;
  Descriptor sums;
};

class DnnlBlocksKernel final : public Kernel {
 public:
  DnnlBlocksKernel(const ContextState& context, const Problem& p, BlockStatement statement,
                   const DnnlChoice& choice)
      : Kernel(p, onednn_effort(p, context.cpu())),
        s_(std::move(statement)),
        primitive_(context.executor, choice),
        tasks_(effort.tasks) {
    primitive_.label(*this, "blocks+epilogue", 1);
    layout = s_.layout;
    const auto add = [&](const Descriptor& tensor) {
      return scratch.add<std::byte>(tensor.get_size() + BlockPanels::kSlack);
    };
    input_ = add(s_.input);
    input_scales_ = add(s_.input_scales);
    sums_ = add(s_.sums);
    scratchpad_ = scratch.add<std::byte>(primitive_.scratchpad_bytes());
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    const std::byte* weights = call.weights.packed;
    const auto* sums = reinterpret_cast<const float*>(sums_.in(call.workspace));
    const std::array<DnnlArgument, 6> arguments{
        {{DNNL_ARG_SRC, &s_.input, input_.in(call.workspace)},
         {DNNL_ARG_WEIGHTS, &s_.weights, weights},
         {DNNL_ARG_DST, &s_.sums, sums},
         {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, &s_.input_scales, input_scales_.in(call.workspace)},
         {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, &s_.weight_scales,
          weights + s_.layout->scales_offset()},
         {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_WEIGHTS, &s_.zero_points,
          weights + s_.layout->zero_points_offset()}}};
    const std::int64_t stride = s_.layout->columns();
    for (std::int64_t first = 0; first < call.rows; first += s_.rows) {
      const std::int64_t rows = std::min(s_.rows, call.rows - first);
      executor.for_each(tasks_, s_.rows, [&](int /*task*/, std::int64_t row) {
        stage_row(call, first, row, row < rows);
      });
      primitive_.run(executor, std::span(arguments).first(s_.has_zero_points ? 6 : 5),
                     scratchpad_.in(call.workspace));
      executor.for_each(tasks_, rows, [&](int /*task*/, std::int64_t row) {
        finish_generally(call.epilogue, {nullptr, stride, first + row, 1, 0, problem.out_channels,
                                         sums + row * stride});
      });
    }
  }

 private:
  void stage_row(const KernelCall& call, std::int64_t first, std::int64_t row, bool exists) const {
    const std::int64_t depth = s_.layout->depth();
    const std::int64_t steps = depth / s_.step_depth;
    auto* __restrict codes =
        reinterpret_cast<std::uint8_t*>(input_.in(call.workspace)) + row * depth;
    float* scales = reinterpret_cast<float*>(input_scales_.in(call.workspace)) + row * steps;
    const std::int64_t given = exists ? problem.channels : 0;
    std::memset(codes + given, 0, depth - given);
    std::fill_n(scales, steps, 0.F);
    if (!exists) return;
    const std::uint8_t* from = call.input + (first + row) * call.input_stride;
    for (std::int64_t k = 0; k < given; ++k) codes[k] = from[k] ^ kSignBit;
    const RowCoding& coding = *call.input_coding;
    const std::int64_t index = coding.index_of(first + row);
    for (std::int64_t k = 0; k < given; k += s_.step_depth) {
      *scales++ = coding.scale_at(index + (coding.blocks > 1 ? k / kInputBlockSize : 0));
    }
  }

  BlockStatement s_;
  DnnlPrimitive primitive_;
  int tasks_;
  ScratchPart<std::byte> input_;
  ScratchPart<std::byte> input_scales_;
  ScratchPart<std::byte> sums_;
  ScratchPart<std::byte> scratchpad_;
};

bool able(const Problem& p, const Cpu& cpu) {
  const bool is_symmetric = p.has_real_input() && !p.keeps_floats() &&
                            (p.symmetric || p.granularity == Granularity::kPerBlock);
  // With AVX-VNNI, signed input gets its reference kernel.
  const bool has_kernel = cpu.dot_products >= DotProducts::kAvx512Vnni;
  // Its order of rounding is its own, and its generated code holds offsets in 32 bits.
  return has_kernel && is_symmetric && !p.reproducible && p.blocks.is_linear() &&
         p.blocks.zero_points <= BlockNumber::kByte && p.channels * p.out_channels < 1 << 29;
}

// It copies the weights in each call, and calls a micro-kernel for each block, whose sums pass
// through memory. At that depth AMX is no faster than VNNI.
Estimate estimate_dnnl_blocks(const Problem& p, const Cpu& cpu) {
  const double weights = real(p.channels) * real(p.out_channels);
  return {weights * (0.25 + real(p.rows()) * cycles_of(cpu, 10, 10) / (8 * cpu.vector_bytes)),
          estimate_onednn(p, cpu).serial};
}

std::shared_ptr<Kernel> make(const ContextState& context, const Problem& p) {
  BlockStatement statement(p);
  const std::optional<DnnlChoice> choice =
      statement.ask(context.executor, onednn_effort(p, context.cpu()).tasks);
  if (!choice || choice->kind().is_slow() || !choice->kind().exact_products) return nullptr;
  return std::make_shared<DnnlBlocksKernel>(context, p, std::move(statement), *choice);
}

}  // namespace

constinit const KernelRow kOneDnnBlocks{.name = "onednn-blocks",
                                        .backend = KernelRow::Backend::kOneDnn,
                                        .layout = "onednn-blocks",
                                        .able = able,
                                        .estimate = estimate_dnnl_blocks,
                                        .make = make,
                                        .reads_blocks = true,
                                        .piece_rows = kDnnlPieceRows};

}  // namespace qfuse::detail
