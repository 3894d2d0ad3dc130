#pragma once

#include "tests/elementwise/cases.h"

// Each runs one op on a layout with random types and values, and compares it with plain loops.

namespace qfuse::test {

void check_clip(const Layout& layout, Random& random, DataType type);
void check_range(const Layout& layout, Random& random, DataType type);
void check_relu_x(const Layout& layout, Random& random);
void check_quantize(const Layout& layout, Random& random);
void check_dequantize(const Layout& layout, Random& random);
void check_requantize(const Layout& layout, Random& random);
void check_quantize_dynamic(const Layout& layout, Random& random);
void check_add(const Layout& layout, Random& random);
void check_multiply(const Layout& layout, Random& random);
void check_lookup(const Layout& layout, Random& random);
void check_concat(const Layout& layout, Random& random);

// The same, with the inputs' shapes given.

void check_add_of(const Shape& a_shape, const Shape& b_shape, Random& random);
/// `sizes` are those of the inputs along the layout's axis.
void check_concat_of(const Layout& layout, DataType type, const std::vector<std::int64_t>& sizes,
                     Random& random);

}  // namespace qfuse::test
