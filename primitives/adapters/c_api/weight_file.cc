// The C functions of weight files.

#include "qfuse/weight_file.h"

#include "primitives/adapters/c_api/boundary.h"
#include "primitives/adapters/c_api/handles.h"

using namespace qfuse;
using namespace qfuse::c_api;

// NOLINTNEXTLINE(readability-identifier-naming)
struct qfuse_weight_file {
  WeightFile value;
};

namespace {

static_assert(QFUSE_OP_TRANSPOSED_CONVOLUTION == static_cast<int>(OpKind::kTransposedConvolution));

template <typename Handle, typename Method>
void load_op(const qfuse_weight_file* file, const qfuse_context* context, const char* name,
             Method method, Handle** op) {
  Handle*& result = cleared("op", op);
  result = new Handle{
      (required("file", file).value.*method)(context_of(context), &required("name", name))};
}

}  // namespace

qfuse_status qfuse_weight_file_open(const char* path, const char* model, qfuse_weight_file** file,
                                    qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_weight_file*& result = cleared("file", file);
    result = new qfuse_weight_file{WeightFile(&required("path", path), to_text(model))};
  });
}

qfuse_status qfuse_weight_file_open_buffer(const void* buffer, size_t bytes, const char* model,
                                           qfuse_weight_file** file, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_weight_file*& result = cleared("file", file);
    result = new qfuse_weight_file{
        WeightFile(std::span(static_cast<const std::byte*>(buffer), bytes), to_text(model))};
  });
}

void qfuse_weight_file_destroy(qfuse_weight_file* file) { delete file; }

qfuse_status qfuse_weight_file_ops(const qfuse_weight_file* file, qfuse_saved_op_visitor visit,
                                   void* user, qfuse_error* error) {
  return run(__func__, error, [&] {
    if (visit == nullptr) refuse("visit", "is null, expected a function");
    for (const SavedOpInfo& op : required("file", file).value.ops())
      visit(user, op.name.c_str(), static_cast<qfuse_op_kind>(op.kind));
  });
}

qfuse_status qfuse_weight_file_matmul(const qfuse_weight_file* file, const qfuse_context* context,
                                      const char* name, qfuse_matmul** op, qfuse_error* error) {
  return run(__func__, error, [&] { load_op(file, context, name, &WeightFile::matmul, op); });
}

qfuse_status qfuse_weight_file_convolution(const qfuse_weight_file* file,
                                           const qfuse_context* context, const char* name,
                                           qfuse_convolution** op, qfuse_error* error) {
  return run(__func__, error, [&] { load_op(file, context, name, &WeightFile::convolution, op); });
}

qfuse_status qfuse_weight_file_transposed_convolution(const qfuse_weight_file* file,
                                                      const qfuse_context* context,
                                                      const char* name,
                                                      qfuse_transposed_convolution** op,
                                                      qfuse_error* error) {
  return run(__func__, error,
             [&] { load_op(file, context, name, &WeightFile::transposed_convolution, op); });
}
