#include <cstdint>
#include <cstdio>

#include "qfuse/qfuse.h"

int main() {
  const qfuse::Context context({.threads = 4});

  // The weights are packed once. Bias and ReLU are fused into the product.
  const std::int8_t weights[] = {127, -128, 127, -128};
  const float bias[] = {0.5F, 1.0F};
  const qfuse::MatMul layer(
      context, qfuse::view(weights, {2, 2}, {.scale = 0.01F}),
      {.bias = qfuse::view(bias, {2}), .activation = qfuse::Activation::relu()});

  // 255 * 127 + 255 * 127 overflows 16 bits, and is still exact on every CPU.
  const std::uint8_t input[] = {255, 255};
  float output[2];
  layer.run(qfuse::view(input, {1, 2}, {.scale = 0.01F}), qfuse::view(output, {1, 2}));
  std::printf("%.3f %.3f\n", output[0], output[1]);  // 6.977 0.000
}
