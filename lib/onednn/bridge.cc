#include "lib/onednn/bridge.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <new>
#include <utility>

#include "lib/onednn/threading.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/threads/fork.h"

namespace qfuse::detail {
namespace {

// Code goes into newly mapped pages, so this thread's page faults count it, whatever others do.
std::size_t bytes_touched_by_thread() {
  rusage usage{};
#if defined(RUSAGE_THREAD)
  ::getrusage(RUSAGE_THREAD, &usage);
#endif
  return usage.ru_minflt * ::sysconf(_SC_PAGESIZE);
}

// oneDNN has no query for a primitive's size. `qfuse-soak entries` checks these figures.
std::size_t primitive_bytes(const DnnlKernelName& kind, std::int64_t steps, std::size_t touched) {
  constexpr std::size_t kKiB = 1024;
  const bool matmul = kind.family == DnnlFamily::kBrgemmMatMul;
  // Code for AMX is unrolled over the shape, from 30 KiB to megabytes, so only a measurement
  // will do. There is none if oneDNN's own cache had the primitive.
  if (kind.amx && touched > 0) return touched + (matmul ? 200 : 40) * kKiB;
  if (matmul) return 440 * kKiB;
  if (kind.amx) return 300 * kKiB;
  if (kind.is_reference()) return 24 * kKiB;
  if (kind.family == DnnlFamily::kDirect)
    return (30 + 2 * std::min<std::int64_t>(steps, 16) + steps / 2) * kKiB;
  return (48 + 2 * std::min<std::int64_t>(steps, 16)) * kKiB;
}

// Gives oneDNN's failures our codes.
template <typename Body>
void translating_errors(const Body& body) {
  try {
    body();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    throw Error(ErrorCode::kBackend, "",
                fmt::format("oneDNN {} (status {})", error.what(), static_cast<int>(error.status)));
  }
}

}  // namespace

dnnl::memory::data_type to_dnnl(DataType type) {
  using Type = dnnl::memory::data_type;
  constexpr std::array kTypes = {Type::u8, Type::s8, Type::s32, Type::f32, Type::bf16, Type::f16};
  return kTypes.at(static_cast<std::size_t>(type));
}

dnnl::primitive_attr dnnl_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

std::optional<DnnlChoice> DnnlChoice::make(
    const Executor& executor, int threads,
    FunctionRef<dnnl::primitive_desc_base(const dnnl::engine&)> describe) {
  DnnlChoice choice;
  choice.threads_ = dnnl_threads_for(executor, threads);
  translating_errors([&] {
    // CPU engines are small and all alike to oneDNN's cache, so each primitive has its own.
    choice.engine_ = dnnl::engine(dnnl::engine::kind::cpu, 0);
    create_with_threads(executor, choice.threads_,
                        [&] { choice.descriptor_ = describe(choice.engine_); });
  });
  if (!choice.descriptor_) return std::nullopt;
  return choice;
}

/// oneDNN's wrappers of one call's buffers. Making them takes 2 microseconds, so a primitive keeps
/// a set. They are in the C interface, because the C++ one builds a map on every call.
struct DnnlPrimitive::Bindings {
  ~Bindings() {
    for (int i = 0; i < count; ++i) dnnl_memory_destroy(items[i].memory);
  }

  std::atomic_flag in_use;
  std::array<dnnl_exec_arg_t, kMaxArguments + 1> items{};
  int count = 0;
};

DnnlPrimitive::DnnlPrimitive(const Executor& executor, const DnnlChoice& choice)
    : engine_(choice.engine_),
      threads_(choice.threads_),
      name_(choice.name()),
      kept_(std::make_shared<Bindings>()) {
  translating_errors([&] {
    scratchpad_ = choice.descriptor_.scratchpad_desc();
    create_with_threads(executor, threads_, [&] {
      const std::size_t before = bytes_touched_by_thread();
      primitive_ = dnnl::primitive(choice.descriptor_.get());
      // Up to this much is the heap's growth, with no code.
      constexpr std::size_t kNoise = 16 << 10;
      const std::size_t touched = bytes_touched_by_thread() - before;
      touched_bytes_ = touched > kNoise ? touched : 0;
    });
  });
}

void DnnlPrimitive::label(CacheEntry& entry, std::string_view route, std::int64_t steps) const {
  const DnnlKernelName kind(name_);
  entry.implementation = fmt::format("{} via {}", route, name_);
  entry.reference = kind.is_reference();
  entry.extra_bytes += primitive_bytes(kind, steps, touched_bytes_);
}

void DnnlPrimitive::run(const Executor& executor, std::span<const DnnlArgument> arguments,
                        std::byte* scratchpad) const try {
  // A call that finds the kept ones in use makes its own.
  Bindings own;
  Bindings& bound = kept_->in_use.test_and_set(std::memory_order_acquire) ? own : *kept_;
  const auto release = [](Bindings* used) { used->in_use.clear(std::memory_order_release); };
  const std::unique_ptr<Bindings, decltype(release)> loan(&bound, release);
  int next = 0;
  const auto bind = [&](const DnnlArgument& argument) {
    dnnl_exec_arg_t& item = bound.items.at(next);
    void* data = const_cast<void*>(argument.data);
    item.arg = argument.id;
    dnnl::error::wrap_c_api(
        next < bound.count
            ? dnnl_memory_set_data_handle(item.memory, data)
            : dnnl_memory_create(&item.memory, argument.descriptor->get(), engine_.get(), data),
        "could not wrap a buffer");
    bound.count = std::max(bound.count, ++next);
  };
  translating_errors([&] {
    for (const DnnlArgument& argument : arguments) bind(argument);
    if (scratchpad_bytes() > 0) bind({DNNL_ARG_SCRATCHPAD, &scratchpad_, scratchpad});
    execute_with_threads(executor, threads_, engine_, [&](dnnl_stream_t stream) {
      return dnnl_primitive_execute(primitive_.get(), stream, bound.count, bound.items.data());
    });
  });
} catch (const std::bad_alloc&) {
  throw_interrupted();
}

void refuse_reference(const DnnlChoice& choice) {
  unsupported("strict", "is set, and oneDNN has only the reference kernel {} for this call",
              choice.name());
}

}  // namespace qfuse::detail

int qfuse::set_onednn_cache_capacity(int primitives) {
  return detail::guarded("set_onednn_cache_capacity", [&] {
    if (primitives < 0) detail::fail("primitives", "is {}, expected 0 or more", primitives);
    const detail::ForkDelay delay;
    const int previous = dnnl::get_primitive_cache_capacity();
    dnnl::set_primitive_cache_capacity(primitives);
    return previous;
  });
}
