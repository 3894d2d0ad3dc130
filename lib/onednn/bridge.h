#pragma once

#include <cstddef>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <span>
#include <string>

#include "lib/cache/cache.h"
#include "lib/onednn/kernel_names.h"
#include "lib/support/function_ref.h"
#include "lib/threads/executor.h"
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
  [[nodiscard]] DnnlKernelName kind() const { return DnnlKernelName(descriptor_.impl_info_str()); }
  [[nodiscard]] std::int64_t scratchpad_bytes() const {
    return static_cast<std::int64_t>(descriptor_.scratchpad_desc().get_size());
  }

 private:
  friend class DnnlPrimitive;
  dnnl::engine engine_;
  dnnl::primitive_desc_base descriptor_;
  int threads_ = 1;
};

/// Some of oneDNN's kernels load whole vectors at the end of a tensor.
inline constexpr std::int64_t kLoadSlack = 64;

struct DnnlArgument {
  int id = 0;
  const dnnl::memory::desc* descriptor = nullptr;
  const void* data = nullptr;
};

/// A built primitive. Any threads may run it at once, each with its own scratchpad.
class DnnlPrimitive {
 public:
  static constexpr std::size_t kMaxArguments = 12;

  /// It keeps nothing of `choice` but the name, since a descriptor can be as large as the code.
  DnnlPrimitive(const Executor& executor, const DnnlChoice& choice);

  [[nodiscard]] std::int64_t scratchpad_bytes() const {
    return static_cast<std::int64_t>(scratchpad_.get_size());
  }

  /// Names `entry` "`route` via NAME" and counts this primitive's memory in it. `steps` is how many
  /// the code has for one vector of outputs: the taps of a window's row, and the post-ops.
  void label(CacheEntry& entry, std::string_view route, std::int64_t steps) const;

  /// What building it was seen to take. That is 0 if oneDNN's own cache had it, and a caller that
  /// knows better may then correct it before label().
  [[nodiscard]] std::size_t touched_bytes() const { return touched_bytes_; }
  void set_touched_bytes(std::size_t bytes) { touched_bytes_ = bytes; }

  /// Every call must pass the same arguments in the same order, with only their data changed.
  void run(const Executor& executor, std::span<const DnnlArgument> arguments,
           std::byte* scratchpad) const;

 private:
  dnnl::engine engine_;
  int threads_;
  std::string name_;
  /// The memory that building it wrote to for the first time.
  std::size_t touched_bytes_ = 0;
  dnnl::memory::desc scratchpad_;
  dnnl::primitive primitive_;
  struct Bindings;
  std::shared_ptr<Bindings> kept_;
};

/// The error of a strict context that would have to run `choice`, a reference kernel.
[[noreturn]] void refuse_reference(const DnnlChoice& choice);

}  // namespace qfuse::detail
