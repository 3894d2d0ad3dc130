#include "tools/hosts/onnxruntime/host.h"

#include <span>
#include <stdexcept>
#include <string>

namespace qfuse::ort {
namespace {

// qfuse invokes its parallel-for on the thread that called the op, so this finds the caller's pool.
thread_local const Call* current_call = nullptr;

ConstTensorView to_view(const OrtApi& api, const OrtValue* value) {
  ONNXTensorElementDataType type{};
  const std::int64_t* dims = nullptr;
  std::size_t rank = 0;
  const void* data = nullptr;
  check(api, api.GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
  check(api, api.GetTensorData(value, &data));
  const std::optional<DataType> ours = carried_type_of(type);
  if (!ours) {
    throw std::invalid_argument("a tensor has the ONNX type " + std::to_string(type) +
                                ", expected uint8, int8, int32 or float");
  }
  return {data, *ours, Shape(std::span(dims, rank))};
}

}  // namespace

void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

std::optional<DataType> data_type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8:
      return DataType::kUInt8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8:
      return DataType::kInt8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
      return DataType::kInt32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return DataType::kFloat32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      return DataType::kFloat16;
    default:
      return std::nullopt;
  }
}

std::optional<DataType> carried_type_of(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) return kInt64;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL) return DataType::kUInt8;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16) return DataType::kFloat16;
  return data_type_of(type);
}

Owned<OrtSessionOptions> clone(const OrtApi& api, const OrtSessionOptions* options) {
  return own(api, api.ReleaseSessionOptions,
             [&](auto** copy) { return api.CloneSessionOptions(options, copy); });
}

Owned<OrtMemoryInfo> cpu_memory(const OrtApi& api) {
  return own(api, api.ReleaseMemoryInfo, [&](auto** memory) {
    return api.CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, memory);
  });
}

Call::Call(const OrtApi& api, OrtKernelContext* node, const Context& of_context)
    : context(of_context), api_(api), node_(node) {
  current_call = this;
}

Call::~Call() { current_call = nullptr; }

ConstTensorView Call::input(std::size_t index) const {
  const OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetInput(node_, index, &value));
  return to_view(api_, value);
}

void* Call::output(std::size_t index, DataType type, const Shape& shape) const {
  OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetOutput(node_, index, shape.begin(), shape.rank(), &value));
  const ConstTensorView given = to_view(api_, value);
  if (given.type != type || given.shape.elements() != shape.elements()) {
    throw std::logic_error(std::string("an output is ") + to_string(given.type) + " " +
                           to_string(given.shape) + ", expected " + to_string(type) + " " +
                           to_string(shape));
  }
  void* data = nullptr;
  check(api_, api_.GetTensorMutableData(value, &data));
  return data;
}

Owned<OrtAllocator> Call::allocator(const OrtMemoryInfo* memory) const {
  return own(api_, api_.ReleaseAllocator, [&](auto** allocator) {
    return api_.KernelContext_GetAllocator(node_, memory, allocator);
  });
}

const Call* Call::current() { return current_call; }

void Call::parallel_for(int count, void (*task)(void*, int), void* data) {
  // While a kernel is being made, ONNX Runtime lends no pool.
  if (current_call == nullptr) {
    for (int index = 0; index < count; ++index) task(data, index);
    return;
  }
  auto work = [task, data](std::size_t index) { task(data, static_cast<int>(index)); };
  const auto run = [](void* erased, std::size_t index) {
    (*static_cast<decltype(work)*>(erased))(index);
  };
  const OrtApi& api = current_call->api_;
  check(api, api.KernelContext_ParallelFor(current_call->node_, run, count, 0, &work));
}

}  // namespace qfuse::ort
