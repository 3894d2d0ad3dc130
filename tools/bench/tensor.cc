#include "tools/bench/tensor.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <new>
#include <stdexcept>
#include <utility>

namespace qfuse::bench {
namespace {

constexpr std::align_val_t kAlignment{64};

template <typename T>
void fill(std::span<T> values, double low, double high, std::uint64_t state) {
  constexpr bool kInteger = std::is_integral_v<T>;
  const double step = (high - low + (kInteger ? 1 : 0)) * 0x1p-32;
  for (T& value : values) {
    // Knuth's 64-bit linear congruential generator, of which the high half is good.
    state = state * 6364136223846793005U + 1442695040888963407U;
    const double offset = step * static_cast<std::uint32_t>(state >> 32);
    value = static_cast<T>(low + (kInteger ? std::floor(offset) : offset));
  }
}

const char* numpy_type(DataType type) {
  if (type == DataType::kUInt8) return "u1";
  if (type == DataType::kInt8) return "i1";
  return type == DataType::kInt32 ? "i4" : "f4";
}

}  // namespace

Tensor::Tensor(DataType element_type, Shape dims, const Quantization& codes)
    : TensorView{nullptr, element_type, std::move(dims), codes},
      memory_(::operator new(bytes(), kAlignment),
              [](void* memory) { ::operator delete(memory, kAlignment); }) {
  data = std::memset(memory_.get(), 0, bytes());
}

Tensor Tensor::random(DataType element_type, Shape dims, double low, double high,
                      std::uint64_t seed, const Quantization& codes) {
  Tensor tensor(element_type, std::move(dims), codes);
  const std::uint64_t state = seed * 0x9E3779B97F4A7C15U;
  switch (element_type) {
    case DataType::kUInt8:
      fill(tensor.values<std::uint8_t>(), low, high, state);
      break;
    case DataType::kInt8:
      fill(tensor.values<std::int8_t>(), low, high, state);
      break;
    case DataType::kInt32:
      fill(tensor.values<std::int32_t>(), low, high, state);
      break;
    case DataType::kFloat32:
      fill(tensor.values<float>(), low, high, state);
      break;
    case DataType::kBFloat16:
    case DataType::kFloat16:
      throw std::logic_error("no benchmark has 16-bit floats");
  }
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(type, shape, quantization);
  std::memcpy(copy.data, data, bytes());
  return copy;
}

void Tensor::save(const std::string& path) const {
  std::string dims;
  for (const std::int64_t dim : shape) dims += fmt::format("{},", dim);
  // The magic string, version 1.0, and a header of 118 bytes, so that the data starts at 128.
  constexpr char kPrefix[] = "\x93NUMPY\x01\x00\x76\x00";
  const std::string header = fmt::format(
      "{:117}\n", fmt::format("{{'descr': '={}', 'fortran_order': False, 'shape': ({})}}",
                              numpy_type(type), dims));
  std::ofstream file(path, std::ios::binary);
  file.write(kPrefix, sizeof(kPrefix) - 1) << header;
  file.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes()));
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path);
}

}  // namespace qfuse::bench
