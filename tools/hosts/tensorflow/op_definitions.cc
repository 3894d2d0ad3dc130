#include "tools/hosts/tensorflow/op_definitions.h"

#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "tools/hosts/tensorflow/c_api.h"

// The C API gives the list only as a serialized protocol buffer. TensorFlow's own protobuf library
// has no stable interface, and a second one must not be loaded beside it.

namespace qfuse::tensorflow {
namespace {

std::string_view take(std::string_view& message, std::uint64_t bytes) {
  if (bytes > message.size()) throw std::runtime_error("TensorFlow's list of ops is cut short");
  const std::string_view taken = message.substr(0, bytes);
  message.remove_prefix(bytes);
  return taken;
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take(message, 1)[0]);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

/// The strings or messages that a message has under one field number.
std::vector<std::string_view> field(std::string_view message, std::uint64_t number) {
  enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2 };
  std::vector<std::string_view> values;
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    if (tag % 8 == kVarint) {
      take_varint(message);
    } else if (tag % 8 == kBytes) {
      const std::string_view value = take(message, take_varint(message));
      if (tag / 8 == number) values.push_back(value);
    } else {
      take(message, tag % 8 == kFixed64 ? 8 : 4);
    }
  }
  return values;
}

/// An op, an argument and an attribute all have their name in field 1.
std::string name_of(std::string_view message) { return std::string(field(message, 1).at(0)); }

std::vector<std::string> names_in(std::string_view op, std::uint64_t number) {
  std::vector<std::string> names;
  for (const std::string_view item : field(op, number)) names.push_back(name_of(item));
  return names;
}

}  // namespace

OpDefinitions read_op_definitions() {
  const Owned<Buffer> list(api().all_ops());
  OpDefinitions definitions;
  for (const std::string_view op : field({list->data, list->size}, 1)) {
    definitions[name_of(op)] = {
        .inputs = names_in(op, 2), .outputs = names_in(op, 3), .attributes = names_in(op, 4)};
  }
  return definitions;
}

}  // namespace qfuse::tensorflow
