#include "tools/hosts/llama/attention.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>

#include "qfuse/attention.h"
#include "tools/hosts/llama/threads.h"

namespace qfuse::llama {
namespace {

// The positions in a node's `src`, and in its `op_params`.
constexpr int kQueries = 0, kKeys = 1, kValues = 2, kMask = 3, kSinks = 4, kCells = 5;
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

/// `count` sequences of floats, from `first` on.
ConstHeadsView sequences_of(const ggml_tensor& tensor, std::int64_t first, std::int64_t count) {
  ConstHeadsView view = heads_of(tensor, count);
  if (tensor.ne[3] > 1) view.data = static_cast<const char*>(tensor.data) + first * tensor.nb[3];
  return view;
}

/// The keys and values hold just these sequences.
void attend(const ggml_tensor& node, const ggml_tensor& keys, const ggml_tensor& values,
            std::int64_t first, std::int64_t count) {
  const ggml_tensor& queries = *node.src[kQueries];
  AttentionOptions options{.scale = parameter(node, kScale), .soft_cap = parameter(node, kSoftCap)};
  if (node.src[kMask] != nullptr) {
    ConstHeadsView mask = sequences_of(*node.src[kMask], first, count);
    // It may be padded along both axes.
    mask.shape[2] = queries.ne[1];
    mask.shape[3] = keys.ne[1];
    options.bias = mask;
  }
  const auto stride = [&](int axis) {
    return static_cast<std::int64_t>(node.nb[axis] / sizeof(float));
  };
  // The output has each token's heads side by side.
  const HeadsView output{static_cast<char*>(node.data) + first * node.nb[3],
                         DataType::kFloat32,
                         {count, node.ne[1], node.ne[2], node.ne[0]},
                         {{stride(3), stride(1), stride(2)}}};
  attention(context(), sequences_of(queries, first, count), heads_of(keys, count),
            heads_of(values, count), output, options);
}

/// The cells of a shared cache that one sequence owns, as a cache of its own.
class OwnCells {
 public:
  OwnCells(const ggml_tensor& cache, std::span<const std::int32_t> cells) : tensor(cache) {
    tensor.ne[1] = std::ssize(cells);
    if (are_neighbours(cells)) {
      tensor.data = static_cast<char*>(cache.data) + (cells.empty() ? 0 : cells[0] * cache.nb[1]);
      return;
    }
    const std::size_t bytes =
        cache.nb[0] * (cache.type == GGML_TYPE_Q8_0 ? cache.ne[0] / kInputBlockSize : cache.ne[0]);
    tensor.nb[1] = bytes;
    tensor.nb[2] = bytes * cells.size();
    copy_ = std::make_unique_for_overwrite<char[]>(tensor.nb[2] * cache.ne[2]);
    tensor.data = copy_.get();
    constexpr std::size_t kCellsOfTask = 128;
    const auto tasks = static_cast<int>((cells.size() + kCellsOfTask - 1) / kCellsOfTask);
    context().parallel_for(tasks, [&](int task) {
      const std::size_t end = std::min((task + 1) * kCellsOfTask, cells.size());
      for (std::size_t i = task * kCellsOfTask; i < end; ++i) {
        // The mask hides a negative one.
        const char* cell =
            static_cast<const char*>(cache.data) + std::max(cells[i], 0) * cache.nb[1];
        for (std::int64_t head = 0; head < cache.ne[2]; ++head)
          std::memcpy(&copy_[head * tensor.nb[2] + i * bytes], cell + head * cache.nb[2], bytes);
      }
    });
  }

  static bool are_neighbours(std::span<const std::int32_t> cells) {
    const auto is_gap = [](std::int32_t a, std::int32_t b) { return a < 0 || b != a + 1; };
    return std::ranges::adjacent_find(cells, is_gap) == cells.end();
  }

  ggml_tensor tensor;

 private:
  std::unique_ptr<char[]> copy_;
};

/// Without the padding at their end.
std::span<const std::int32_t> cells_of(const ggml_tensor& lists, std::int64_t sequence) {
  std::span cells(static_cast<const std::int32_t*>(lists.data) + sequence * lists.ne[0],
                  lists.ne[0]);
  while (!cells.empty() && cells.back() < 0) cells = cells.first(cells.size() - 1);
  return cells;
}

/// Copying scattered cells pays only if several queries read each.
bool is_worth_running(const ggml_tensor& node) {
  const ggml_tensor& queries = *node.src[kQueries];
  if (node.src[kCells] == nullptr || queries.ne[1] * queries.ne[2] > node.src[kKeys]->ne[2])
    return true;
  for (std::int64_t i = 0; i < node.ne[3]; ++i) {
    if (!OwnCells::are_neighbours(cells_of(*node.src[kCells], i))) return false;
  }
  return true;
}

void attend(const ggml_tensor& node) {
  const ggml_tensor &keys = *node.src[kKeys], &values = *node.src[kValues];
  if (node.src[kCells] == nullptr) {
    attend(node, keys, values, 0, node.ne[3]);
  } else {
    // The slots of llama-server share one cache, and each lists its own cells.
    for (std::int64_t i = 0; i < node.ne[3]; ++i) {
      const std::span cells = cells_of(*node.src[kCells], i);
      attend(node, OwnCells(keys, cells).tensor, OwnCells(values, cells).tensor, i, 1);
    }
  }
  static std::once_flag said;
  std::call_once(said, [] { std::fputs("qfuse: runs attention\n", stderr); });
}

class AttentionRunner final : public ggml::cpu::tensor_traits {
  // ggml keeps the room for its own kernel, which runs whatever qfuse refuses.
  bool work_size(int /*threads*/, const ggml_tensor* /*node*/, std::size_t& /*size*/) override {
    return false;
  }

  bool compute_forward(ggml_compute_params* thread, ggml_tensor* node) override {
    return !thread->use_ref && is_worth_running(*node) &&
           run_on_ggml_threads(*thread, [&] { attend(*node); }).empty();
  }
};

}  // namespace

ggml::cpu::tensor_traits* attention_runner(const ggml_tensor& node) {
  const std::span sources(node.src);
  const auto is_unset = [](const auto& each) { return !each; };
  const auto follows_batch = [&](const ggml_tensor* source) {
    return source == nullptr || source->ne[3] == 1 || source->ne[3] == node.ne[3];
  };
  const ggml_tensor* cells = sources[kCells];
  const bool is_plain =
      sources[kSinks] == nullptr && std::ranges::all_of(sources.subspan(kCells + 1), is_unset) &&
      (cells == nullptr || (cells->type == GGML_TYPE_I32 && cells->ne[1] == node.ne[3])) &&
      std::ranges::all_of(std::span(node.op_params).subspan(kKnownParameters), is_unset) &&
      parameter(node, kAlibi) == 0 && std::ranges::all_of(sources, follows_batch) &&
      node.type == GGML_TYPE_F32 && sources[kQueries]->type == GGML_TYPE_F32 &&
      is_cache_type(sources[kKeys]->type) && is_cache_type(sources[kValues]->type) &&
      (sources[kMask] == nullptr || sources[kMask]->type == GGML_TYPE_F16);
  static auto* const runner = new AttentionRunner;
  return is_plain ? runner : nullptr;
}

}  // namespace qfuse::llama
