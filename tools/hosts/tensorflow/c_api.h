#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

// The part of TensorFlow's stable C API that the plug-in uses. It is looked up in the TensorFlow
// that has loaded the plug-in, so one binary serves every release.

namespace qfuse::tensorflow {

struct Status;
struct Tensor;
struct KernelBuilder;
struct KernelConstruction;
struct KernelContext;

struct StringView {
  const char* data;
  std::size_t size;
};

/// How TF_Buffer begins.
struct Buffer {
  const char* data;
  std::size_t size;
};

// NOLINTBEGIN(performance-enum-size): they are C's enums.
enum class Type : int {
  kInvalid = 0,
  kFloat = 1,
  kInt32 = 3,
  kQInt8 = 11,
  kQUInt8 = 12,
  kQInt32 = 13
};
enum class Code : int { kOk = 0, kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };
// NOLINTEND(performance-enum-size)

struct Api {
  template <typename... Values>
  using GetAttribute = void (*)(KernelConstruction*, const char* name, Values..., Status*);

  Status* (*new_status)();
  void (*delete_status)(Status*);
  void (*set_status)(Status*, Code, const char* message);
  Code (*code)(const Status*);
  const char* (*message)(const Status*);

  Buffer* (*all_ops)();
  void (*delete_buffer)(Buffer*);

  Type (*tensor_type)(const Tensor*);
  int (*rank)(const Tensor*);
  std::int64_t (*dimension)(const Tensor*, int axis);
  void* (*data)(const Tensor*);
  std::size_t (*byte_size)(const Tensor*);
  void (*delete_tensor)(Tensor*);

  KernelBuilder* (*new_builder)(const char* op, const char* device,
                                void* (*create)(KernelConstruction*),
                                void (*compute)(void*, KernelContext*), void (*destroy)(void*));
  void (*constrain_type)(KernelBuilder*, const char* attribute, Type, Status*);
  void (*set_priority)(KernelBuilder*, std::int32_t);
  void (*set_label)(KernelBuilder*, const char*);
  void (*register_builder)(const char* kernel, KernelBuilder*, Status*);

  StringView (*node_name)(KernelConstruction*);
  bool (*has_attribute)(KernelConstruction*, const char* name, Status*);
  GetAttribute<std::int32_t*, std::int32_t*> attribute_size;
  GetAttribute<std::int64_t*> integer;
  GetAttribute<std::int64_t*, int> integers;
  GetAttribute<float*> real;
  GetAttribute<unsigned char*> flag;
  GetAttribute<char*, std::size_t> text;
  GetAttribute<Type*> type;
  void (*fail_construction)(KernelConstruction*, Status*);

  int (*input_count)(KernelContext*);
  void (*get_input)(KernelContext*, int index, Tensor**, Status*);
  Type (*output_type)(KernelContext*, int index);
  Tensor* (*allocate_output)(KernelContext*, int index, Type, const std::int64_t* dimensions,
                             int rank, std::size_t bytes, Status*);
  void (*fail)(KernelContext*, Status*);
};

/// Null if no TensorFlow in the process has it.
void* find_symbol(const char* name);

/// Throws std::runtime_error if the process has no TensorFlow, or that lacks a function.
const Api& api();

struct Deleter {
  void operator()(Status* status) const { api().delete_status(status); }
  void operator()(Buffer* buffer) const { api().delete_buffer(buffer); }
  void operator()(Tensor* tensor) const { api().delete_tensor(tensor); }
};
template <typename T>
using Owned = std::unique_ptr<T, Deleter>;

/// Throws a qfuse::Error unless the status is kOk.
void check(const Owned<Status>& status);

}  // namespace qfuse::tensorflow
