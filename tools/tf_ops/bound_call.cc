#include "tools/tf_ops/bound_call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "tools/tf_ops/refuse.h"

namespace qfuse::tf_ops {

BoundCall::BoundCall(const Context& context, const Attributes& attributes)
    : Call(context), attributes_(attributes) {
  constexpr std::size_t kMostInputs = 12;
  runs_.reserve(kMostInputs);
  tensors_.reserve(kMostInputs);
}

void BoundCall::bind(std::string_view name, ConstTensorView tensor) {
  if (runs_.empty() || runs_.back().name != name) runs_.push_back({name, tensors_.size(), 0});
  ++runs_.back().count;
  tensors_.push_back(std::move(tensor));
}

const ConstTensorView* BoundCall::find_input(std::string_view name) const {
  std::size_t item = 0;
  if (const std::size_t colon = name.find(':'); colon != std::string_view::npos) {
    std::from_chars(name.data() + colon + 1, name.data() + name.size(), item);
    name = name.substr(0, colon);
  }
  const auto run = std::ranges::find(runs_, name, &Run::name);
  return run != runs_.end() && item < run->count ? &tensors_[run->first + item] : nullptr;
}

bool BoundCall::has_input(std::string_view name) const { return find_input(name) != nullptr; }

ConstTensorView BoundCall::input(std::string_view name, std::string_view /*type_attribute*/) {
  const ConstTensorView* tensor = find_input(name);
  if (tensor == nullptr) refuse(name, "is missing");
  return *tensor;
}

ConstTensorView BoundCall::int32_input(std::string_view name) {
  ConstTensorView tensor = input(name);
  if (tensor.type != DataType::kInt32)
    refuse(name, "is {}, expected int32", to_string(tensor.type));
  return tensor;
}

template <typename T>
const T* BoundCall::find_attribute(std::string_view name, bool required) const {
  const auto found = std::ranges::find(attributes_, name, &Attributes::value_type::first);
  if (found != attributes_.end()) return &std::get<T>(found->second);
  if (required) refuse(name, "is missing, and has no default");
  return nullptr;
}

template <typename T>
T BoundCall::attribute(std::string_view name, std::optional<T> fallback) const {
  const T* value = find_attribute<T>(name, !fallback);
  return value != nullptr ? *value : std::move(fallback).value_or(T{});
}

std::int64_t BoundCall::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  return attribute(name, fallback);
}

std::vector<std::int64_t> BoundCall::integers(std::string_view name,
                                              std::optional<std::vector<std::int64_t>> fallback) {
  return attribute(name, std::move(fallback));
}

float BoundCall::real(std::string_view name, std::optional<float> fallback) {
  return attribute(name, fallback);
}

bool BoundCall::flag(std::string_view name) { return attribute<bool>(name, false); }

DataType BoundCall::output_type(std::string_view name, std::string_view /*output*/,
                                std::optional<DataType> fallback) {
  return attribute(name, fallback);
}

std::optional<std::size_t> BoundCall::index_among(std::string_view name,
                                                  std::initializer_list<std::string_view> names,
                                                  bool required) {
  const auto* text = find_attribute<std::string>(name, required);
  if (text == nullptr) return std::nullopt;
  const auto* chosen = std::ranges::find(names, *text);
  if (chosen == names.end()) {
    refuse(name, "is \"{}\", expected {}", *text,
           fmt::format("{}", fmt::join(names.begin(), names.end(), " or ")));
  }
  return chosen - names.begin();
}

}  // namespace qfuse::tf_ops
