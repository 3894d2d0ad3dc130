#include "tests/attention/tester.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

std::array<int64_t, 3> strides_of(const HeadsIndex& shape, HeadsLayout layout) {
  const auto [batch, heads, tokens, depth] = shape;
  if (layout == HeadsLayout::kDense) return {heads * tokens * depth, tokens * depth, depth};
  const int64_t token = heads * depth * (layout == HeadsLayout::kWithGaps ? 3 : 1);
  return {tokens * token, depth, token};
}

int64_t span_of(const HeadsIndex& shape, HeadsLayout layout) {
  if (Shape(shape).elements() == 0) return 0;
  const std::array strides = strides_of(shape, layout);
  int64_t span = shape[3];
  for (int axis = 0; axis < 3; ++axis) span += (shape[axis] - 1) * strides[axis];
  return span;
}

/// Close to normal, from arithmetic that is the same everywhere.
double bell(Random& random) {
  double sum = 0;
  for (int i = 0; i < 3; ++i) sum += random.real(-1, 1);
  return sum;
}

GuardedHeads draw_heads(const AttentionCase& c, DataType type, const HeadsIndex& shape,
                        bool are_values, Random& random) {
  const Granularity granularity = random.pick({Granularity::kPerRow, Granularity::kPerBlock});
  GuardedHeads heads(type, shape, c.layout, granularity, random.pick({kFloat32, kFloat16}));
  if (!is_float(type) && (type == kUInt8 || random.one_in(4))) {
    heads.view.scales.zero_point =
        (type == kUInt8 ? 128 : 0) + static_cast<int>(random.integer(-9, 9));
  }
  const bool has_range = type == kFloat32 || type == kBFloat16;
  double size = 1;
  if (c.data == HeadsData::kHugeScores && !are_values)
    size = random.pick({2.5, 3., 4., 30., 1000.});
  if (c.data == HeadsData::kTinyValues && has_range) size = random.pick({1e-8, 1e-20, 1e-30});
  if (c.data == HeadsData::kHugeValues && has_range) size = random.pick({1e8, 1e20, 1e37});
  const double offset = c.data == HeadsData::kCommonOffset ? random.pick({8., 40., 300.}) : 0;
  double token_size = size;
  heads.for_each([&](const HeadsIndex& i) {
    if (i[3] == 0 && c.data == HeadsData::kOutlierTokens) token_size = random.one_in(20) ? 100 : 1;
    double value = bell(random) * token_size;
    if (c.data == HeadsData::kOutlierChannels && i[3] % 29 == 3) value *= 20;
    if (i[3] == 1 && !are_values) value += offset;
    if (!is_float(type) && i[3] % (granularity == Granularity::kPerRow ? shape[3] : 32) == 0) {
      heads.set_scale(i, token_size * random.real(0.01, 0.05));
    }
    heads.set(i, value);
  });
  return heads;
}

double norm_of(const double* values, int64_t count) {
  return std::sqrt(std::inner_product(values, values + count, values, 0.));
}

}  // namespace

GuardedHeads::GuardedHeads(DataType type, const HeadsIndex& shape, HeadsLayout layout,
                           std::optional<Granularity> granularity, DataType scale_type)
    : view{.type = type, .shape = shape}, memory(type, {span_of(shape, layout)}) {
  view.data = memory.view.data;
  if (layout != HeadsLayout::kDense) view.strides = strides_of(shape, layout);
  if (is_float(type) || !granularity) return;
  const int64_t blocks = granularity == Granularity::kPerRow ? 1 : (shape[3] + 31) / 32;
  const GuardedTensor& scales =
      scales_.emplace(scale_type, Shape{shape[0], shape[1], shape[2], blocks});
  view.scales = {.data = scales.view.data, .type = scale_type, .granularity = *granularity};
}

int64_t GuardedHeads::offset(const HeadsIndex& index) const {
  const std::array strides = view.strides.value_or(strides_of(view.shape, HeadsLayout::kDense));
  int64_t sum = index[3];
  for (int axis = 0; axis < 3; ++axis)
    sum += view.shape[axis] > 1 ? index[axis] * strides[axis] : 0;
  return sum;
}

int64_t GuardedHeads::scale_offset(const HeadsIndex& i) const {
  const int64_t token = (i[0] * view.shape[1] + i[1]) * view.shape[2] + i[2];
  if (view.scales.granularity == Granularity::kPerRow) return token;
  return token * ((view.shape[3] + 31) / 32) + i[3] / 32;
}

double GuardedHeads::element(const HeadsIndex& index) const { return memory.at(offset(index)); }

double GuardedHeads::scale(const HeadsIndex& index) const {
  return scales_ ? scales_->at(scale_offset(index)) : 1;
}

