#pragma once

#include <bitset>
#include <memory>
#include <optional>

#include "primitives/product/kernel.h"

namespace qfuse::detail {

#define QFUSE_KERNEL(row) extern const KernelRow row;
#include "primitives/product/kernel_list.h"
#undef QFUSE_KERNEL

/// Some rows of the table, by position.
using RowSet = std::bitset<64>;

const KernelRow& kernel_row(int position);
std::span<const KernelRow* const> kernel_rows();

/// The position of the row to run a problem on: the one that it demands, else `tuned`, else the
/// fastest of the layout that is fastest at a usual size. It is always able, on the
/// problem's route and not among `declined`.
std::optional<int> choose_row(const Problem& problem, const Cpu& cpu, std::string_view tuned = {},
                              const RowSet& declined = {});

/// The same with the context's CPU and tuning file.
std::optional<int> choose_row(ContextState& context, const Problem& problem,
                              const RowSet& declined = {});

/// Builds the kernel of the chosen row, or of the next if that one declines.
std::shared_ptr<const Kernel> build_kernel(ContextState& context, const Problem& problem);

}  // namespace qfuse::detail
