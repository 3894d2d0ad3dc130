// The plug-in adds no device. It joins the extra buffer types of ggml's CPU back end, which asks
// each of those about every node. So a graph stays in one piece, and runs on ggml's threads.

#include <traits.h>

#include <cstdio>

#include "own_ggml.h"
#include "tools/hosts/llama/attention.h"
#include "tools/hosts/llama/host.h"
#include "tools/hosts/llama/lookups.h"
#include "tools/hosts/llama/threads.h"
#include "tools/hosts/llama/weights.h"

// ggml has these too, but the plug-in does not link to it.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace qfuse::llama {
namespace {

class Extension final : public ggml::cpu::extra_buffer_type {
 public:
  explicit Extension(const Ggml& ggml) : ggml_(ggml) {}

 private:
  bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor* node) override {
    return can_read_weights(*node);
  }

  ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* node) override {
    if (node->op == GGML_OP_GET_ROWS) return lookup_runner(ggml_, *node);
    return node->op == GGML_OP_FLASH_ATTN_EXT ? attention_runner(*node) : product_runner(*node);
  }

  const Ggml& ggml_;
};

void join_cpu_backend(void* library) {
  static const Ggml ggml(library);
  const Build own{QFUSE_OWN_GGML};
  if (const Build found = Build::of(ggml); !found.is_like(own)) {
    throw Unusable("it was built for ggml " + own.name() + ", and this is another build, " +
                   found.name() + ". Build the plug-in again against this llama.cpp.");
  }
  check_against_headers(ggml);
  ggml_backend_reg_t cpu = ggml.backend_reg_by_name("CPU");
  if (cpu == nullptr) throw Unusable("ggml's CPU back end must be loaded first.");
  if (cpu->api_version != GGML_BACKEND_API_VERSION)
    throw Unusable("ggml's CPU back end does not match the plug-in's headers.");
  (void)context();

  // A host may have several variants of that back end in memory, and this finds the one in use.
  void* lister = ggml.backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
  auto& types = reinterpret_cast<decltype(&ggml_backend_cpu_get_extra_buffer_types)>(
      find_function(library_at(lister), "_Z39ggml_backend_cpu_get_extra_buffer_typesv"))();
  ggml_backend_dev_t device = ggml.backend_reg_dev_get(cpu, 0);
  static ggml_backend_buffer_type type = weight_buffer_type(ggml, device);
  type.context = static_cast<ggml::cpu::extra_buffer_type*>(new Extension(ggml));
  // The first type that can hold a weight gets it.
  types.insert(types.begin(), &type);
  // llama.cpp sees a copy of the list, which is made when it is first asked for.
  if (*reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(lister)(device) != &type) {
    types.erase(types.begin());
    throw Unusable("it must be loaded before the first model.");
  }
}

ggml_backend_reg_t start(const void* caller) noexcept {
  try {
    join_cpu_backend(library_at(caller));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "qfuse: the plug-in stays off: %s\n", error.what());
    return nullptr;
  }
  static ggml_backend_reg backend{};
  backend.api_version = GGML_BACKEND_API_VERSION;
  backend.iface.get_name = [](ggml_backend_reg_t /*backend*/) { return "qfuse"; };
  backend.iface.get_device_count = [](ggml_backend_reg_t /*backend*/) { return std::size_t{0}; };
  return &backend;
}

}  // namespace
}  // namespace qfuse::llama

// Hosts may load it several times. Its caller is the ggml to join.
extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  static ggml_backend_reg* const backend = qfuse::llama::start(__builtin_return_address(0));
  return backend;
}
