#pragma once

#include <cstddef>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <span>
#include <string>

#include "lib/cache.h"
#include "lib/executor.h"
#include "lib/function_ref.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

dnnl::memory::data_type to_dnnl(DataType type);

/// Attributes with the one setting that every primitive needs: its scratchpad comes from the call,
/// which is what lets threads share it.
dnnl::primitive_attr dnnl_attributes();

/// A choice of oneDNN's for a problem, which has cost no code generation yet.
class DnnlChoice {
 public:
  /// `describe` makes a descriptor on the engine, with `allow_empty` set. Returns nothing if oneDNN
  /// has no implementation. `threads` is a wish, which the runtime may not be able to grant.
  static std::optional<DnnlChoice> make(
      const Executor& executor, int threads,
      FunctionRef<dnnl::primitive_desc_base(const dnnl::engine&)> describe);

  [[nodiscard]] const dnnl::primitive_desc_base& descriptor() const { return descriptor_; }
  /// As "jit_uni_int8_1x1:avx2".
  [[nodiscard]] std::string name() const { return descriptor_.impl_info_str(); }
  [[nodiscard]] bool is_reference() const;

 private:
  friend class DnnlPrimitive;
  dnnl::engine engine_;
  dnnl::primitive_desc_base descriptor_;
  int threads_ = 1;
};

struct DnnlArgument {
  int id = 0;
  const dnnl::memory::desc* descriptor = nullptr;
  const void* data = nullptr;
};

/// A built primitive. Any threads may run it at once, each with its own scratchpad.
class DnnlPrimitive {
 public:
  static constexpr std::size_t kMaxArguments = 12;

  DnnlPrimitive(const Executor& executor, DnnlChoice choice);

  [[nodiscard]] const DnnlChoice& choice() const { return choice_; }
  [[nodiscard]] std::int64_t scratchpad_bytes() const {
    return static_cast<std::int64_t>(scratchpad_.get_size());
  }

  /// Names `entry` "`route` via NAME" and counts this primitive's memory in it.
  void label(CacheEntry& entry, std::string_view route) const;

  /// Every call must pass the same arguments in the same order, with only their data changed.
  void run(const Executor& executor, std::span<const DnnlArgument> arguments,
           std::byte* scratchpad) const;

 private:
  DnnlChoice choice_;
  dnnl::memory::desc scratchpad_;
  dnnl::primitive primitive_;
  struct Bindings;
  std::shared_ptr<Bindings> kept_;
};

/// The error of a strict context that would have to run `choice`, a reference kernel.
[[noreturn]] void refuse_reference(const DnnlChoice& choice);

}  // namespace qfuse::detail
