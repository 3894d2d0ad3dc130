#include "tools/hosts/onnxruntime/units/roles.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace qfuse::ort {

void drop_stray_units(Claims& claims, Choice& choice) {
  std::vector<Unit>& units = choice.units;
  const auto drop = [&](Unit& unit, const char* reason) {
    for (const std::size_t position : unit.nodes) {
      claims.is_taken[position] = false;
      choice.reasons[position] = reason;
    }
    unit = {};
  };

  // Last first, so that a chain of links goes as a whole.
  std::ranges::sort(units, {}, [](const Unit& unit) { return unit.nodes.back(); });
  std::vector<std::vector<std::size_t>> users(claims.graph.value_count());
  std::vector<bool> is_written(users.size());
  for (std::size_t index = units.size(); index-- > 0;) {
    Unit& unit = units[index];
    if (unit.role == Unit::Role::kLink && users[unit.writes[0]].empty())
      drop(unit, "it leads to no node of qfuse's, and ONNX Runtime does it as fast");
    for (const ValueId value : unit.reads) users[value].push_back(index);
    for (const ValueId value : unit.writes) {
      users[value].push_back(index);
      is_written[value] = true;
    }
  }

  std::vector<bool> is_joined(units.size());
  std::vector<std::size_t> unvisited;
  const auto join = [&](std::size_t index) {
    if (!is_joined[index]) unvisited.push_back(index);
    is_joined[index] = true;
  };
  for (std::size_t index = 0; index < units.size(); ++index) {
    if (units[index].role == Unit::Role::kIndependent) join(index);
  }
  while (!unvisited.empty()) {
    const Unit& unit = units[unvisited.back()];
    unvisited.pop_back();
    for (const std::vector<ValueId>* values : {&unit.reads, &unit.writes}) {
      for (const ValueId value : *values) {
        if (is_written[value]) std::ranges::for_each(std::exchange(users[value], {}), join);
      }
    }
  }
  for (std::size_t index = 0; index < units.size(); ++index) {
    if (!is_joined[index]) drop(units[index], "it joins no quantized node that qfuse runs");
  }
  std::erase_if(units, [](const Unit& unit) { return unit.nodes.empty(); });
}

}  // namespace qfuse::ort
