#include "primitives/product/input_stage.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "lib/support/fail.h"
#include "lib/tensor/range_math.h"

namespace qfuse::detail {
namespace {

// Kernels load whole vectors at the end of their input.
constexpr std::int64_t kSlack = 64;

int depth_axis(const Problem& problem, const Shape& input) {
  return input.rank() - (problem.transposed_input ? 2 : 1);
}

bool is_per_block(const Quantization& given) {
  return given.axis == kAxisOfBlocks && has_vectors(given);
}

RowCoding coding_of(const Problem& problem, const ConstTensorView& input) {
  const Quantization& given = input.quantization;
  RowCoding coding{.scales = given.scales.empty() ? nullptr : given.scales.data(),
                   .zero_points = given.zero_points.empty() ? nullptr : given.zero_points.data(),
                   .scale = given.scale,
                   .zero_point = given.zero_point,
                   .flip = input.type == DataType::kInt8 ? kSignBit : 0};
  if (!has_vectors(given)) return coding;
  if (is_per_block(given)) coding.blocks = scales_per_row(problem.channels, Granularity::kPerBlock);
  coding.period = vector_length(given) / coding.blocks;
  const std::optional<int> axis =
      is_per_block(given) ? std::nullopt : axis_of_vectors({"", input}, -1);
  if (!axis) return coding;
  const int rank = input.shape.rank();
  const int depth = depth_axis(problem, input.shape);
  for (int inner = *axis + 1; inner < rank && *axis < rank - 2; ++inner) {
    if (inner != depth) coding.repeats *= input.shape[inner];
  }
  return coding;
}

}  // namespace

std::int64_t band_rows(const Problem& problem) {
  // Each band reads all the weights again. These sizes are among those of oneDNN's pieces.
  constexpr std::int64_t kBytesPerThread = 2 << 20;
  const std::uint64_t fitting = kBytesPerThread * problem.threads / problem.channels;
  return static_cast<std::int64_t>(std::clamp<std::uint64_t>(std::bit_floor(fitting), 16, 1024));
}

StagedBand::StagedBand(const Problem& problem, ScratchLayout& scratch) {
  if (problem.keeps_floats()) return;
  const std::int64_t rows = std::min(problem.rows(), band_rows(problem));
  const std::int64_t count = rows * scales_per_row(problem.channels, problem.granularity);
  codes = scratch.add<std::uint8_t>(rows * problem.channels + kSlack);
  scales = scratch.add<float>(count);
  zero_points = scratch.add<std::int32_t>(count);
}

bool is_quantized_by_rows(const TensorArgument& input) {
  return has_vectors(input.quantization) ||
         (input.shape.rank() == 1 && std::isnan(input.quantization.scale));
}

void check_row_quantization(const Problem& problem, const TensorArgument& input) {
  if (is_real(input.type)) return;
  if (!problem.blocks || !is_per_block(input.quantization)) {
    const std::optional<int> axis = axis_of_vectors(input, -1);
    if (axis == depth_axis(problem, input.shape)) {
      unsupported(input.name,
                  "is quantized along axis {}, expected that of its rows, one of the batch, or "
                  "kAxisOfBlocks",
                  *axis);
    }
    check_batch_quantization(
        input, is_quantized_by_rows(input) ? ScaleUse::kFactorOrNan : ScaleUse::kFactor);
    return;
  }
  const std::int64_t blocks = scales_per_row(problem.channels, Granularity::kPerBlock);
  check_vector_lengths(input, problem.rows() * blocks, [&] {
    return fmt::format("{} blocks in each of {} rows", blocks, problem.rows());
  });
  check_scales_and_zero_points(input, ScaleUse::kFactorOrNan);
}

InputStage::InputStage(const Executor& executor, const Problem& problem,
                       const ConstTensorView& input, std::byte* workspace, const StagedBand& band)
    : executor_(executor), problem_(problem) {
  if (!problem.has_real_input()) {
    coding_ = coding_of(problem, input);
    return;
  }
  // In a block a zero point gains little, and costs the kernel much.
  options_ = {problem.granularity,
              problem.symmetric || problem.granularity == Granularity::kPerBlock};
  reals_ = RealRows::of(input);
  if (problem.keeps_floats()) return;
  staged_ = {band.codes.in(workspace), DataType::kUInt8, problem.channels,
             band.scales.in(workspace)};
  if (problem.granularity == Granularity::kPerTensor) {
    range_ = range_of_finite_rows(executor, reals_).range;
  } else if (!options_.symmetric) {
    staged_.zero_points = band.zero_points.in(workspace);
  }
  coding_ = {.scales = staged_.scales,
             .zero_points = staged_.zero_points,
             .zero_point = covering(range_, DataType::kUInt8, options_.symmetric).zero_point,
             .blocks = scales_per_row(problem.channels, problem.granularity),
             .period = reals_.count};
}

void InputStage::prepare(std::int64_t first_row, KernelCall& call) {
  if (problem_.keeps_floats()) {
    call.input = static_cast<const std::uint8_t*>(reals_.slice(first_row, call.rows).data);
    call.input_stride = reals_.stride;
    return;
  }
  if (problem_.has_real_input()) {
    quantize_rows(executor_, reals_.slice(first_row, call.rows), staged_, options_, range_);
    call.input = staged_.codes;
    call.input_end = staged_.codes + call.rows * problem_.channels + kSlack;
  } else {
    coding_.first_row = first_row;
  }
  call.input_coding = &coding_;
  if (problem_.blocks) return;
  call.epilogue.row_scales = &coding_;
  // A kernel takes one zero point off for next to nothing.
  const bool differ = coding_.zero_points != nullptr && call.rows > 1;
  call.input_zero_point = differ ? 0 : coding_.zero_point_at(coding_.index_of(0));
  call.corrections.rows = differ ? &coding_ : nullptr;
}

}  // namespace qfuse::detail
