#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "lib/store/saved_op.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"

namespace qfuse::tf::detail {

/// Makes the state of a prepared op: `State(variant, arguments...)`, where `variants` has a row
/// with a `name` for each value of the enumeration `op`, in order.
template <typename State, typename Variants, typename Op, typename... Arguments>
std::shared_ptr<const State> prepare(std::string_view family, const Variants& variants, Op op,
                                     std::string_view enumeration, const Arguments&... arguments) {
  const auto index = static_cast<std::size_t>(op);
  const bool known = index < variants.size();
  return qfuse::detail::guarded(known ? variants[index].name : family, [&] {
    if (!known) qfuse::detail::fail("op", "is {}, expected a value of {}", index, enumeration);
    return std::make_shared<const State>(variants[index], arguments...);
  });
}

inline std::vector<std::int8_t> plain_weights_of(std::string_view name,
                                                 const qfuse::detail::SavableOp& op) {
  return qfuse::detail::guarded(name, [&] {
    std::vector<qfuse::detail::OpToSave> saved;
    op.save(saved);
    const qfuse::detail::Buffer plain = saved.front().plain();
    return std::vector(plain.data<std::int8_t>(), plain.data<std::int8_t>() + plain.size());
  });
}

}  // namespace qfuse::tf::detail
