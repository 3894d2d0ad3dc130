#pragma once

#include <cstdint>
#include <optional>

#include "lib/context/context_state.h"
#include "primitives/product/drivers/onednn/estimate.h"
#include "primitives/product/drivers/onednn/traps.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// A part of the output that one run of a primitive gives, and where its input starts.
struct Band {
  std::int64_t first_pixel = 0;
  /// The last band may have fewer than the primitive computes.
  std::int64_t pixels = 0;
  /// The image or matrix that it starts in, and the place in that, which may lie in the padding.
  std::int64_t image = 0;
  std::int64_t input_row = 0;
  std::int64_t input_column = 0;
};

/// Cuts a problem into equal bands, which one primitive serves. A workspace then follows the size
/// of a band, and not that of the tensor.
class Bands {
 public:
  /// Bands of about `pixels` output pixels: rows of a matrix, whole images, rows of one image, or
  /// parts of one row.
  Bands(const Problem& whole, std::int64_t pixels);

  /// The problem that the primitive solves.
  [[nodiscard]] const Problem& part() const { return part_; }
  [[nodiscard]] bool cuts_matrices() const { return cut_ == Cut::kMatrixRows; }
  /// Whether a band can reach beyond the input or the output, which then go through the workspace.
  [[nodiscard]] bool can_overhang() const;

  /// Whether a band's input lies in the caller's as oneDNN wants it, apart from any overhang.
  [[nodiscard]] bool input_is_contiguous() const {
    return cut_ != Cut::kRowParts && row_step_ == 1;
  }
  /// How many rows of the image lie between two of a band's input.
  [[nodiscard]] std::int64_t row_step() const { return row_step_; }

  /// For a call with so many rows.
  [[nodiscard]] std::int64_t count(std::int64_t rows) const;
  [[nodiscard]] Band at(std::int64_t index, const KernelCall& call) const;

 private:
  enum class Cut : std::uint8_t { kMatrixRows, kImages, kImageRows, kRowParts };

  void cut_image(std::int64_t pixels);

  Cut cut_ = Cut::kMatrixRows;
  /// The output is a series of stretches, and no band reaches from one into the next.
  std::int64_t stretches_ = 1;
  std::int64_t whole_rows_;
  std::int64_t row_step_ = 1;
  WindowGeometry image_;
  Problem part_;
};

/// How a problem runs on oneDNN.
struct DnnlPlan {
  Bands bands;
  Solution solution;
  /// Either each of `tasks` threads takes bands of its own, or all share one band after the other.
  bool band_per_task;
  int tasks;
};

/// Returns nothing if oneDNN has no kernel.
std::optional<DnnlPlan> plan_for_onednn(const ContextState& context, const Problem& problem,
                                        DnnlOp op);

}  // namespace qfuse::detail
