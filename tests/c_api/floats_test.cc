// Each field of the options reaches its op, and a warm call allocates nothing.

#include <array>
#include <string>

#include "tests/c_api/fixtures.h"

namespace qfuse::test {
namespace {

using FloatValues = std::vector<float>;

class CFloats : public testing::Test {
 protected:
  static const qfuse_context_options* with_totals() {
    static auto options = sized<qfuse_context_options>();
    options.keep_totals = 1;
    return &options;
  }

  /// Makes the call twice, and expects it in the totals under `op`.
  template <typename Call>
  void run(const std::string& op, const Call& call) {
    qfuse_error error{};
    ASSERT_EQ(call(&error), QFUSE_OK) << error.message;
    const std::size_t before = allocations();
    EXPECT_EQ(call(&error), QFUSE_OK);
    EXPECT_EQ(allocations(), before) << op;
    std::string keys;
    const auto add_key = [](void* user, const qfuse_event_total* total) {
      *static_cast<std::string*>(user) += total->key;
    };
    EXPECT_OK(qfuse_context_totals, context, add_key, &keys);
    EXPECT_NE(keys.find(op + " N="), std::string::npos) << keys;
  }

  const OwnedContext context{with_totals()};
};

TEST_F(CFloats, QuantizingWeights) {
  const F32 weights({1, 3}, {-254, 50, 4});
  I8 codes({1, 3});
  float scale = 0;
  run("quantize_weights", [&](qfuse_error* error) {
    return qfuse_quantize_weights(context, weights, codes, &scale, 1, error);
  });
  EXPECT_EQ(codes.values, (std::vector<std::int8_t>{-127, 25, 2}));
  EXPECT_EQ(scale, 2);

  // Only the scale 2 with the zero point 3 fits these.
  const F32 steps({1, 4}, {-6, 24, 2, 4});
  U8 nibbles({1, 8}), point({1, 1});
  F32 scales({1, 1});
  const qfuse_weight_block_options options{sizeof(options), point, 16, 0};
  run("quantize_weight_blocks", [&](qfuse_error* error) {
    return qfuse_quantize_weight_blocks(context, steps, nibbles, scales, &options, error);
  });
  EXPECT_EQ(nibbles.values,
            (std::vector<std::uint8_t>{0xF0, 0x54, 0x33, 0x33, 0x33, 0x33, 0x33, 0x33}));
  EXPECT_EQ(point.values[0], 3);
  EXPECT_FLOAT_EQ(scales.values[0], 2);
}

TEST_F(CFloats, Norms) {
  const F32 input({1, 2}, {1, 2}), residual({1, 2}, {1, 3}), input_bias({2}, {0, 1});
  const F32 weight({2}, {4, 2}), bias({2}, {0.5F, 1});
  F32 sum({1, 2}), copy({1, 2});
  I8 bytes({1, 2});
  auto dynamic = sized<qfuse_dynamic_options>();
  dynamic.symmetric = 1;
  float scale = 0;
  const qfuse_norm_options options{sizeof(options), weight,  bias, residual,
                                   input_bias,      sum,     copy, &dynamic,
                                   &scale,          nullptr, 1,    &bytes.c.quantization};
  run("layer_norm",
      [&](auto* e) { return qfuse_layer_norm(context, input, bytes, 12, &options, e); });
  EXPECT_EQ(sum.values, (FloatValues{2, 6}));
  EXPECT_EQ(copy.values, (FloatValues{-1.5F, 2}));
  EXPECT_EQ(bytes.values, (std::vector<std::int8_t>{-95, 127}));
  EXPECT_EQ(bytes.c.quantization.scales, &scale);
  EXPECT_FLOAT_EQ(scale, 2.F / 127);
  run("rms_norm", [&](auto* e) { return qfuse_rms_norm(context, input, copy, 1.5F, nullptr, e); });
  EXPECT_EQ(copy.values, (FloatValues{0.5F, 1}));
}

TEST_F(CFloats, RotaryEmbedding) {
  const F32 input({1, 2, 1, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  const F32 cos({2, 2}, {1, 1, 0, 0}), sin({2, 2}, {0, 0, 1, 1});
  F32 output({1, 2, 1, 4});
  const std::array<std::int64_t, 2> positions{1, 0};
  const std::array<std::int64_t, 3> first_token_twice{8, 0, 4};
  const qfuse_rotary_options options{sizeof(options),          positions.data(), 2, 0,
                                     first_token_twice.data(), nullptr,          1, 0};
  run("rotary_embedding", [&](auto* e) {
    return qfuse_rotary_embedding(context, input, cos, sin, output, &options, e);
  });
  EXPECT_EQ(output.values, (FloatValues{-2, 1, -4, 3, 1, 2, 3, 4}));
}

TEST_F(CFloats, TheOtherOps) {
  const F32 input({1, 1, 2, 2}, {-4, -4, 0, 8}), bias({2}, {0, 2});
  F32 output({1, 1, 2, 2});
  const qfuse_activate_options leaky{sizeof(leaky), bias, input, {QFUSE_ACTIVATION_CLIP, -9, 9}, 1,
                                     0.5F,          0};
  run("activate", [&](auto* e) { return qfuse_activate(context, input, output, &leaky, e); });
  EXPECT_EQ(output.values, (FloatValues{8, 4, 0, 72}));
  run("softmax", [&](auto* e) { return qfuse_softmax(context, input, output, e); });
  EXPECT_EQ(output.values[1], 0.5F);
  run("cast", [&](auto* e) { return qfuse_cast(context, input, output, e); });
  EXPECT_EQ(output.values, input.values);
  const std::array<std::int32_t, 4> order{0, 1, 3, 2};
  run("transpose",
      [&](auto* e) { return qfuse_transpose(context, input, output, order.data(), e); });
  EXPECT_EQ(output.values, (FloatValues{-4, 0, -4, 8}));
  const qfuse_resize_options wider{
      sizeof(wider), QFUSE_INTERPOLATION_BILINEAR, QFUSE_COORDINATES_ASYMMETRIC, 0, 0, 4, 0};
  run("resize", [&](auto* e) { return qfuse_resize(context, input, output, &wider, e); });
  EXPECT_EQ(output.values, (FloatValues{-4, -4, -3, -1}));
}

}  // namespace
}  // namespace qfuse::test
