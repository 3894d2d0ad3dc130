#pragma once

#include <memory>
#include <string_view>

#include "primitives/product/kernel.h"
#include "primitives/product/micro/micro_kernel.h"

namespace qfuse::detail {

Estimate estimate_gemm(const Problem& problem, const Cpu& cpu, MicroKernelOf micro_kernel);
std::shared_ptr<Kernel> make_gemm(const ContextState& context, const Problem& problem,
                                  MicroKernelOf micro_kernel);

/// The row of the table of kernels that runs a micro-kernel under the gemm driver.
template <MicroKernelOf kMicroKernel>
constexpr KernelRow gemm_row(std::string_view name, std::string_view layout = "quads") noexcept {
  return {.name = name,
          .backend = KernelRow::Backend::kHighway,
          .layout = layout,
          .able = [](const Problem& p, const Cpu& cpu) { return kMicroKernel(p, cpu).has_value(); },
          .estimate = [](const Problem& p,
                         const Cpu& cpu) { return estimate_gemm(p, cpu, kMicroKernel); },
          .make = [](const ContextState& context,
                     const Problem& p) { return make_gemm(context, p, kMicroKernel); },
          .takes_weight_zero_points = true,
          .micro_kernel = kMicroKernel};
}

}  // namespace qfuse::detail
