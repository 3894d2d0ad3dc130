#include "tools/hosts/llama/weights.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "qfuse/error.h"
#include "qfuse/matmul.h"
#include "tools/hosts/llama/lookups.h"
#include "tools/hosts/llama/pages.h"
#include "tools/hosts/llama/threads.h"

namespace qfuse::llama {
namespace {

// ggml's callbacks have no argument that could carry it.
const Ggml* host = nullptr;

std::optional<BlockWeights::Format> format_of(ggml_type type) {
  using enum BlockWeights::Format;
  static constexpr std::pair<ggml_type, BlockWeights::Format> kFormats[] = {
      {GGML_TYPE_Q4_0, kQ4_0},     {GGML_TYPE_Q8_0, kQ8_0},  {GGML_TYPE_Q4_K, kQ4_K},
      {GGML_TYPE_Q6_K, kQ6_K},     {GGML_TYPE_Q5_K, kQ5_K},  {GGML_TYPE_Q5_0, kQ5_0},
      {GGML_TYPE_Q4_1, kQ4_1},     {GGML_TYPE_Q5_1, kQ5_1},  {GGML_TYPE_IQ4_NL, kIQ4_NL},
      {GGML_TYPE_IQ4_XS, kIQ4_XS}, {GGML_TYPE_MXFP4, kMXFP4}};
  for (const auto& [each, format] : kFormats) {
    if (each == type) return format;
  }
  return std::nullopt;
}

/// The experts of a mixture are a stack of matrices, and stay with ggml.
bool can_pack(const ggml_tensor& tensor) {
  return format_of(tensor.type) && tensor.view_src == nullptr && tensor.ne[2] * tensor.ne[3] == 1;
}

/// ggml's callbacks cannot report a failure, and its own kernels end the process on one too.
void give_up(const ggml_tensor& tensor, const char* why) {
  host->abort(__FILE__, __LINE__, "qfuse: %s: %s", tensor.name, why);
}

class WeightBuffer;

/// A packed matrix. Its tensor's `extra` points to it.
class Matrix final : public ggml::cpu::tensor_traits {
 public:
  Matrix(WeightBuffer& buffer, const ggml_tensor& tensor, const BlockWeights& weights)
      : type(tensor.type),
        op(context(), weights, {.name = tensor.name, .varying_rows = true}),
        buffer_(buffer) {}

  bool work_size(int /*threads*/, const ggml_tensor* /*node*/, std::size_t& size) override {
    size = 0;
    return true;
  }
  bool compute_forward(ggml_compute_params* thread, ggml_tensor* node) override;

  ggml_type type;
  MatMul op;
  /// Set if the tensor's `data` still shows the original bytes.
  std::optional<PackedSource> source;

 private:
  void multiply(const ggml_tensor& input, const ggml_tensor& output) const {
    const auto is_dense = [&](int axis) {
      return input.ne[axis] == 1 ||
             input.nb[axis] == input.nb[1] * input.ne[1] * (axis == 3 ? input.ne[2] : 1);
    };
    const std::int64_t matrices = is_dense(2) && is_dense(3) ? 1 : input.ne[2] * input.ne[3];
    const std::int64_t rows = input.ne[1] * input.ne[2] * input.ne[3] / matrices;
    const auto stride = static_cast<std::int64_t>(rows == 1 ? 0 : input.nb[1] / sizeof(float));
    for (std::int64_t i = 0; i < matrices; ++i) {
      const std::size_t offset = i % input.ne[2] * input.nb[2] + i / input.ne[2] * input.nb[3];
      op.run(
          {static_cast<const char*>(input.data) + offset,
           DataType::kFloat32,
           {rows, input.ne[0]},
           {},
           stride == input.ne[0] ? 0 : stride},
          view(static_cast<float*>(output.data) + i * rows * output.ne[0], {rows, output.ne[0]}));
    }
  }

  WeightBuffer& buffer_;
};

/// A tensor that it does not pack lies in its pages as in any other buffer, for ggml's own kernels.
class WeightBuffer {
 public:
  explicit WeightBuffer(std::size_t bytes) : pages(bytes) {}

  static WeightBuffer& of(ggml_backend_buffer_t buffer) {
    return *static_cast<WeightBuffer*>(buffer->context);
  }

  void write(ggml_tensor& tensor, const void* data, std::size_t offset, std::size_t bytes) {
    if (can_pack(tensor) && bytes == host->nbytes(&tensor)) {
      tensor.extra = nullptr;
      tensor.data = empty_room(tensor.data, bytes);
      if (pack(tensor, {static_cast<const std::uint8_t*>(data), bytes})) return;
    } else if (matrix_of(tensor) != nullptr) {
      give_up(tensor, "a packed matrix can only be written as a whole");
    }
    std::memcpy(static_cast<char*>(tensor.data) + offset, data, bytes);
  }

  void fill(std::uint8_t value, std::size_t bytes) {
    for (const auto& [tensor, matrix] : matrices_) tensor->extra = nullptr;
    matrices_.clear();
    empty_room(pages.start(), bytes);
    if (value != 0) std::memset(pages.start(), value, bytes);
  }

  /// Of the tensor, or of the one that it is a view of.
  static Matrix* matrix_of(const ggml_tensor& tensor) {
    return static_cast<Matrix*>((tensor.view_src == nullptr ? tensor : *tensor.view_src).extra);
  }

