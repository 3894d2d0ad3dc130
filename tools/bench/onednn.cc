#include "tools/bench/onednn.h"

#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "qfuse/info.h"
#include "tools/bench/team.h"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#elif DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
#include <omp.h>
#endif

namespace qfuse::bench {
namespace {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_THREADPOOL

/// A TBB arena as oneDNN's thread pool.
class Runtime final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Runtime(int threads) : team_(threads) {}

  dnnl::stream make_stream(const dnnl::engine& engine) {
    return dnnl::threadpool_interop::make_stream(engine, this);
  }
  void enter(const std::function<void()>& work) const {
    dnnl_threadpool_interop_set_max_concurrency(team_.size());
    work();
  }

  [[nodiscard]] int get_num_threads() const override { return team_.size(); }
  [[nodiscard]] bool get_in_parallel() const override { return false; }
  [[nodiscard]] std::uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    team_.for_each(count, [&](int index) { task(index, count); });
  }

 private:
  Team team_;
};

#else

/// The other runtimes take their threads from where they are called.
class Runtime {
 public:
  explicit Runtime(int threads) : team_(threads) {}

  static dnnl::stream make_stream(const dnnl::engine& engine) { return dnnl::stream(engine); }
  void enter(const std::function<void()>& work) {
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
    omp_set_num_threads(team_.size());
    work();
#else
    team_.enter(work);
#endif
  }

 private:
  Team team_;
};

#endif

Desc image(const Tensor& nhwc) {
  return {{nhwc.shape[0], nhwc.shape[3], nhwc.shape[1], nhwc.shape[2]}, Type::u8, Tag::nhwc};
}

Desc matrix(const Tensor& tensor, Type type) {
  return {{tensor.shape[2], tensor.shape[3]}, type, Tag::ab};
}

Desc filter(const ProductData& data) {
  const Shape& hwio = data.weights.shape;
  if (data.groups == 1) return {{hwio[3], hwio[2], hwio[0], hwio[1]}, Type::s8, Tag::hwio};
  return {{data.groups, hwio[3] / data.groups, hwio[2], hwio[0], hwio[1]}, Type::s8, Tag::hwigo};
}

class HandHeld {
 public:
  HandHeld(const ProductData& data, const Tensor& output, int threads)
      : runtime_(threads), stream_(runtime_.make_stream(engine_)) {
    runtime_.enter([&] { build(data, output); });
  }

  [[nodiscard]] const std::string& implementation() const { return implementation_; }

  void run() {
    runtime_.enter([this] {
      // The C++ wrapper would copy the arguments from a map on every call.
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive_.get(), stream_.get(),
                                 static_cast<int>(arguments_.size()), arguments_.data()),
          "could not execute the primitive");
    });
  }

 private:
  void bind(int argument, const dnnl::memory& memory) {
    memories_.push_back(memory);
    arguments_.push_back({argument, memory.get()});
  }

  void bind(int argument, const Desc& desc, const Tensor& tensor) {
    tensors_.push_back(tensor);
    bind(argument, dnnl::memory(desc, engine_, tensor.data));
  }

  template <typename T>
  void bind_scalar(int argument, T value) {
    const Tensor tensor(kDataTypeOf<T>, {1});
    tensor.values<T>()[0] = value;
    bind(argument, {{1}, std::is_integral_v<T> ? Type::s32 : Type::f32, Tag::a}, tensor);
  }

  void quantize(dnnl::primitive_attr& attr, int argument, const Quantization& quantization) {
    attr.set_scales_mask(argument, 0);
    bind_scalar(DNNL_ARG_ATTR_SCALES | argument, quantization.scale);
    if (quantization.zero_point == 0) return;
    attr.set_zero_points_mask(argument, 0);
    bind_scalar(DNNL_ARG_ATTR_ZERO_POINTS | argument, quantization.zero_point);
  }

  dnnl::primitive_attr fusions(const ProductData& data, int weight_mask) {
    dnnl::primitive_attr attr;
    attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    quantize(attr, DNNL_ARG_SRC, data.input.quantization);
    quantize(attr, DNNL_ARG_DST, data.initial_output.quantization);
    attr.set_scales_mask(DNNL_ARG_WEIGHTS, weight_mask);
    bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
         {{data.weight_scales.shape[0]}, Type::f32, Tag::a}, data.weight_scales);
    dnnl::post_ops post_ops;
    if (data.spec.residual) {
      post_ops.append_sum(data.residual_quantization.scale, data.residual_quantization.zero_point);
    }
    if (!data.spec.linear) post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    attr.set_post_ops(post_ops);
    return attr;
  }

  static Tensor real_bias(const ProductData& data) {
    Tensor bias(DataType::kFloat32, data.bias.shape);
    for (std::int64_t o = 0; o < bias.shape[0]; ++o) {
      bias.values<float>()[o] = static_cast<float>(data.bias.values<std::int32_t>()[o]) *
                                data.input.quantization.scale *
                                data.weight_scales.values<float>()[o];
    }
    return bias;
  }

  void build(const ProductData& data, const Tensor& output) {
    // Without VNNI, a 1x1 convolution is oneDNN's fastest way to a matmul.
    const bool matmul = data.spec.is_matmul() && system_info().dot_products;
    const std::int64_t outputs = data.bias.shape[0];
    const Desc src = matmul ? matrix(data.input, Type::u8) : image(data.input);
    const Desc dst = matmul ? matrix(output, Type::u8) : image(output);
    const Desc plain = matmul ? matrix(data.weights, Type::s8) : filter(data);
    const Desc any(plain.get_dims(), Type::s8, Tag::any);
    const Desc bias =
        matmul ? Desc({1, outputs}, Type::f32, Tag::ab) : Desc({outputs}, Type::f32, Tag::a);
    dnnl::primitive_desc desc;
    if (matmul) {
      desc = dnnl::matmul::primitive_desc(engine_, src, any, bias, dst, fusions(data, 2));
    } else {
      const dnnl::memory::dims padding{data.spec.padding().height, data.spec.padding().width};
      desc = dnnl::convolution_forward::primitive_desc(
          engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, src,
          any, bias, dst, {data.spec.stride.height, data.spec.stride.width}, padding, padding,
          fusions(data, data.groups == 1 ? 1 : 3));
    }
    primitive_ = dnnl::primitive(desc);
    implementation_ = desc.impl_info_str();

    dnnl::memory weights(plain, engine_, data.weights.data);
    dnnl::memory packed(desc.weights_desc(0), engine_);
    dnnl::reorder(weights, packed).execute(stream_, weights, packed);
    stream_.wait();
    bind(DNNL_ARG_WEIGHTS, packed);
    bind(DNNL_ARG_SRC, src, data.input);
    bind(DNNL_ARG_DST, dst, output);
    bind(DNNL_ARG_BIAS, bias, real_bias(data));
    bind(DNNL_ARG_SCRATCHPAD, dnnl::memory(desc.scratchpad_desc(), engine_));
  }

  Runtime runtime_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  std::string implementation_;
  std::vector<Tensor> tensors_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace

Contender onednn_contender(const ProductData& data, int threads) {
  const Tensor output = data.initial_output.clone();
  forget_onednn_primitives();
  const double start = now();
  const auto held = std::make_shared<HandHeld>(data, output, threads);
  return {.run = [held] { held->run(); },
          .output = output,
          .implementation = held->implementation(),
          .setup_seconds = now() - start};
}

void forget_onednn_primitives() {
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(0);
  dnnl::set_primitive_cache_capacity(capacity);
}

}  // namespace qfuse::bench
