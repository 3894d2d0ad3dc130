#pragma once

#include <functional>
#include <string>

#include "qfuse/context.h"

namespace qfuse::demo {

/// One op of the pipeline.
struct Stage {
  std::string op;
  std::string shape;
  std::function<void()> run;
  /// The largest difference between what `run` wrote and a plain loop in double precision.
  std::function<double()> error;
  const char* unit;
  double tolerance;
};

/// Hands `visit` the stages of a MobileNetV2 layer in turn. It must run each at least once, since
/// each reads what the one before it wrote.
void for_each_stage(const Context& context, const std::function<void(const Stage&)>& visit);

}  // namespace qfuse::demo
