// The edges of images, where oneDNN's kernels differ most from each other.

#include <gtest/gtest.h>

#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

using enum DataType;

struct Axis {
  std::int64_t size;
  std::int64_t window;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t after;
};

// clang-format off
constexpr std::array<Axis, 16> kAxes{{
    {6, 3, 1, 1, 1, 1},   // The usual.
    {19, 3, 2, 1, 0, 1},
    {7, 1, 1, 1, 0, 0},
    {1, 3, 1, 1, 1, 1},   // One pixel in, one out.
    {3, 3, 1, 1, 0, 0},   // One pixel out.
    {2, 5, 1, 1, 2, 2},   // Every window overhangs both ends.
    {1, 7, 2, 1, 3, 3},
    {5, 3, 1, 2, 2, 2},   // Dilation.
    {2, 3, 1, 3, 3, 3},   // Only the middle tap is ever inside.
    {4, 2, 2, 3, 2, 1},
    {5, 4, 3, 1, 3, 2},   // A window that has one tap inside.
    {1, 2, 1, 2, 1, 1},   // A window that steps over the image.
    {4, 3, 1, 1, 3, 0},   // Windows wholly before it,
    {4, 1, 1, 1, 0, 2},   // and after it.
    {3, 1, 3, 1, 0, 2},   // Padding that no window reaches.
    {12, 9, 1, 1, 4, 4},  // A wide border.
}};
// clang-format on

struct Channels {
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t groups;
};

// Every pair of axes, each with one seeded choice of the rest.
void sweep(std::initializer_list<Channels> channel_choices, std::uint64_t first_seed) {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  for (std::uint64_t index = 0; index < kAxes.size() * kAxes.size(); ++index) {
    if (!is_selected(index)) continue;
    const Axis& y = kAxes[index / kAxes.size()];
    const Axis& x = kAxes[index % kAxes.size()];
    Random random(first_seed + index);
    const Channels c = random.pick(channel_choices);
    Tester tester({.input = {random.pick<std::int64_t>({1, 1, 2}), y.size, x.size, c.inputs},
                   .weights = {y.window, x.window, c.inputs / c.groups, c.outputs},
                   .input_type = random.pick({kUInt8, kUInt8, kInt8}),
                   .output_type = random.pick({kFloat32, kFloat32, kUInt8, kInt32}),
                   .symmetric = random.one_in(4),
                   .strides = {y.stride, x.stride},
                   .dilations = {y.dilation, x.dilation},
                   .padding = {y.before, y.after, x.before, x.after},
                   .groups = c.groups},
                  first_seed + index);
    EXPECT_TRUE(tester.check_in_own_workspace(context));
  }
}

TEST(Borders, OfOneInputChannel) { sweep({{1, 16, 1}, {1, 1, 1}, {1, 35, 1}}, 1000); }

TEST(Borders, OfAFewChannels) { sweep({{2, 16, 1}, {3, 32, 1}, {4, 16, 1}, {5, 7, 1}}, 2000); }

TEST(Borders, OfManyChannels) { sweep({{16, 16, 1}, {64, 32, 1}, {70, 19, 1}}, 3000); }

TEST(Borders, OfGroups) { sweep({{8, 8, 2}, {32, 32, 2}, {9, 6, 3}}, 4000); }

TEST(Borders, OfDepthwise) { sweep({{16, 16, 16}, {19, 19, 19}, {4, 8, 4}, {80, 80, 80}}, 5000); }

}  // namespace
}  // namespace qfuse::test
