#pragma once

#include <string_view>

#include "tools/hosts/tensorflow/general/numbers.h"

// The formulas are those of docs/reference/tensorflow.md.

namespace qfuse::tensorflow::general {

struct OpName {
  [[nodiscard]] bool has(std::string_view part) const {
    return text.find(part) != std::string_view::npos;
  }

  std::string_view text;
};

void convolution(OpName op, Call& call);
void matmul(OpName op, Call& call);
void pool(OpName op, Call& call);
void relu(OpName op, Call& call);
void concat(OpName op, Call& call);
void quantize(OpName op, Call& call);
void dequantize(OpName op, Call& call);
void requantization_range(OpName op, Call& call);
void requantization_range_per_channel(OpName op, Call& call);
void requantize(OpName op, Call& call);
void requantize_per_channel(OpName op, Call& call);
void uniform_clip(OpName op, Call& call);
void uniform_quantize(OpName op, Call& call);
void uniform_dequantize(OpName op, Call& call);
void uniform_requantize(OpName op, Call& call);

}  // namespace qfuse::tensorflow::general
