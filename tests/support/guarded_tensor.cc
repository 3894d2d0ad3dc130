#include "tests/support/guarded_tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

namespace qfuse::test {
namespace {

template <typename Visit>
auto with_elements(const TensorView& view, const Visit& visit) {
  switch (view.type) {
    case DataType::kUInt8:
      return visit(static_cast<std::uint8_t*>(view.data));
    case DataType::kInt8:
      return visit(static_cast<std::int8_t*>(view.data));
    case DataType::kInt32:
      return visit(static_cast<std::int32_t*>(view.data));
    default:
      return visit(static_cast<float*>(view.data));
  }
}

/// A binary format with so many bits of fraction, and this largest exponent.
struct RealFormat {
  explicit RealFormat(DataType type)
      : fraction(type == DataType::kFloat32   ? 23
                 : type == DataType::kFloat16 ? 10
                                              : 7),
        bias(type == DataType::kFloat16 ? 15 : 127) {}

  [[nodiscard]] int exponent_of(double value) const {
    return std::max(std::ilogb(value), 1 - bias);
  }

  [[nodiscard]] double decode(int bits) const {
    const int exponent = (bits & 0x7FFF) >> fraction;
    const int low = bits & ((1 << fraction) - 1);
    double size = std::ldexp(exponent == 0 ? low : low + (1 << fraction),
                             std::max(exponent, 1) - bias - fraction);
    if (exponent == 2 * bias + 1) size = low == 0 ? HUGE_VAL : std::nan("");
    return bits >= 0x8000 ? -size : size;
  }

  /// For a value that the format has.
  [[nodiscard]] std::uint16_t encode(double value) const {
    int bits = ((2 * bias + 1) << fraction) + (std::isnan(value) ? 1 : 0);
    if (std::isfinite(value)) {
      const int exponent = exponent_of(value);
      bits = ((exponent + bias - 1) << fraction) +
             static_cast<int>(std::ldexp(std::abs(value), fraction - exponent));
    }
    return static_cast<std::uint16_t>(bits + (std::signbit(value) ? 0x8000 : 0));
  }

  int fraction;
  int bias;
};

bool all_fill(const void* data, std::size_t begin, std::size_t end) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  return std::all_of(bytes + begin, bytes + end,
                     [](unsigned char byte) { return byte == GuardedTensor::kFill; });
}

}  // namespace

double nearest(DataType type, double value) {
  if (!std::isfinite(value)) return value;
  const RealFormat format(type);
  const int last_place = format.exponent_of(value) - format.fraction;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::ilogb(rounded) > format.bias ? value * HUGE_VAL : rounded;
}

GuardedTensor::GuardedTensor(DataType type, const Shape& shape, std::int64_t row_stride, Edge edge)
    : view{.type = type, .shape = shape, .row_stride = row_stride},
      bytes_(size() == 0 ? 0 : (offset(size() - 1) + 1) * size_of(type)) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t inner = (bytes_ + page - 1) / page * page;
  const std::size_t total = inner + 2 * page;
  void* mapping = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(mapping, [total](void* memory) { munmap(memory, total); });
  char* first = static_cast<char*>(mapping) + page;
  // QEMU refuses to protect an empty range.
  if (inner > 0 && mprotect(first, inner, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  view.data = edge == Edge::kStart ? first : first + inner - bytes_;
  std::memset(view.data, kFill, bytes_);
}

std::int64_t GuardedTensor::offset(std::int64_t index) const {
  if (view.row_stride == 0) return index;
  const std::int64_t row = view.shape[view.shape.rank() - 1];
  return index / row * view.row_stride + index % row;
}

double GuardedTensor::at(std::int64_t index) const {
  if (size_of(view.type) == 2)
    return RealFormat(view.type).decode(static_cast<std::uint16_t*>(view.data)[offset(index)]);
  return with_elements(view, [&](auto* data) { return static_cast<double>(data[offset(index)]); });
}

void GuardedTensor::set(std::int64_t index, double value) const {
  if (size_of(view.type) == 2) {
    static_cast<std::uint16_t*>(view.data)[offset(index)] =
        RealFormat(view.type).encode(nearest(view.type, value));
    return;
  }
  with_elements(view, [&]<typename T>(T* data) { data[offset(index)] = static_cast<T>(value); });
}

void GuardedTensor::fill(Random& random, double low, double high) const {
  const std::int64_t count = size();
  for (std::int64_t i = 0; i < count; ++i) {
    if (random.one_in(8)) {
      set(i, random.one_in(2) ? low : high);
    } else if (is_float(view.type)) {
      set(i, random.real(low, high));
    } else {
      set(i, static_cast<double>(
                 random.integer(static_cast<std::int64_t>(low), static_cast<std::int64_t>(high))));
    }
  }
}

void GuardedTensor::fill(Random& random) const {
  with_elements(view, [&]<typename T>(T* /*data*/) {
    fill(random, std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max());
  });
}

bool GuardedTensor::untouched() const { return all_fill(view.data, 0, bytes_); }

bool GuardedTensor::gaps_untouched() const {
  if (view.row_stride == 0) return true;
  const std::size_t row = view.shape[view.shape.rank() - 1] * size_of(view.type);
  const std::size_t stride = view.row_stride * size_of(view.type);
  for (std::size_t start = 0; start + stride < bytes_; start += stride) {
    if (!all_fill(view.data, start + row, start + stride)) return false;
  }
  return true;
}

}  // namespace qfuse::test
