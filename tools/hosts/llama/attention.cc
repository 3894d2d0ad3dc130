#include "tools/hosts/llama/attention.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <mutex>
#include <span>

#include "qfuse/attention.h"
#include "tools/hosts/llama/threads.h"

namespace qfuse::llama {
namespace {

// The positions in a node's `src`, and in its `op_params`.
constexpr int kQueries = 0, kKeys = 1, kValues = 2, kMask = 3;
constexpr int kScale = 0, kAlibi = 1, kSoftCap = 2;
// Two hints follow those, which change no result. A later one might.
constexpr int kKnownParameters = 5;

constexpr std::int64_t kQ8BlockBytes = 34;

float parameter(const ggml_tensor& node, int index) {
  return std::bit_cast<float>(node.op_params[index]);
}

bool is_cache_type(ggml_type type) {
  return type == GGML_TYPE_F16 || type == GGML_TYPE_Q8_0 || type == GGML_TYPE_BF16 ||
         type == GGML_TYPE_F32;
}

/// ggml lists its axes from the innermost. An axis of one repeats for the whole batch.
ConstHeadsView heads_of(const ggml_tensor& tensor, std::int64_t batch) {
  const auto stride = [&](int axis, std::size_t unit) {
    return tensor.ne[axis] == 1 ? 0 : static_cast<std::int64_t>(tensor.nb[axis] / unit);
  };
  ConstHeadsView view{tensor.data,
                      tensor.type == GGML_TYPE_F32    ? DataType::kFloat32
                      : tensor.type == GGML_TYPE_F16  ? DataType::kFloat16
                      : tensor.type == GGML_TYPE_BF16 ? DataType::kBFloat16
                                                      : DataType::kInt8,
                      {batch, tensor.ne[2], tensor.ne[1], tensor.ne[0]}};
  const std::size_t unit = size_of(view.type);
  view.strides = {stride(3, unit), stride(2, unit), stride(1, unit)};
  if (tensor.type == GGML_TYPE_Q8_0) {
    view.data = static_cast<const Float16*>(tensor.data) + 1;
    view.scales = {.data = tensor.data,
                   .type = DataType::kFloat16,
                   .granularity = Granularity::kPerBlock,
                   .strides = {{stride(3, 2), stride(2, 2), stride(1, 2), kQ8BlockBytes / 2}},
                   .block_stride = kQ8BlockBytes};
  }
  return view;
}

void attend(const ggml_tensor& node) {
  const std::int64_t batch = node.ne[3];
  AttentionOptions options{.scale = parameter(node, kScale), .soft_cap = parameter(node, kSoftCap)};
  if (node.src[kMask] != nullptr) {
    ConstHeadsView mask = heads_of(*node.src[kMask], batch);
    mask.shape[2] = node.src[kQueries]->ne[1];  // It may have more rows, as padding.
    options.bias = mask;
  }
  const auto stride = [&](int axis) {
    return static_cast<std::int64_t>(node.nb[axis] / sizeof(float));
  };
  // The output has each token's heads side by side.
  const HeadsView output{node.data,
                         DataType::kFloat32,
                         {batch, node.ne[1], node.ne[2], node.ne[0]},
                         {{stride(3), stride(1), stride(2)}}};
  attention(context(), heads_of(*node.src[kQueries], batch), heads_of(*node.src[kKeys], batch),
            heads_of(*node.src[kValues], batch), output, options);

  static std::once_flag said;
  std::call_once(said, [] { std::fputs("qfuse: runs attention\n", stderr); });
}

class AttentionRunner final : public ggml::cpu::tensor_traits {
  // ggml keeps the room for its own kernel, which runs whatever qfuse refuses.
  bool work_size(int /*threads*/, const ggml_tensor* /*node*/, std::size_t& /*size*/) override {
    return false;
  }

  bool compute_forward(ggml_compute_params* thread, ggml_tensor* node) override {
    return !thread->use_ref && run_on_ggml_threads(*thread, [&] { attend(*node); }).empty();
  }
};

}  // namespace

ggml::cpu::tensor_traits* attention_runner(const ggml_tensor& node) {
  const std::span sources(node.src);
  const auto is_unset = [](const auto& each) { return !each; };
  const auto follows_batch = [&](const ggml_tensor* source) {
    return source == nullptr || source->ne[3] == 1 || source->ne[3] == node.ne[3];
  };
  // Further sources are such things as sinks.
  const bool is_plain =
      std::ranges::all_of(sources.subspan(kMask + 1), is_unset) &&
      std::ranges::all_of(std::span(node.op_params).subspan(kKnownParameters), is_unset) &&
      parameter(node, kAlibi) == 0 && std::ranges::all_of(sources, follows_batch) &&
      node.type == GGML_TYPE_F32 && sources[kQueries]->type == GGML_TYPE_F32 &&
      is_cache_type(sources[kKeys]->type) && is_cache_type(sources[kValues]->type) &&
      (sources[kMask] == nullptr || sources[kMask]->type == GGML_TYPE_F16);
  static auto* const runner = new AttentionRunner;
  return is_plain ? runner : nullptr;
}

}  // namespace qfuse::llama