double GuardedHeads::at(const HeadsIndex& index) const {
  // An 8-bit element stands for a float32.
  return static_cast<float>((element(index) - view.scales.zero_point) * scale(index));
}

void GuardedHeads::set(const HeadsIndex& index, double value) const {
  if (!is_float(view.type)) {
    const double lowest = view.type == kInt8 ? -128 : 0;
    value =
        std::clamp(std::round(value / scale(index)) + view.scales.zero_point, lowest, lowest + 255);
  }
  memory.set(offset(index), is_float(view.type) ? nearest(view.type, value) : value);
}

void GuardedHeads::set_scale(const HeadsIndex& index, double value) const {
  if (scales_) scales_->set(scale_offset(index), nearest(scales_->view.type, value));
}

std::vector<double> GuardedHeads::values() const {
  std::vector<double> all;
  for_each([&](const HeadsIndex& i) { all.push_back(at(i)); });
  return all;
}

AttentionCase with_random_options(AttentionCase sizes, Random& random) {
  AttentionCase c = sizes;
  const auto any_type = [&] {
    return random.pick({kFloat32, kFloat32, kFloat32, kFloat16, kBFloat16, kInt8, kInt8, kUInt8});
  };
  c.key_type = any_type();
  c.value_type = random.one_in(4) ? any_type() : c.key_type;
  if (random.one_in(4)) c.query_type = any_type();
  c.layout = static_cast<HeadsLayout>(random.integer(0, 2));
  c.data = static_cast<HeadsData>(std::max<int64_t>(random.integer(-2, 6), 0));
  if (c.data < HeadsData::kTinyValues && random.one_in(4)) {
    c.output_type = random.pick({kFloat16, kBFloat16});
  }
  if (random.one_in(2)) c.bias = static_cast<BiasKind>(random.integer(1, 3));
  // Beside such scores, the lowest float32 is no longer a mask.
  c.masked = c.data == HeadsData::kHugeValues ? -HUGE_VAL
                                              : random.pick({-10000., -1e9, -3.4e38, -HUGE_VAL});
  c.has_mask = random.one_in(5);
  c.has_lengths = random.one_in(4);
  c.has_offsets = random.one_in(4);
  c.options.causal = random.one_in(3);
  if (random.one_in(5)) c.options.window_before = random.integer(0, c.keys);
  if (random.one_in(8)) c.options.window_after = random.integer(0, c.keys);
  if (random.one_in(5)) c.options.scale = random.pick({1.F, 0.F, -0.2F, 0.01F});
  if (random.one_in(6)) c.options.soft_cap = random.pick({0.5F, 50.F, 1e6F});
  return c;
}

AttentionTester::AttentionTester(const AttentionCase& of_case, Random& random)
    : c(of_case),
      queries(draw_heads(c, c.query_type, {c.batch, c.key_heads * c.group, c.queries, c.depth},
                         false, random)),
      keys(draw_heads(c, c.key_type, {c.batch, c.key_heads, c.keys, c.depth}, false, random)),
      values(draw_heads(c, c.value_type, {c.batch, c.key_heads, c.keys, c.value_depth}, true,
                        random)) {
  for (int64_t item = 0; item < c.batch; ++item) {
    if (c.has_lengths) lengths.push_back(random.integer(0, c.keys));
    if (c.has_offsets) offsets.push_back(random.integer(-3, c.keys));
  }
  if (offsets.size() > 1 && random.one_in(2)) offsets.resize(1);
  draw_masks(random);
}

void AttentionTester::draw_masks(Random& random) {
  const auto any_shape = [&] {
    HeadsIndex shape{c.batch, c.key_heads * c.group, c.queries, c.keys};
    for (int axis = 0; axis < 3; ++axis) shape[axis] = random.one_in(2) ? 1 : shape[axis];
    return shape;
  };
  if (c.has_mask) {
    const GuardedHeads& flags = mask.emplace(kUInt8, any_shape(), c.layout);
    const int64_t one_in = random.pick({2, 30});
    flags.for_each([&](const HeadsIndex& i) {
      flags.set(i, random.one_in(one_in) ? 0 : random.pick({1., 255.}));
    });
  }
  if (c.bias == BiasKind::kNone) return;
  const DataType type = random.pick({kFloat32, kFloat32, kFloat16, kBFloat16});
  const GuardedHeads& terms = bias.emplace(type, any_shape(), c.layout);
  int64_t first = 0, end = 0;
  terms.for_each([&](const HeadsIndex& i) {
    if (i[3] == 0) {
      first = random.one_in(2) ? 0 : random.integer(0, c.keys);
      end = random.one_in(8) ? first : random.integer(first, c.keys);
    }
    double value = i[3] >= first && i[3] < end ? 0 : c.masked;
    if (c.bias == BiasKind::kHoles && random.one_in(3)) value = c.masked;
    if (c.bias == BiasKind::kPositions) value = random.one_in(50) ? c.masked : 3 * bell(random);
    terms.set(i, value);
  });
}

