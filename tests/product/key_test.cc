// What tools can learn from a key.

#include "qfuse/key.h"

#include <gtest/gtest.h>

#include <string>

#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

TEST(Key, LosesTheWordsOfLaterParts) {
  const std::string key =
      "matmul M=3 K=64 N=48 src=uint8 dst=float32 later=word pairs=safe route=auto threads=1";
  EXPECT_EQ(key_up_to(key, KeyPart::kContext), key);
  EXPECT_EQ(key_up_to(key, KeyPart::kCall),
            "matmul M=3 K=64 N=48 src=uint8 dst=float32 later=word pairs=safe");
  EXPECT_EQ(key_up_to(key, KeyPart::kLayer),
            "matmul K=64 N=48 src=uint8 dst=float32 later=word pairs=safe");
  EXPECT_EQ(key_up_to(key, KeyPart::kWeights), "matmul K=64 N=48 later=word pairs=safe");
  // A convolution's N is its batch.
  EXPECT_EQ(key_up_to("convolution N=2 H=5 W=5 C=8 OC=8", KeyPart::kLayer), "convolution C=8 OC=8");
}

TEST(Key, TellsTheCallThatMadeIt) {
  const Tester tester({.input = {2, 9, 11, 6},
                       .weights = {3, 2, 3, 10},
                       .input_type = DataType::kInt8,
                       .residual = DataType::kUInt8,
                       .activation = Activation::relu(),
                       .strides = {2, 1},
                       .groups = 2},
                      0);
  const Context context({.threads = 2, .route = Route::kHighway});
  ASSERT_TRUE(tester.check(context));
  const std::optional<ProductCall> call = call_of_key(context.cache_entries().at(0).key);
  if (!call) FAIL() << context.cache_entries().at(0).key;
  EXPECT_EQ(call->kind, ProductCall::Kind::kConvolution);
  EXPECT_EQ(call->input.shape, tester.spec.input);
  EXPECT_EQ(call->input.type, DataType::kInt8);
  EXPECT_EQ(call->weights, tester.spec.weights);
  EXPECT_EQ(call->output.shape, (Shape{2, 4, 10, 10}));
  EXPECT_TRUE(call->plan.residual.has_value());
  EXPECT_EQ(call->convolution.activation, Activation::relu());
  EXPECT_EQ(call->convolution.groups, 2);
  EXPECT_EQ(call->threads, 2);
}

TEST(Key, TellsNoCallIfNoneCouldHaveMadeIt) {
  const std::string rest = " src=uint8 dst=float32 route=auto threads=1";
  EXPECT_TRUE(call_of_key("matmul M=3 K=64 N=48" + rest));
  for (const char* start : {"matmul M=3 K=0 N=48", "matmul M=x K=64 N=48", "matmul M=3 N=48",
                            "matmul M=3 K=64 N=48 later=word", "max_pool M=3 K=64 N=48"}) {
    EXPECT_FALSE(call_of_key(start + rest)) << start;
  }
}

}  // namespace
}  // namespace qfuse::test
