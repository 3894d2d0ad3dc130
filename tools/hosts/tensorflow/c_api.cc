#include "tools/hosts/tensorflow/c_api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "qfuse/error.h"

namespace qfuse::tensorflow {
namespace {

/// Converts to any pointer to a function.
class Symbol {
 public:
  explicit Symbol(const char* name) : address_(find_symbol(name)) {
    if (address_ == nullptr) {
      throw std::runtime_error(std::string("this process has no TensorFlow 2 with ") + name);
    }
  }

  template <typename Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address_);
  }

 private:
  void* address_;
};

}  // namespace

void* find_symbol(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  // Python loads TensorFlow's libraries without making their symbols global.
  for (const char* library :
       {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2", "libtensorflow.so.2"}) {
    if (address != nullptr) break;
    if (void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD)) address = dlsym(handle, name);
  }
  return address;
}

const Api& api() {
  static const Api found{.new_status = Symbol("TF_NewStatus"),
                         .delete_status = Symbol("TF_DeleteStatus"),
                         .set_status = Symbol("TF_SetStatus"),
                         .code = Symbol("TF_GetCode"),
                         .message = Symbol("TF_Message"),
                         .all_ops = Symbol("TF_GetAllOpList"),
                         .delete_buffer = Symbol("TF_DeleteBuffer"),
                         .tensor_type = Symbol("TF_TensorType"),
                         .rank = Symbol("TF_NumDims"),
                         .dimension = Symbol("TF_Dim"),
                         .data = Symbol("TF_TensorData"),
                         .byte_size = Symbol("TF_TensorByteSize"),
                         .delete_tensor = Symbol("TF_DeleteTensor"),
                         .new_builder = Symbol("TF_NewKernelBuilder"),
                         .constrain_type = Symbol("TF_KernelBuilder_TypeConstraint"),
                         .set_priority = Symbol("TF_KernelBuilder_Priority"),
                         .set_label = Symbol("TF_KernelBuilder_Label"),
                         .register_builder = Symbol("TF_RegisterKernelBuilder"),
                         .node_name = Symbol("TF_OpKernelConstruction_GetName"),
                         .has_attribute = Symbol("TF_OpKernelConstruction_HasAttr"),
                         .attribute_size = Symbol("TF_OpKernelConstruction_GetAttrSize"),
                         .integer = Symbol("TF_OpKernelConstruction_GetAttrInt64"),
                         .integers = Symbol("TF_OpKernelConstruction_GetAttrInt64List"),
                         .real = Symbol("TF_OpKernelConstruction_GetAttrFloat"),
                         .flag = Symbol("TF_OpKernelConstruction_GetAttrBool"),
                         .text = Symbol("TF_OpKernelConstruction_GetAttrString"),
                         .type = Symbol("TF_OpKernelConstruction_GetAttrType"),
                         .fail_construction = Symbol("TF_OpKernelConstruction_Failure"),
                         .input_count = Symbol("TF_NumInputs"),
                         .get_input = Symbol("TF_GetInput"),
                         .output_type = Symbol("TF_ExpectedOutputDataType"),
                         .allocate_output = Symbol("TF_AllocateOutput"),
                         .fail = Symbol("TF_OpKernelContext_Failure")};
  return found;
}

void check(const Owned<Status>& status) {
  const Code code = api().code(status.get());
  if (code == Code::kOk) return;
  throw Error(
      code == Code::kResourceExhausted ? ErrorCode::kOutOfMemory : ErrorCode::kInvalidArgument, "",
      api().message(status.get()));
}

}  // namespace qfuse::tensorflow