GuardedHeads AttentionTester::run(const Context& context) const {
  GuardedHeads output(c.output_type, {c.batch, c.key_heads * c.group, c.queries, c.value_depth},
                      c.layout);
  AttentionOptions options = c.options;
  options.key_lengths = lengths;
  options.query_offsets = offsets;
  if (mask) options.mask = mask->view;
  if (bias) options.bias = bias->view;
  attention(context, queries.view, keys.view, values.view, output.view, options);
  return output;
}

double AttentionTester::bias_at(const HeadsIndex& i) const {
  const int64_t length = lengths.empty() ? c.keys : lengths[i[0]];
  const int64_t offset = offsets.empty() ? length - c.queries : offsets[i[0] % offsets.size()];
  const int64_t ahead = i[3] - (offset + i[2]);
  const bool is_hidden = i[3] >= length || (c.options.causal && ahead > 0) ||
                         ahead > c.options.window_after.value_or(ahead) ||
                         -ahead > c.options.window_before.value_or(-ahead) ||
                         (mask && mask->at(i) == 0);
  return is_hidden ? -HUGE_VAL : bias ? bias->at(i) : 0;
}

void AttentionTester::compute_expected() {
  const std::vector q = queries.values(), k = keys.values(), v = values.values();
  const double scale = c.options.scale ? *c.options.scale : 1 / std::sqrt(c.depth);
  const double cap = c.options.soft_cap;
  for (int64_t row = 0; row < c.batch * c.key_heads * c.group * c.queries; ++row) {
    const int64_t head = row / c.queries;
    const int64_t first_key = head / c.group * c.keys;
    const int64_t heads = c.key_heads * c.group;
    std::vector<double> scores(c.keys);
    double top = -HUGE_VAL;
    for (int64_t j = 0; j < c.keys; ++j) {
      scores[j] = bias_at({head / heads, head % heads, row % c.queries, j});
      if (scores[j] == -HUGE_VAL) continue;
      const double* query = &q[row * c.depth];
      const double score =
          scale * std::inner_product(query, query + c.depth, &k[(first_key + j) * c.depth], 0.);
      scores[j] += cap > 0 ? cap * std::tanh(score / cap) : score;
      top = std::max(top, scores[j]);
    }
    Row& result = expected_.emplace_back(Row{std::vector<double>(c.value_depth)});
    double total = 0;
    for (const double score : scores) total += std::exp(score - top);
    for (int64_t j = 0; j < c.keys; ++j) {
      if (scores[j] == -HUGE_VAL) continue;
      const double weight = std::exp(scores[j] - top) / total;
      const double* value = v.data() + (first_key + j) * c.value_depth;
      for (int64_t d = 0; d < c.value_depth; ++d) result.values[d] += weight * value[d];
      // A weight below 2^-79 may count as 0.
      result.mean_norm += (weight < 0x1p-79 ? 1001 : 1) * weight * norm_of(value, c.value_depth);
    }
  }
}

void AttentionTester::expect_right(const Context& context) {
  if (expected_.empty()) compute_expected();
  const GuardedHeads output = run(context);
  const std::vector got = output.values();
  const double rounding = c.output_type == kFloat32   ? 0
                          : c.output_type == kFloat16 ? 0x1p-11
                                                      : 0x1p-8;
  const double least = c.output_type == kFloat16 ? 1e-6 : 1e-44;
  double all_errors = 0, all_values = 0;
  for (int64_t row = 0; row < std::ssize(expected_); ++row) {
    const auto& [wanted, mean_norm] = expected_[row];
    double errors = 0;
    for (int64_t d = 0; d < c.value_depth; ++d) {
      errors += std::pow(got[row * c.value_depth + d] - wanted[d], 2);
      all_values += wanted[d] * wanted[d];
    }
    ASSERT_LE(std::sqrt(errors), mean_norm == 0 ? 0 : (1e-3 + rounding) * mean_norm + least)
        << "row " << row << " of " << c.batch << "x" << c.key_heads << "x" << c.group << "x"
        << c.queries << ", " << c.keys << " keys of " << c.depth << ", data "
        << static_cast<int>(c.data) << ", bias " << static_cast<int>(c.bias) << " " << c.masked;
    all_errors += errors;
  }
  if (got.size() >= 64) {
    EXPECT_LE(std::sqrt(all_errors), (1e-3 + rounding) * std::sqrt(all_values) + least);
  }
  // Once the output itself is as it began, all of its memory must be.
  const double fill = GuardedTensor(c.output_type, {1}).at(0);
  output.for_each([&](const HeadsIndex& i) { output.set(i, fill); });
  EXPECT_TRUE(output.memory.untouched());
}

}  // namespace qfuse::test
