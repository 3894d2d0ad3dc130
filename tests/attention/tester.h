#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/attention.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/random.h"

namespace qfuse::test {

using HeadsIndex = std::array<std::int64_t, 4>;

enum class HeadsLayout : std::uint8_t { kDense, kTokensOuter, kWithGaps };

/// Heads between guard pages. Copies share the memory.
class GuardedHeads {
 public:
  /// 8-bit heads get scales if they have a granularity.
  GuardedHeads(DataType type, const HeadsIndex& shape, HeadsLayout layout = HeadsLayout::kDense,
               std::optional<Granularity> granularity = {},
               DataType scale_type = DataType::kFloat32);

  /// Without its scale.
  [[nodiscard]] double element(const HeadsIndex& index) const;
  [[nodiscard]] double scale(const HeadsIndex& index) const;
  /// What an element stands for. An axis of size 1 takes any index.
  [[nodiscard]] double at(const HeadsIndex& index) const;
  /// Rounds to the type, with the scale that is there.
  void set(const HeadsIndex& index, double value) const;
  void set_scale(const HeadsIndex& index, double value) const;
  /// All values, in row-major order.
  [[nodiscard]] std::vector<double> values() const;

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (HeadsIndex i{}; i[0] < view.shape[0]; ++i[0]) {
      for (i[1] = 0; i[1] < view.shape[1]; ++i[1]) {
        for (i[2] = 0; i[2] < view.shape[2]; ++i[2]) {
          for (i[3] = 0; i[3] < view.shape[3]; ++i[3]) visit(i);
        }
      }
    }
  }

  HeadsView view;
  GuardedTensor memory;

 private:
  [[nodiscard]] std::int64_t offset(const HeadsIndex& index) const;
  [[nodiscard]] std::int64_t scale_offset(const HeadsIndex& index) const;
  std::optional<GuardedTensor> scales_;
};

enum class HeadsData : std::uint8_t {
  kNormal,
  kOutlierChannels,
  kOutlierTokens,
  /// Queries and keys share a large constant, so scores are large and close together.
  kCommonOffset,
  kHugeScores,
  kTinyValues,
  kHugeValues,
};

enum class BiasKind : std::uint8_t { kNone, kPadding, kHoles, kPositions };

struct AttentionCase {
  std::int64_t batch = 1, key_heads = 1, group = 1, queries = 1, keys = 1;
  std::int64_t depth = 64, value_depth = 64;
  DataType query_type = DataType::kFloat32, key_type = DataType::kFloat32;
  DataType value_type = DataType::kFloat32, output_type = DataType::kFloat32;
  HeadsLayout layout = HeadsLayout::kDense;
  HeadsData data = HeadsData::kNormal;
  BiasKind bias = BiasKind::kNone;
  /// What the bias is where it masks.
  double masked = -10000;
  bool has_mask = false, has_lengths = false, has_offsets = false;
  AttentionOptions options{};
};

/// Draws everything but the sizes.
AttentionCase with_random_options(AttentionCase sizes, Random& random);

/// Random operands for a case, and the formula in plain loops.
class AttentionTester {
 public:
  AttentionTester(const AttentionCase& of_case, Random& random);

  [[nodiscard]] GuardedHeads run(const Context& context) const;
  /// Each row must be within 0.1% of the weighted mean of its values' norms, and a large output
  /// within 0.1% of its own norm. Rounding to the output's type comes on top.
  void expect_right(const Context& context);

  AttentionCase c;
  GuardedHeads queries, keys, values;
  std::optional<GuardedHeads> mask, bias;
  std::vector<std::int64_t> lengths, offsets;

 private:
  struct Row {
    std::vector<double> values;
    double mean_norm = 0;
  };
  void draw_masks(Random& random);
  /// Minus infinity for a hidden key.
  [[nodiscard]] double bias_at(const HeadsIndex& index) const;
  void compute_expected();
  std::vector<Row> expected_;
};

}  // namespace qfuse::test
