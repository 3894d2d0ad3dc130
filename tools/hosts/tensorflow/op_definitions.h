#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace qfuse::tensorflow {

/// The names in one of TensorFlow's OpDefs, in order.
struct OpDefinition {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attributes;
};

using OpDefinitions = std::map<std::string, OpDefinition, std::less<>>;

/// Every op of the TensorFlow in this process, by name.
OpDefinitions read_op_definitions();

}  // namespace qfuse::tensorflow
