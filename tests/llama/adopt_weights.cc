// Lets llama.cpp's test-backend-ops reach the plug-in's products. That program keeps all tensors in
// ordinary buffers, so this back end copies each matrix into the plug-in's buffer, as loading a
// model does, and hands the node on.

#include <ggml-alloc.h>
#include <ggml-cpp.h>
#include <traits.h>

#include <memory>

namespace {

ggml_backend_buffer_type_t plugin() { return ggml_backend_cpu_get_extra_buffer_types().front(); }

struct Copy {
  explicit Copy(const ggml_tensor& original) : node(original) {
    const ggml_tensor* matrix = original.src[0];
    node.src[0] = ggml_dup_tensor(context.get(), matrix);
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), plugin()));
    ggml_backend_tensor_set(node.src[0], matrix->data, 0, ggml_nbytes(matrix));
  }

  ggml_context_ptr context{ggml_init({ggml_tensor_overhead(), nullptr, true})};
  ggml_backend_buffer_ptr buffer;
  ggml_tensor node;
};

class Adopter final : public ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
  bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor* /*node*/) override {
    return false;
  }
  ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* node) override {
    return node->op == GGML_OP_MUL_MAT && ggml_is_contiguous(node->src[0]) ? this : nullptr;
  }
  bool work_size(int /*threads*/, const ggml_tensor* /*node*/, size_t& /*size*/) override {
    return false;
  }

  bool compute_forward(ggml_compute_params* thread, ggml_tensor* node) override {
    if (thread->use_ref) return false;
    const auto copy = thread->ith == 0 ? std::make_unique<Copy>(*node) : nullptr;
    if (copy) node->extra = &copy->node;
    ggml_barrier(thread->threadpool);
    auto* adopted = static_cast<ggml_tensor*>(node->extra);
    auto* runner =
        static_cast<ggml::cpu::extra_buffer_type*>(plugin()->context)->get_tensor_traits(adopted);
    const bool has_run = runner != nullptr && runner->compute_forward(thread, adopted);
    ggml_barrier(thread->threadpool);
    return has_run;
  }
};

}  // namespace

extern "C" ggml_backend_reg_t ggml_backend_init() {
  ggml_backend_reg_t backend = ggml_backend_load(QFUSE_LLAMA_PLUGIN);
  if (backend == nullptr) return nullptr;
  static ggml_backend_buffer_type type{};
  type.context = static_cast<ggml::cpu::extra_buffer_type*>(new Adopter);
  ggml_backend_cpu_get_extra_buffer_types().push_back(&type);
  return backend;
}
