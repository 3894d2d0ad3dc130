#include "tools/hosts/tensorflow/general/general.h"

#include <algorithm>
#include <array>
#include <cfenv>

#include "tools/hosts/tensorflow/general/ops.h"

namespace qfuse::tensorflow::general {
namespace {

struct Family {
  std::string_view part_of_name;
  void (*run)(OpName op, Call& call);
};

// The first that matches is taken.
constexpr auto kFamilies = std::to_array<Family>({
    {"Conv2D", convolution},
    {"MatMul", matmul},
    {"Pool", pool},
    {"ReluX", nullptr},
    {"Relu", relu},
    {"Concat", concat},
    {"ClipByValue", uniform_clip},
    {"UniformQuantize", uniform_quantize},
    {"UniformDequantize", uniform_dequantize},
    {"UniformRequantize", uniform_requantize},
    {"RequantizationRangePerChannel", requantization_range_per_channel},
    {"RequantizationRange", requantization_range},
    {"RequantizePerChannel", requantize_per_channel},
    {"Requantize", requantize},
    {"QuantizeV2", quantize},
    {"Dequantize", dequantize},
});

auto function_of(OpName op) {
  const auto* family = std::ranges::find_if(
      kFamilies, [&](const Family& each) { return op.has(each.part_of_name); });
  return family != kFamilies.end() ? family->run : nullptr;
}

/// TensorFlow's threads flush subnormal numbers to 0, which the library never does.
class DefaultFloats {
 public:
  DefaultFloats() {
    std::fegetenv(&hosts_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloats(const DefaultFloats&) = delete;
  DefaultFloats& operator=(const DefaultFloats&) = delete;
  ~DefaultFloats() { std::fesetenv(&hosts_); }

 private:
  std::fenv_t hosts_{};
};

}  // namespace

void run(std::string_view op, Call& call) {
  const DefaultFloats floats;
  function_of({op})({op}, call);
}

bool has(std::string_view op) { return function_of({op}) != nullptr; }

}  // namespace qfuse::tensorflow::general
