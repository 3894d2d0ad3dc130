#include "tools/onnxruntime/host.h"

#include <charconv>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "qfuse/limits.h"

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
  const std::optional<DataType> ours = data_type_of(type);
  if (!ours) {
    throw std::invalid_argument("an input has the ONNX type " + std::to_string(type) +
                                ", expected uint8, int8, int32 or float");
  }
  return {data, *ours, Shape(std::span(dims, rank))};
}

std::shared_ptr<const Context> shared_context(int threads, const std::string& trace_file) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, std::weak_ptr<const Context>> contexts;

  const std::scoped_lock lock(mutex);
  std::erase_if(contexts, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Context>& known = contexts[{threads, trace_file}];
  if (auto context = known.lock()) return context;
  auto context =
      std::make_shared<const Context>(ContextOptions{.threads = threads,
                                                     .threading = Threading::kHostCallback,
                                                     .parallel_for = &Call::parallel_for,
                                                     .trace_file = trace_file});
  known = context;
  return context;
}

}  // namespace

void check(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(api.ReleaseStatus)> owner(status, api.ReleaseStatus);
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
    default:
      return std::nullopt;
  }
}

int parse_threads(std::string_view entry, std::string_view text) {
  int threads = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), threads);
  if (error != std::errc() || end != text.end() || threads < 0 || threads > limits::kMaxThreads) {
    throw std::invalid_argument(std::string(entry) + " is '" + std::string(text) +
                                "', expected a number from 0 to " +
                                std::to_string(limits::kMaxThreads));
  }
  return threads;
}

std::optional<ConstTensorView> CustomNode::constant(std::size_t index) const {
  if (!has_input(index)) return std::nullopt;
  int is_constant = 0;
  const OrtValue* value = nullptr;
  check(api_, api_.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
  if (is_constant == 0) return std::nullopt;
  return to_view(api_, value);
}

bool CustomNode::has_input(std::size_t index) const {
  std::size_t count = 0;
  check(api_, api_.KernelInfo_GetInputCount(info_, &count));
  if (index >= count) return false;
  // An input that is left out has the empty name. The size counts the NUL.
  std::size_t name_size = 0;
  check(api_, api_.KernelInfo_GetInputName(info_, index, nullptr, &name_size));
  return name_size > 1;
}

std::int64_t CustomNode::integer(const char* attribute) const {
  std::int64_t value = 0;
  check(api_, api_.KernelInfoGetAttribute_int64(info_, attribute, &value));
  return value;
}

float CustomNode::real(const char* attribute) const {
  float value = 0;
  check(api_, api_.KernelInfoGetAttribute_float(info_, attribute, &value));
  return value;
}

void CustomNode::integers(const char* attribute, std::span<std::int64_t> values) const {
  std::size_t count = 0;
  check(api_, api_.KernelInfoGetAttributeArray_int64(info_, attribute, nullptr, &count));
  if (count != values.size()) {
    throw std::invalid_argument(std::string(attribute) + " has " + std::to_string(count) +
                                " values, expected " + std::to_string(values.size()));
  }
  check(api_, api_.KernelInfoGetAttributeArray_int64(info_, attribute, values.data(), &count));
}

std::shared_ptr<const Context> CustomNode::context() const {
  OrtKeyValuePairs* entries = nullptr;
  check(api_, api_.KernelInfo_GetConfigEntries(info_, &entries));
  const std::unique_ptr<OrtKeyValuePairs, decltype(api_.ReleaseKeyValuePairs)> owner(
      entries, api_.ReleaseKeyValuePairs);
  const char* threads = api_.GetKeyValue(entries, "qfuse.threads");
  const char* trace_file = api_.GetKeyValue(entries, "qfuse.trace_file");
  return shared_context(threads != nullptr ? parse_threads("qfuse.threads", threads) : 0,
                        trace_file != nullptr ? trace_file : "");
}

Call::Call(const OrtApi& api, OrtKernelContext* context) : api_(api), context_(context) {
  current_call = this;
}

Call::~Call() { current_call = nullptr; }

ConstTensorView Call::input(std::size_t index) const {
  const OrtValue* value = nullptr;
  check(api_, api_.KernelContext_GetInput(context_, index, &value));
  return to_view(api_, value);
}

void* Call::output(std::size_t index, const Shape& shape) const {
  OrtValue* value = nullptr;
  void* data = nullptr;
  check(api_, api_.KernelContext_GetOutput(context_, index, shape.begin(), shape.rank(), &value));
  check(api_, api_.GetTensorMutableData(value, &data));
  return data;
}

OrtAllocator* Call::allocator(const OrtMemoryInfo* memory) const {
  OrtAllocator* allocator = nullptr;
  check(api_, api_.KernelContext_GetAllocator(context_, memory, &allocator));
  return allocator;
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
  check(api, api.KernelContext_ParallelFor(current_call->context_, run, count, 0, &work));
}

}  // namespace qfuse::ort
