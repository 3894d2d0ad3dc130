#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "qfuse/context.h"

namespace qfuse::bench {

/// One op on a square image. A matmul has `size` rows.
struct NetworkLayer {
  enum class Kind : std::uint8_t { kConvolution, kDepthwise, kMatMul, kMaxPool, kGlobalPool };

  [[nodiscard]] std::int64_t output_size() const {
    return kind == Kind::kGlobalPool ? 1 : size / stride;
  }
  [[nodiscard]] double multiply_adds() const;

  Kind kind;
  std::int64_t size;
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  bool has_residual = false;
};

struct Network {
  std::string name;
  std::vector<NetworkLayer> layers;
};

std::vector<Network> networks();

/// A function for each layer, with seeded weights. Each reads what the one before has written.
std::vector<std::function<void()>> make_steps(const Context& context, const Network& network);

}  // namespace qfuse::bench
