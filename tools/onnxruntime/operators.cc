// The entry point that tells ONNX Runtime of the operators in the domain "qfuse".

#include <array>
#include <memory>

#include "qfuse/export.h"
#include "tools/onnxruntime/host.h"
#include "tools/onnxruntime/kernels.h"

namespace qfuse::ort {
namespace {

ONNXTensorElementDataType input_type(const OrtCustomOp* /*op*/, std::size_t index) {
  if (index == kInputScale || index == kWeightScales) return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  if (index == kWeights) return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;  // Any type: the kernel checks it.
}

/// The output's type is part of an operator's name, since the inputs' types do not imply it.
class Operator : public OrtCustomOp {
 public:
  using Factory = std::unique_ptr<Kernel> (*)(const CustomNode&, DataType);

  Operator(const char* name, Factory factory, DataType type, ONNXTensorElementDataType onnx_type)
      : OrtCustomOp{}, name_(name), factory_(factory), type_(type), onnx_type_(onnx_type) {
    version = kApiVersion;
    GetName = [](const OrtCustomOp* op) { return self(op).name_; };
    GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
    GetStartVersion = [](const OrtCustomOp*) { return 1; };
    GetEndVersion = [](const OrtCustomOp*) { return 1; };

    GetInputTypeCount = [](const OrtCustomOp*) { return kInputCount; };
    GetInputType = input_type;
    GetInputCharacteristic = [](const OrtCustomOp*, std::size_t index) {
      return index == kBias ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
    };
    GetInputMemoryType = [](const OrtCustomOp*, std::size_t) { return OrtMemTypeDefault; };
    GetOutputTypeCount = [](const OrtCustomOp*) -> std::size_t { return 1; };
    GetOutputType = [](const OrtCustomOp* op, std::size_t) { return self(op).onnx_type_; };
    GetOutputCharacteristic = [](const OrtCustomOp*, std::size_t) { return INPUT_OUTPUT_REQUIRED; };

    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* instance) { delete static_cast<Instance*>(instance); };
  }

 private:
  struct Instance {
    const OrtApi& api;
    std::unique_ptr<Kernel> kernel;
  };

  static const Operator& self(const OrtCustomOp* op) { return *static_cast<const Operator*>(op); }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** instance) {
    return to_status(*api, [&] {
      *instance = new Instance{*api, self(op).factory_(CustomNode(*api, info), self(op).type_)};
    });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Instance& instance = *static_cast<const Instance*>(erased);
    return to_status(instance.api, [&] { instance.kernel->run(Call(instance.api, context)); });
  }

  const char* name_;
  Factory factory_;
  DataType type_;
  ONNXTensorElementDataType onnx_type_;
};

using Domain = std::unique_ptr<OrtCustomOpDomain, decltype(OrtApi::ReleaseCustomOpDomain)>;

Domain make_domain(const OrtApi& api) {
  using enum DataType;
  static const std::array operators{
      Operator("ConvToUInt8", make_convolution, kUInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
      Operator("ConvToInt8", make_convolution, kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
      Operator("MatMulToUInt8", make_matmul, kUInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
      Operator("MatMulToInt8", make_matmul, kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
      Operator("MatMulToInt32", make_matmul, kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
      Operator("MatMulToFloat", make_matmul, kFloat32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)};
  OrtCustomOpDomain* created = nullptr;
  check(api, api.CreateCustomOpDomain("qfuse", &created));
  Domain domain(created, api.ReleaseCustomOpDomain);
  for (const Operator& op : operators) check(api, api.CustomOpDomain_Add(created, &op));
  return domain;
}

}  // namespace
}  // namespace qfuse::ort

extern "C" QFUSE_API OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                  const OrtApiBase* base) {
  using namespace qfuse::ort;
  return with_api(base, [&](const OrtApi& api) {
    // Sessions borrow the domain, so it lives until the library is unloaded.
    static const Domain domain = make_domain(api);
    check(api, api.AddCustomOpDomain(options, domain.get()));
  });
}
