#pragma once

#include <cstdint>

namespace qfuse::detail {

/// An 8-bit input: `((code ^ flip) - zero) * factor` is its value in steps of the output.
struct Addend {
  std::uint8_t flip = 0;
  float zero = 0;
  float factor = 1;
};

/// `output = round(clamp(a + b, low, high)) + zero_point`, modulo 256.
struct AddParameters {
  Addend a{};
  Addend b{};
  std::int16_t low = 0;
  std::int16_t high = 0;
  std::uint8_t zero_point = 0;
};

/// The output may be either input.
void add_codes(const AddParameters& parameters, const std::uint8_t* a, const std::uint8_t* b,
               std::uint8_t* output, std::int64_t count);

}  // namespace qfuse::detail
