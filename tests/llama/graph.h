#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string_view>
#include <vector>

namespace qfuse::test {

/// Loads the back ends as llama.cpp's programs do, and so the plug-in in GGML_BACKEND_PATH.
inline ggml_backend_dev_t cpu_device() {
  static auto* const device = (ggml_backend_load_all(), ggml_backend_dev_by_name("CPU"));
  return device;
}

template <typename Function>
Function cpu_function(const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu_device()), name));
}

/// The plug-in's, or null if it has declined.
inline ggml_backend_buffer_type_t plugin_buffer_type() {
  auto* first = *cpu_function<ggml_backend_dev_get_extra_bufts_t>(
      "ggml_backend_dev_get_extra_bufts")(cpu_device());
  return first != nullptr && std::string_view(ggml_backend_buft_name(first)) == "CPU_QFUSE"
             ? first
             : nullptr;
}

/// Values in one of ggml's types, with what ggml itself reads back from them.
struct Stored {
  Stored(ggml_type type, std::int64_t row, const std::vector<float>& floats) : values(floats) {
    const std::int64_t rows = std::ssize(floats) / row;
    bytes.resize(ggml_row_size(type, row) * rows);
    ggml_quantize_chunk(type, floats.data(), bytes.data(), 0, rows, row, nullptr);
    if (type != GGML_TYPE_F32)
      ggml_get_type_traits(type)->to_float(bytes.data(), values.data(), std::ssize(values));
  }

  std::vector<std::uint8_t> bytes;
  std::vector<float> values;
};

class Graph {
 public:
  [[nodiscard]] ggml_context* weights() const { return weights_.get(); }
  [[nodiscard]] ggml_context* nodes() const { return nodes_.get(); }

  /// The nodes start as NaN.
  void allocate() {
    if (ggml_get_first_tensor(weights()) != nullptr)
      buffers_.emplace_back(
          ggml_backend_alloc_ctx_tensors_from_buft(weights(), plugin_buffer_type()));
    buffers_.emplace_back(ggml_backend_alloc_ctx_tensors(nodes(), backend_.get()));
    ggml_backend_buffer_clear(buffers_.back().get(), 0xFF);
  }

  /// Returns the values that the tensor then stands for.
  static std::vector<float> set(ggml_tensor* tensor, const std::vector<float>& floats) {
    const Stored stored(tensor->type, tensor->ne[0], floats);
    ggml_backend_tensor_set(tensor, stored.bytes.data(), 0, stored.bytes.size());
    return stored.values;
  }

  std::vector<float> random_values(const ggml_tensor* tensor) {
    std::vector<float> floats(ggml_nelements(tensor));
    for (float& value : floats) value = std::normal_distribution<float>()(random_);
    return floats;
  }

  std::vector<float> fill(ggml_tensor* tensor) { return set(tensor, random_values(tensor)); }

  std::vector<float> compute(ggml_tensor* node, int threads) {
    cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(backend_.get(),
                                                                             threads);
    ggml_cgraph* graph = ggml_new_graph_custom(nodes(), 16, false);
    ggml_build_forward_expand(graph, node);
    const std::uintmax_t before = trace_bytes();
    if (ggml_backend_graph_compute(backend_.get(), graph) != GGML_STATUS_SUCCESS) return {};
    ran_on_qfuse = trace_bytes() > before;
    std::vector<float> output(ggml_nelements(node));
    ggml_backend_tensor_get(node, output.data(), 0, ggml_nbytes(node));
    return output;
  }

  /// Whether qfuse's trace grew during the last compute().
  bool ran_on_qfuse = false;

 private:
  static std::uintmax_t trace_bytes() {
    const char* path = std::getenv("QFUSE_TRACE");
    return path != nullptr && std::filesystem::exists(path) ? std::filesystem::file_size(path) : 0;
  }

  ggml_backend_ptr backend_{ggml_backend_dev_init(cpu_device(), nullptr)};
  ggml_context_ptr weights_{ggml_init({1 << 16, nullptr, true})};
  ggml_context_ptr nodes_{ggml_init({1 << 20, nullptr, true})};
  std::vector<ggml_backend_buffer_ptr> buffers_;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): each run tests the same values
  std::mt19937 random_{1};
};

}  // namespace qfuse::test
