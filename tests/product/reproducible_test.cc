// With `reproducible`, outputs have the same bits on every kernel, thread count and instruction
// set. The hashes are pinned, so that runs on different CPUs are held to each other too.

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "qfuse/tf.h"
#include "tests/product/tester.h"
#include "tests/support/hash.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;

struct Pinned {
  Case layer;
  std::uint64_t hash;
};

// Outputs in float32 show a difference in any bit.
std::vector<Pinned> pinned_products() {
  constexpr Form kMatMul = Form::kMatMul;
  // clang-format off
  return {
      {{.form = kMatMul, .input = {33, 200}, .weights = {200, 70}, .output_type = kFloat32, .activation = Activation::gelu()}, 0x896f642f78149a3d},
      {{.form = kMatMul, .input = {17, 3000}, .weights = {3000, 20}, .input_type = kInt8, .output_type = kFloat32, .bias = kInt32, .symmetric = true}, 0xe58280918a16f935},
      {{.form = Form::kOneCallMatMul, .input = {2, 20, 64}, .weights = {2, 64, 24}, .output_type = kFloat32, .weight_type = kUInt8}, 0xbf0bfdf1f6ed7325},
      {{.input = {1, 20, 20, 16}, .weights = {3, 3, 16, 48}, .residual = kInt8, .activation = Activation::relu6(), .seven_bit_weights = true, .padding = Padding::same()}, 0x609ab64b38e07f25},
      {{.input = {1, 12, 12, 8}, .weights = {3, 3, 4, 10}, .output_type = kInt8, .residual = kFloat32, .per_channel_output = true, .groups = 2}, 0xb8ea236d5717a745},
      {{.input = {1, 14, 14, 40}, .weights = {3, 3, 1, 40}, .output_type = kFloat32, .activation = Activation::hard_swish(), .padding = Padding::same(), .groups = 40}, 0xb7154ecf5d8d08a5},
  };
  // clang-format on
}

std::uint64_t hash_of(const Tester& tester, const Context& context) {
  Hash hash;
  EXPECT_TRUE(tester.check([&](const TensorView& output, const RunOptions& options) {
    tester.run(context, output, options);
    GuardedTensor copy(output.type, {});
    copy.view = output;
    hash.add(copy);
  }));
  return hash.state;
}

void expect_hash(const Tester& tester, const Context& context, std::uint64_t pinned) {
  const std::uint64_t hash = hash_of(tester, context);
  EXPECT_EQ(hash, pinned) << std::hex << "0x" << hash << " on "
                          << context.cache_entries().at(0).implementation;
}

TEST(Reproducible, ProductsOnEveryKernelAndThreadCount) {
  for (const auto& [layer, hash] : pinned_products()) {
    const Tester tester(layer, 1, Seeding::kFixed);
    for (const Context& context :
         contexts_on_1_2_and_5_threads({.route = Route::kOneDnn, .reproducible = true})) {
      expect_hash(tester, context, hash);
    }
    for (const std::string_view kernel : kernels()) {
      const Context context({.threads = 2, .reproducible = true, .kernel = std::string(kernel)});
      const std::string refusal = tester.check(context).message();
      if (refusal.find("kernel is") == std::string::npos) expect_hash(tester, context, hash);
    }
  }
}

TEST(Reproducible, ProductsOnEveryInstructionSet) {
  for (const Pinned& pinned : pinned_products()) {
    const Tester tester(pinned.layer, 1, Seeding::kFixed);
    for_each_highway_target([&] {
      expect_hash(tester, Context({.route = Route::kHighway, .reproducible = true}), pinned.hash);
    });
  }
}

