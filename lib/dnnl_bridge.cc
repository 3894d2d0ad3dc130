#include "lib/dnnl_bridge.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <new>
#include <utility>

#include "lib/dnnl_runtime.h"
#include "lib/fail.h"

namespace qfuse::detail {
namespace {

// oneDNN has no query for a primitive's size. This is the resident memory of an average entry, as
// `qfuse-soak shapes-onednn` measures it with oneDNN's own cache turned off.
constexpr std::size_t kTypicalPrimitiveBytes = std::size_t{64} << 10;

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
  constexpr std::array kTypes = {Type::u8, Type::s8, Type::s32, Type::f32};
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

bool DnnlChoice::is_reference() const {
  const std::string implementation = name();
  return implementation.starts_with("ref") || implementation.find(":ref") != std::string::npos;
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

DnnlPrimitive::DnnlPrimitive(const Executor& executor, DnnlChoice choice)
    : choice_(std::move(choice)), kept_(std::make_shared<Bindings>()) {
  translating_errors([&] {
    scratchpad_ = choice_.descriptor_.scratchpad_desc();
    create_with_threads(executor, choice_.threads_,
                        [&] { primitive_ = dnnl::primitive(choice_.descriptor_.get()); });
  });
}

void DnnlPrimitive::label(CacheEntry& entry, std::string_view route) const {
  entry.implementation = fmt::format("{} via {}", route, choice_.name());
  entry.reference = choice_.is_reference();
  entry.extra_bytes += kTypicalPrimitiveBytes;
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
    dnnl::error::wrap_c_api(next < bound.count
                                ? dnnl_memory_set_data_handle(item.memory, data)
                                : dnnl_memory_create(&item.memory, argument.descriptor->get(),
                                                     choice_.engine_.get(), data),
                            "could not wrap a buffer");
    bound.count = std::max(bound.count, ++next);
  };
  translating_errors([&] {
    for (const DnnlArgument& argument : arguments) bind(argument);
    if (scratchpad_bytes() > 0) bind({DNNL_ARG_SCRATCHPAD, &scratchpad_, scratchpad});
    execute_with_threads(executor, choice_.threads_, choice_.engine_, [&](dnnl_stream_t stream) {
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
