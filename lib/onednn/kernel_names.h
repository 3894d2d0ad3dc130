#pragma once

#include <cstdint>
#include <string_view>

// oneDNN tells nothing about a kernel but its name. All that qfuse concludes from one is here.

namespace qfuse::detail {

enum class DnnlFamily : std::uint8_t {
  kReference,          ///< Plain loops, hundreds of times slower than the rest.
  kThroughGemm,        ///< Copies the input for a general matrix product.
  kBrgemmMatMul,       ///< `brg_matmul`
  kBrgemmConvolution,  ///< `brg_conv_fwd` and `brgconv_1x1`
  kBrgemmDepthwise,    ///< `brdgmm_dw`
  kDirect,             ///< The older generated kernels, whose names start with `jit`.
  kUnknown,
};

/// Each answer errs on the safe side for a name that is not known.
struct DnnlKernelName {
  explicit DnnlKernelName(std::string_view name);

  [[nodiscard]] bool is_reference() const { return family == DnnlFamily::kReference; }
  [[nodiscard]] bool is_slow() const {
    return is_reference() || family == DnnlFamily::kThroughGemm;
  }
  /// Whether it may join a window's taps into one row, so that a pair of products spans two taps.
  [[nodiscard]] bool joins_taps() const { return wrapped || family != DnnlFamily::kDirect; }
  /// Whether int32 sums of uint8 input, without any attribute, never pass through float32.
  [[nodiscard]] bool keeps_integer_sums() const {
    return family == DnnlFamily::kBrgemmMatMul || family == DnnlFamily::kBrgemmConvolution;
  }

  DnnlFamily family = DnnlFamily::kUnknown;
  /// A convolution that hands its work to another primitive, whose family is the one above.
  bool wrapped = false;
  /// It never adds two products in 16 bits, nor drops a weight's low bit.
  bool exact_products = false;
  bool amx = false;
};

}  // namespace qfuse::detail