std::uint64_t hash_of_other_ops(const Context& context) {
  Random random(1, Seeding::kFixed);
  const Shape shape{1, 9, 9, 37};
  const auto tensor = [&](DataType type, const Shape& of_shape, float scale, int zero_point) {
    GuardedTensor made(type, of_shape);
    type == kFloat32 ? made.fill(random, -3, 3) : made.fill(random);
    made.view.quantization = {scale, zero_point};
    return made;
  };
  const GuardedTensor reals = tensor(kFloat32, shape, 1, 0);
  const GuardedTensor bytes = tensor(kUInt8, shape, 0.023F, 101);
  const GuardedTensor signed_bytes = tensor(kInt8, shape, 0.017F, -3);
  const GuardedTensor sums = tensor(kInt32, shape, 1.3e-9F, 0);
  Hash hash;
  const auto into = [&](DataType type, const Shape& of_shape,
                        const std::function<void(const TensorView&)>& op) {
    const GuardedTensor output = tensor(type, of_shape, 0.023F, 101);
    op(output.view);
    hash.add(output);
  };
  const PoolOptions pool{.window = {3, 3}};
  // clang-format off
  into(kUInt8, shape, [&](auto& out) { quantize(context, reals.view, out); });
  into(kInt8, shape, [&](auto& out) { hash.add(quantize_dynamic(context, reals.view, out).scale); });
  into(kFloat32, shape, [&](auto& out) { dequantize(context, bytes.view, out); });
  into(kFloat32, shape, [&](auto& out) { dequantize(context, sums.view, out); });
  into(kUInt8, shape, [&](auto& out) { requantize(context, signed_bytes.view, out); });
  into(kUInt8, shape, [&](auto& out) { requantize(context, sums.view, out); });
  into(kUInt8, shape, [&](auto& out) { relu_x(context, bytes.view, out, 1.7F); });
  into(kInt32, shape, [&](auto& out) { clip(context, sums.view, out, {.min = -16'777'217, .max = 1 << 30}); });
  into(kUInt8, shape, [&](auto& out) { add(context, bytes.view, signed_bytes.view, out); });
  into(kUInt8, {2, 9, 9, 37}, [&](auto& out) { concat(context, std::array<ConstTensorView, 2>{reals.view, signed_bytes.view}, 0, out); });
  into(kUInt8, {1, 7, 7, 37}, [&](auto& out) { max_pool(context, bytes.view, out, pool); });
  into(kUInt8, {1, 7, 7, 37}, [&](auto& out) { average_pool(context, bytes.view, out, pool); });
  into(kUInt8, {1, 37}, [&](auto& out) { global_average_pool(context, signed_bytes.view, out); });
  into(kFloat32, shape, [&](auto& out) { tf::dequantize(context, bytes.view, -1.3F, 2.9F, {}, out); });
  into(kUInt8, shape, [&](auto& out) { tf::quantize_v2(context, reals.view, -1.3F, 2.9F, {}, {.output = out}); });
  // clang-format on
  hash.add(value_range(context, sums.view).max);
  return hash.state;
}

TEST(Reproducible, OpsWithoutWeights) {
  for_each_highway_target([] {
    for (const Route route : {Route::kOneDnn, Route::kHighway}) {
      const std::uint64_t hash = hash_of_other_ops(Context({.route = route, .reproducible = true}));
      EXPECT_EQ(hash, 0xcbe2a94618cd318dU) << std::hex << "0x" << hash;
    }
  });
}

TEST(Reproducible, RandomProductsOnBothRoutes) {
  const Context ours({.threads = 1, .route = Route::kHighway, .reproducible = true});
  const Context onednn({.threads = 2, .route = Route::kOneDnn, .reproducible = true});
  for (const auto generate : {random_convolution, random_depthwise, random_matmul}) {
    for_random_cases(generate, 60, [&](const Tester& tester) {
      expect_hash(tester, onednn, hash_of(tester, ours));
    });
  }
}

TEST(Reproducible, RulesOutSaturation) {
  EXPECT_TRUE(refused("reproducible", "allow_saturation",
                      [] { Context({.allow_saturation = true, .reproducible = true}); }));
}

}  // namespace
}  // namespace qfuse::test
