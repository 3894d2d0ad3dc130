#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "tools/hosts/onnxruntime/graph/graph.h"

namespace qfuse::ort {

/// ONNX has an image's channels on axis 1, and qfuse has them last.
enum class Layout : std::uint8_t { kOnnx, kChannelsLast };

class Frame;

/// A few nodes of the graph that run as one step, most often as one call of qfuse.
struct Unit {
  /// A copy of an initializer, since ONNX Runtime drops its own.
  struct KeptConstant {
    ValueId value;
    DataType type;
    Shape shape;
    std::shared_ptr<const std::vector<std::byte>> bytes;
  };

  /// What makes it worth taking from ONNX Runtime.
  enum class Role : std::uint8_t {
    kIndependent,  ///< Its own work.
    kNeighbour,    ///< It is connected to an independent unit, directly or through others.
    kLink,         ///< The same, and another unit reads what it writes.
  };

  Role role = Role::kIndependent;
  /// That of the node which does the most work, for traces.
  std::string name;
  /// Positions in the graph, in order. The unit runs in the place of the last.
  std::vector<std::size_t> nodes;
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  std::vector<KeptConstant> constants;
  /// Whether what it writes should stay within one fused node.
  bool ties_readers = false;
  /// Its multiply-adds, for a likely shape.
  double products = 0;
  /// Concurrent runs of the session call it at once.
  std::function<void(Frame&)> run;
};

/// What attention counts as, whose work depends on a run's lengths.
inline constexpr double kProductsOfShortAttention = 0x1p22;

inline double products_of(const std::vector<Unit>& units) {
  return std::accumulate(units.begin(), units.end(), 0.,
                         [](double sum, const Unit& unit) { return sum + unit.products; });
}

}  // namespace qfuse::ort
