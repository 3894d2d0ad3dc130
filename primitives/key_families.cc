#include "primitives/key_families.h"

#include <array>

namespace qfuse::detail {

std::span<const KeyFamily> key_families() {
  static constexpr std::array<KeyFamily, 3> kFamilies{
      {{"convolution", warm_product}, {"matmul", warm_product}, {"pool", warm_pool}}};
  return kFamilies;
}

}  // namespace qfuse::detail
