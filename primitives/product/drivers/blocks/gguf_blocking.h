#pragma once

#include <cstddef>
#include <cstdint>

#include "primitives/product/drivers/blocks/blocking.h"
#include "primitives/product/weights/gguf_types.h"

namespace qfuse::detail {

/// The 32 inputs of one row that share a scale.
template <typename T>
struct GgufStep {
  /// As those of Step.
  T values[kInputBlockSize];
  /// What the sum of each part of the step starts with, to take the zero point off the weights. If
  /// StepForm::recentres, the second is what the only sum ends with.
  std::int32_t starts[2];
  float scale;
  /// The scale times the sum of the values, which is what a minimum is multiplied by.
  float real_total;
};

/// All that the loop for many rows knows of a type, once its weights are widened.
struct StepForm {
  constexpr StepForm() = default;
  /// With `in_halves`, a sum is two 16-bit lanes.
  constexpr StepForm(const GgufType& type, bool in_halves)
      : parts(type.sub_blocks * kInputBlockSize > type.size ? 2 : 1),
        has_minima(type.has_minimum),
        recentres(in_halves && type.has_minimum && type.bits > 4) {}

  /// The parts of a step that have a scale of their own.
  int parts = 1;
  bool has_minima = false;
  /// Whether unsigned codes count from their middle, so that their sums fit 16 bits.
  bool recentres = false;
};

/// Whether int8 values times a type's weights can be added in 16 bits.
constexpr bool has_short_sums(const GgufType& type) { return type.zero_point < 128; }

/// Of a tile of AMX.
inline constexpr int kAmxRows = 16;

struct GgufBlocking : BlockItems {
  GgufBlocking(const Problem& problem, const Cpu& cpu, bool uses_amx);
  static Estimate estimate(const Problem& problem, const Cpu& cpu, bool uses_amx);

  bool on_amx;
  /// Its position in kGgufTypes.
  std::size_t type;
  std::int64_t steps;
  /// A pass is the weights that are widened at once, and that all rows then multiply.
  std::int64_t pass_steps;
  /// A section is the passes whose inputs stay in the second-level cache for all finished columns.
  std::int64_t section_steps;

  ScratchPart<std::byte> inputs;
  ScratchPart<std::byte> widened;
};

/// Copies a record of the narrow panel whose first column is `column`, as that of a whole panel
/// whose other columns are zero.
void pad_record(const BlockPanels& panels, const std::byte* packed, std::int64_t column,
                std::int64_t block, std::byte* record);

}  // namespace qfuse::detail
