#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qfuse/c_api.h"

namespace qfuse::test {

/// Hands a call its arguments, and spoils them in one way: the way numbered `chosen`, counting all
/// ways of all arguments. A sweep raises that number until no argument is blamed.
class Spoiler {
 public:
  /// How much of a tensor the function reads.
  enum class Reads : std::uint8_t { kShape, kSpec, kAll };

  explicit Spoiler(int chosen) : chosen_(chosen) {}

  template <typename T>
  T* pointer(const char* name, T* good) {
    if (spoil(name, "null")) return nullptr;
    return optional(name, good);
  }

  template <typename T>
  T* optional(const char* name, T* good) {
    if (!spoil(name, "misaligned")) return good;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(good) + 1);
  }

  /// An integer or an enumeration that may be neither negative nor huge.
  template <typename T>
  T number(const char* name, T good) {
    if (spoil(name, "negative")) return static_cast<T>(-7);
    if (spoil(name, "huge")) return std::numeric_limits<T>::max();
    return good;
  }

  /// A struct that the function reads or fills. With `required`, it may not be null either.
  template <typename Struct>
  Struct* sized(const char* name, Struct good, bool required = false) {
    good.struct_size = sizeof(Struct);
    if (spoil(name, "of size 0")) good.struct_size = 0;
    if (spoil(name, "of an odd size")) good.struct_size -= 1;
    if (spoil(name, "of a huge size")) good.struct_size = std::size_t{1} << 40;
    return required ? pointer(name, keep(good)) : optional(name, keep(good));
  }

  template <typename Struct>
  Struct* options(const char* name, Struct good, bool required = false) {
    if constexpr (requires { good.reserved; }) {
      if (spoil(name, "with its reserved field set")) good.reserved = 1;
    }
    return sized(name, good, required);
  }

  qfuse_tensor contents(const char* name, qfuse_tensor tensor, Reads reads = Reads::kAll) {
    std::vector<std::int64_t>& dims = *keep(std::vector(tensor.dims, tensor.dims + tensor.rank));
    tensor.dims = dims.data();
    if (spoil(name, "of negative rank")) tensor.rank = -1;
    if (spoil(name, "of huge rank")) tensor.rank = std::numeric_limits<std::int32_t>::max();
    if (!dims.empty()) {
      tensor.dims = pointer(name, tensor.dims);
      dims[0] = number(name, dims[0]);
    }
    if (reads == Reads::kShape) return tensor;
    tensor.type = number(name, tensor.type);
    if (spoil(name, "of no type")) tensor.type = 0;
    tensor.row_stride = number(name, tensor.row_stride);
    if (reads == Reads::kSpec) return tensor;
    if (spoil(name, "with null data")) tensor.data = nullptr;
    if (tensor.type >= QFUSE_INT32) tensor.data = optional(name, tensor.data);
    return tensor;
  }

  const qfuse_tensor* tensor(const char* name, const qfuse_tensor* good,
                             Reads reads = Reads::kAll) {
    return pointer(name, keep(contents(name, *good, reads)));
  }
  const qfuse_tensor* shape_of(const char* name, const qfuse_tensor* good) {
    return tensor(name, good, Reads::kShape);
  }
  const qfuse_tensor* spec_of(const char* name, const qfuse_tensor* good) {
    return tensor(name, good, Reads::kSpec);
  }

  /// A tensor whose quantization the function uses.
  const qfuse_tensor* quantized(const char* name, const qfuse_tensor* good) {
    qfuse_tensor* tensor = keep(contents(name, *good));
    qfuse_quantization& quantization = tensor->quantization;
    if (spoil(name, "with a NaN scale"))
      quantization.scale = std::numeric_limits<float>::quiet_NaN();
    if (spoil(name, "with a huge zero point")) quantization.zero_point = 1 << 20;
    if (spoil(name, "with null scales")) quantization.scale_count = good->dims[good->rank - 1];
    if (spoil(name, "with a huge count of zero points")) {
      quantization.zero_points = keep(0);
      quantization.zero_point_count = std::numeric_limits<std::size_t>::max();
    }
    return pointer(name, tensor);
  }

  qfuse_shape* shape() {
    qfuse_shape room{pointer("shape", keep(std::vector<std::int64_t>(8))->data()), 8, 0};
    if (spoil("shape", "too small")) room.capacity = 1;
    if (spoil("shape", "of negative capacity")) room.capacity = -1;
    return pointer("shape", keep(room));
  }

  /// Whether this is the chosen way, which spoils the argument `name`.
  bool spoil(const char* name, const char* way) {
    if (next_++ != chosen_) return false;
    blamed = name;
    how = way;
    return true;
  }

  /// A copy that lives as long as this does.
  template <typename T>
  T* keep(T value) {
    return static_cast<T*>(kept_.emplace_back(std::make_shared<T>(std::move(value))).get());
  }

  /// Empty while nothing is spoiled.
  std::string blamed;
  std::string how;

 private:
  int chosen_;
  int next_ = 0;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace qfuse::test
