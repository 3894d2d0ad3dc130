#include "tools/hosts/llama/lookups.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <set>
#include <span>

#include "tools/hosts/llama/pages.h"

namespace qfuse::llama {
namespace {

struct Sources {
  // Never destroyed, since a host may free its model while the process exits.
  static Sources& all() {
    static auto* const sources = new Sources;
    return *sources;
  }

  std::mutex mutex;
  std::multiset<const void*> starts;
};

class LookupRunner final : public ggml::cpu::tensor_traits {
 public:
  explicit LookupRunner(const Ggml& ggml) : ggml_(ggml) {}

 private:
  bool work_size(int /*threads*/, const ggml_tensor* /*node*/, std::size_t& /*size*/) override {
    return false;
  }

  bool compute_forward(ggml_compute_params* thread, ggml_tensor* node) override {
    // The system maps a row's neighbours along with it.
    constexpr std::int64_t kRowsAtOnce = 4;
    const ggml_tensor& table = *node->src[0];
    const std::span rows(static_cast<const std::int32_t*>(node->src[1]->data), node->ne[1]);
    if (std::ranges::any_of(rows, [&](std::int32_t row) { return row < 0 || row >= table.ne[1]; }))
      return false;
    if (thread->ith != 0) return true;
    const ggml_to_float_t to_float = ggml_.get_type_traits(table.type)->to_float;
    for (std::int64_t i = 0; i < node->ne[1]; ++i) {
      to_float(static_cast<const char*>(table.data) + rows[i] * table.nb[1],
               static_cast<float*>(node->data) + i * table.ne[0], table.ne[0]);
      if ((i + 1) % kRowsAtOnce == 0 || i + 1 == node->ne[1])
        release_if_shared(table.data, ggml_.nbytes(&table));
    }
    return true;
  }

  const Ggml& ggml_;
};

}  // namespace

PackedSource::PackedSource(const void* source) : source_(source) {
  const std::scoped_lock lock(Sources::all().mutex);
  Sources::all().starts.insert(source);
}

PackedSource::~PackedSource() {
  const std::scoped_lock lock(Sources::all().mutex);
  Sources::all().starts.extract(source_);
}

ggml::cpu::tensor_traits* lookup_runner(const Ggml& ggml, const ggml_tensor& node) {
  const ggml_tensor& table = *node.src[0];
  if (node.type != GGML_TYPE_F32 || node.ne[2] * node.ne[3] != 1 ||
      node.nb[1] != node.ne[0] * sizeof(float) || node.src[1]->nb[0] != sizeof(std::int32_t) ||
      ggml.get_type_traits(table.type)->to_float == nullptr)
    return nullptr;
  static auto* const runner = new LookupRunner(ggml);
  const std::scoped_lock lock(Sources::all().mutex);
  return Sources::all().starts.contains(table.data) ? runner : nullptr;
}

}  // namespace qfuse::llama
