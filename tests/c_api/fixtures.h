#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "qfuse/c_api.h"
#include "tests/support/random.h"

/// Calls a C function with `error` as its last argument, and fails the test with the message.
#define EXPECT_OK(function, ...)                                             \
  do {                                                                       \
    qfuse_error failure{};                                                   \
    EXPECT_EQ(function(__VA_ARGS__, &failure), QFUSE_OK) << failure.message; \
  } while (false)

namespace qfuse::test {

using Bytes = std::vector<std::uint8_t>;
using Ints = std::vector<std::int32_t>;
using Reals = std::vector<float>;

/// A zeroed struct that knows its size.
template <typename Struct>
Struct sized() {
  Struct result{};
  result.struct_size = sizeof(Struct);
  return result;
}

/// Owns a C handle. `&owner.handle` receives it.
template <typename Handle, void (*kDestroy)(Handle*)>
struct Owner {
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() { reset(); }

  void reset() { kDestroy(std::exchange(handle, nullptr)); }
  operator Handle*() const { return handle; }

  Handle* handle = nullptr;
};

using OwnedPlan = Owner<qfuse_plan, qfuse_plan_destroy>;
using OwnedConvolution = Owner<qfuse_convolution, qfuse_convolution_destroy>;
using OwnedMatMul = Owner<qfuse_matmul, qfuse_matmul_destroy>;
using OwnedTfDepthwise = Owner<qfuse_tf_depthwise, qfuse_tf_depthwise_destroy>;
using OwnedTfMatMul = Owner<qfuse_tf_matmul, qfuse_tf_matmul_destroy>;

struct OwnedContext : Owner<qfuse_context, qfuse_context_destroy> {
  explicit OwnedContext(const qfuse_context_options* options = nullptr) {
    EXPECT_OK(qfuse_context_create, options, &handle);
  }
  [[nodiscard]] qfuse_cache_stats stats() const {
    auto result = sized<qfuse_cache_stats>();
    EXPECT_OK(qfuse_context_cache_stats, handle, &result);
    return result;
  }
};

using Dims = std::vector<std::int64_t>;

/// A C tensor with its storage.
template <typename T>
struct Tensor {
  explicit Tensor(Dims shape, std::vector<T> given = {}, float scale = 1, int zero_point = 0)
      : dims(std::move(shape)), values(std::move(given)) {
    std::int64_t count = 1;
    for (const std::int64_t dim : dims) count *= dim;
    values.resize(count);
    c.data = values.data();
    c.type = std::is_same_v<T, std::uint8_t>  ? QFUSE_UINT8
             : std::is_same_v<T, std::int8_t> ? QFUSE_INT8
             : std::is_same_v<T, float>       ? QFUSE_FLOAT32
                                              : QFUSE_INT32;
    c.rank = static_cast<std::int32_t>(dims.size());
    c.dims = dims.data();
    c.quantization.scale = scale;
    c.quantization.zero_point = zero_point;
  }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;

  void fill(Random& random, int low, int high) {
    for (T& value : values) value = static_cast<T>(random.integer(low, high));
  }
  operator const qfuse_tensor*() const { return &c; }

  Dims dims;
  std::vector<T> values;
  qfuse_tensor c{};
};

using U8 = Tensor<std::uint8_t>;
using I8 = Tensor<std::int8_t>;
using I32 = Tensor<std::int32_t>;
using F32 = Tensor<float>;

/// Room for a shape.
struct ShapeOut {
  [[nodiscard]] Dims dims() const { return {room.begin(), room.begin() + c.rank}; }

  Dims room = Dims(8);
  qfuse_shape c{room.data(), 8, 0};
};

/// How often this thread has called operator new.
std::size_t allocations();

/// Makes this thread's operator new throw after `successes` more calls, until it is destroyed.
class FailingAllocations {
 public:
  explicit FailingAllocations(std::size_t successes);
  ~FailingAllocations();
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
};

}  // namespace qfuse::test