  /// Only once the weights are used is it known that they have all been written.
  void announce_once() {
    std::call_once(announced_, [&] {
      std::map<std::string, int> counts;
      std::size_t bytes = 0;
      for (const auto& [tensor, matrix] : matrices_) {
        ++counts[host->type_name(matrix.type)];
        bytes += matrix.op.weight_bytes();
      }
      std::string types;
      for (const auto& [name, count] : counts)
        types += (types.empty() ? "" : ", ") + std::to_string(count) + " " + name;
      std::fprintf(stderr, "qfuse: runs %zu weight matrices of %.1f MiB in all (%s)\n",
                   matrices_.size(), static_cast<double>(bytes) / (1 << 20), types.c_str());
    });
  }

  Pages pages;

 private:
  bool pack(ggml_tensor& tensor, std::span<const std::uint8_t> data) {
    const std::optional format = format_of(tensor.type);
    const std::scoped_lock lock(mutex_);
    matrices_.erase(&tensor);
    // llama.cpp has made its whole file resident, and the first matrix is often the largest.
    if (matrices_.empty()) release_mapping_around(data.data());
    try {
      if (!format) return false;
      const BlockWeights weights{*format, tensor.ne[0], tensor.ne[1], data};
      tensor.extra = &matrices_.try_emplace(&tensor, *this, tensor, weights).first->second;
    } catch (const Error& error) {
      std::fprintf(stderr, "qfuse: leaves %s to ggml: %s\n", tensor.name, error.what());
      return false;
    }
    // A few architectures also read a matrix through other ops.
    if (void* mirror = mirror_mapping(data.data(), data.size(), tensor.data)) {
      tensor.data = mirror;
      matrix_of(tensor)->source.emplace(data.data());
    }
    return true;
  }

  std::mutex mutex_;
  std::map<ggml_tensor*, Matrix> matrices_;
  std::once_flag announced_;
};

bool Matrix::compute_forward(ggml_compute_params* thread, ggml_tensor* node) {
  const std::string error = run_on_ggml_threads(*thread, [&] {
    multiply(*node->src[1], *node);
    buffer_.announce_once();
  });
  if (!error.empty()) give_up(*node, error.c_str());
  return true;
}

bool is_readable(const ggml_tensor& tensor) {
  const Matrix* matrix = WeightBuffer::matrix_of(tensor);
  return tensor.data != nullptr && (matrix == nullptr || matrix->source);
}

ggml_backend_buffer_i buffer_functions() {
  // By name, since releases differ in the members between these.
  ggml_backend_buffer_i functions{};
  functions.free_buffer = [](ggml_backend_buffer_t buffer) { delete &WeightBuffer::of(buffer); };
  functions.get_base = [](ggml_backend_buffer_t buffer) {
    return WeightBuffer::of(buffer).pages.start();
  };
  functions.set_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data,
                            std::size_t offset, std::size_t bytes) {
    try {
      WeightBuffer::of(buffer).write(*tensor, data, offset, bytes);
    } catch (const std::exception& error) {
      give_up(*tensor, error.what());
    }
  };
  functions.get_tensor = [](ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
                            std::size_t offset, std::size_t bytes) {
    if (!is_readable(*tensor))
      give_up(*tensor, "a packed matrix can only be read back if its model was loaded with mmap");
    std::memcpy(data, static_cast<const char*>(tensor->data) + offset, bytes);
  };
  functions.clear = [](ggml_backend_buffer_t buffer, std::uint8_t value) {
    WeightBuffer::of(buffer).fill(value, buffer->size);
  };
  return functions;
}

const char* buffer_name(ggml_backend_buffer_type_t /*type*/) { return "CPU_QFUSE"; }

bool is_in_weight_buffer(const ggml_tensor* tensor) {
  return tensor != nullptr && tensor->buffer != nullptr &&
         tensor->buffer->buft->iface.get_name == buffer_name;
}

bool is_our_product(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT || !is_in_weight_buffer(node.src[0])) return false;
  const ggml_tensor& input = *node.src[1];
  return can_pack(*node.src[0]) && node.type == GGML_TYPE_F32 && input.type == GGML_TYPE_F32 &&
         (input.buffer == nullptr || host->backend_buft_is_host(input.buffer->buft));
}

}  // namespace

ggml_backend_buffer_type weight_buffer_type(const Ggml& ggml, ggml_backend_dev_t cpu) {
  host = &ggml;
  // It does not claim to be host memory, or a BLAS back end would read it.
  ggml_backend_buffer_type type{};
  type.device = cpu;
  type.iface.get_name = buffer_name;
  type.iface.get_alignment = [](ggml_backend_buffer_type_t /*type*/) {
    return Pages::page_bytes();
  };
  type.iface.get_alloc_size = [](ggml_backend_buffer_type_t /*type*/, const ggml_tensor* tensor) {
    return Pages::room_for(host->nbytes(tensor));
  };
  type.iface.alloc_buffer = [](ggml_backend_buffer_type_t self,
                               std::size_t bytes) -> ggml_backend_buffer_t {
    try {
      return host->backend_buffer_init(self, buffer_functions(), new WeightBuffer(bytes), bytes);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  };
  return type;
}

bool can_read_weights(const ggml_tensor& node) {
  return is_our_product(node) || std::ranges::all_of(node.src, [](const ggml_tensor* source) {
           return !is_in_weight_buffer(source) || is_readable(*source);
         });
}

ggml::cpu::tensor_traits* product_runner(const ggml_tensor& node) {
  return is_our_product(node) ? WeightBuffer::matrix_of(*node.src[0]) : nullptr;
}

}  // namespace qfuse::llama
