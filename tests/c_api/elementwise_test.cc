// The ops without weights, each with options that change its result.

#include <array>

#include "tests/c_api/fixtures.h"

namespace qfuse::test {
namespace {

TEST(COps, QuantizeAlongAnAxisAndBack) {
  const OwnedContext context;
  const F32 real({2, 2}, {-1, 3, 8, 1000}), back({2, 2});
  U8 codes({2, 2});
  const Reals scales{0.5, 2};
  const Ints zero_points{10, 20};
  codes.c.quantization = {0, 0, scales.data(), 2, zero_points.data(), 2, 1, 0};
  EXPECT_OK(qfuse_quantize, context, real, codes);
  EXPECT_EQ(codes.values, (Bytes{8, 16, 24, 255}));
  EXPECT_OK(qfuse_dequantize, context, codes, back);
  EXPECT_EQ(back.values, (Reals{-1, 3, 8, 470}));
  const I32 wide({2, 2}, {}, 0.25, 1);
  EXPECT_OK(qfuse_requantize, context, codes, wide);
  EXPECT_EQ(wide.values, (Ints{-3, 13, 33, 1881}));
}

TEST(COps, FindRanges) {
  const OwnedContext context;
  const F32 real({3}, {-110, 2, 400});
  qfuse_range range{};
  EXPECT_OK(qfuse_value_range, context, real, &range);
  EXPECT_EQ(std::pair(range.min, range.max), std::pair(-110.F, 400.F));

  U8 codes({3});
  qfuse_quantization& found = codes.c.quantization;
  EXPECT_OK(qfuse_quantize_dynamic, context, real, codes, nullptr, &found);
  EXPECT_EQ(std::pair(found.scale, found.zero_point), std::pair(2.F, 55));
  EXPECT_EQ(codes.values, (Bytes{0, 56, 255}));

  auto options = sized<qfuse_range_options>();
  options.symmetric = 1;
  EXPECT_OK(qfuse_quantization_for, qfuse_range{-3, 508}, QFUSE_UINT8, &options, &found);
  EXPECT_EQ(std::pair(found.scale, found.zero_point), std::pair(4.F, 128));
}

TEST(COps, ClipAndAdd) {
  const OwnedContext context;
  const U8 input({2, 2}, {0, 100, 20, 255}, 0.5, 10), output({2, 2}, {}, 1, 100);
  const Ints mins{5, 30}, max{200};
  const qfuse_clip_options clip{sizeof(clip), mins.data(), 2, max.data(), 1, 1, 0};
  EXPECT_OK(qfuse_clip, context, input, output, &clip);
  EXPECT_EQ(output.values, (Bytes{5, 100, 30, 200}));
  EXPECT_OK(qfuse_clip, context, input, output, nullptr);
  EXPECT_EQ(output.values, input.values);
  EXPECT_OK(qfuse_relu_x, context, input, output, 6);
  EXPECT_EQ(output.values, (Bytes{10, 22, 20, 22}));

  const I8 row({2}, {-3, 4});
  auto add = sized<qfuse_add_options>();
  add.activation = {QFUSE_ACTIVATION_CLIP, -6, 100};
  ShapeOut shape;
  EXPECT_OK(qfuse_add_output_shape, row, input, &shape.c);
  EXPECT_EQ(shape.dims(), output.dims);
  EXPECT_OK(qfuse_add, context, row, input, output, &add);
  EXPECT_EQ(output.values, (Bytes{94, 149, 102, 200}));
}

TEST(COps, Pool) {
  const OwnedContext context;
  const U8 input({1, 2, 3, 1}, {10, 20, 30, 40, 50, 90}), output({1, 2, 2, 1}), mean({1, 1});
  auto options = sized<qfuse_pool_options>();
  options.window = {1, 2};
  options.strides = {1, 2};
  options.padding.right = 1;
  ShapeOut shape;
  EXPECT_OK(qfuse_pool_output_shape, input, &options, &shape.c);
  EXPECT_EQ(shape.dims(), output.dims);
  EXPECT_OK(qfuse_max_pool, context, input, output, &options);
  EXPECT_EQ(output.values, (Bytes{20, 30, 50, 90}));
  EXPECT_OK(qfuse_average_pool, context, input, output, &options);
  EXPECT_EQ(output.values, (Bytes{15, 30, 45, 90}));
  options.count_padding = 1;
  EXPECT_OK(qfuse_average_pool, context, input, output, &options);
  EXPECT_EQ(output.values, (Bytes{15, 15, 45, 45}));
  EXPECT_OK(qfuse_global_average_pool, context, input, mean);
  EXPECT_EQ(mean.values, Bytes{40});
}

TEST(COps, ConcatShortAndLongLists) {
  const OwnedContext context;
  for (const int count : {2, 100}) {
    const U8 even({2, 1}, {1, 2}), odd({2, 1}, {3, 4}, 2), output({2, count});
    std::vector<qfuse_tensor> inputs;
    Bytes expected(2 * count);
    for (int i = 0; i < count; ++i) {
      inputs.push_back(i % 2 == 0 ? even.c : odd.c);
      expected[i] = i % 2 == 0 ? 1 : 6;
      expected[count + i] = i % 2 == 0 ? 2 : 8;
    }
    ShapeOut shape;
    EXPECT_OK(qfuse_concat_output_shape, inputs.data(), inputs.size(), -1, &shape.c);
    EXPECT_EQ(shape.dims(), output.dims);
    EXPECT_OK(qfuse_concat, context, inputs.data(), inputs.size(), -1, output);
    EXPECT_EQ(output.values, expected);
  }
}

TEST(Elementwise, MultipliesLooksUpAndPoolsInCeilMode) {
  const OwnedContext context;
  const U8 image({1, 1, 3, 1}, {2, 8, 100});
  const U8 output({1, 1, 3, 1});
  EXPECT_OK(qfuse_multiply, context, image, I8({}, {3}), output);
  EXPECT_EQ(output.values, (Bytes{6, 24, 255}));
  U8 table({256});
  table.values[8] = 77;
  EXPECT_OK(qfuse_lookup, context, image, table, output);
  EXPECT_EQ(output.values, (Bytes{0, 77, 0}));
  auto options = sized<qfuse_pool_options>();
  options.window = options.strides = {1, 2};
  options.ceil_mode = 1;
  const U8 pooled({1, 1, 2, 1});
  EXPECT_OK(qfuse_max_pool, context, image, pooled, &options);
  EXPECT_EQ(pooled.values, (Bytes{8, 100}));
}

}  // namespace
}  // namespace qfuse::test
