#include "qfuse/weight_file.h"

#include <nanobind/stl/string.h>

#include <memory>
#include <new>
#include <string>

#include "tools/hosts/python/core/module.h"

namespace qfuse::python {
namespace {

using nb::handle;

// The last op may be destroyed by a thread that does not hold the GIL.
void release_buffer(Py_buffer* view) {
  const InCall call;
  const WithGil held;
  PyBuffer_Release(view);
  delete view;
}

void open_weight_file(WeightFile* self, handle path, handle buffer, handle model) {
  const std::string label = to_text("model", model);
  if (!path.is_none()) {
    new (self) WeightFile(to_text("source", path), label);
    return;
  }
  const std::shared_ptr<Py_buffer> view(new Py_buffer{}, release_buffer);
  if (PyObject_GetBuffer(buffer.ptr(), view.get(), PyBUF_SIMPLE) != 0) {
    PyErr_Clear();
    refuse_type("source", buffer, "a path, or contiguous bytes");
  }
  new (self)
      WeightFile(std::span(static_cast<const std::byte*>(view->buf), view->len), label, view);
}

nb::object load_saved(const WeightFile& file, handle context, handle name, handle kind) {
  const Context owner = to_context(context);
  const std::string label = to_text("name", name);
  const auto load = [&](auto method) {
    return nb::cast(without_gil([&] { return (file.*method)(owner, label); }));
  };
  const auto wanted = static_cast<OpKind>(to_int("kind", kind, 0));
  if (wanted == OpKind::kMatMul) return load(&WeightFile::matmul);
  return wanted == OpKind::kConvolution ? load(&WeightFile::convolution)
                                        : load(&WeightFile::transposed_convolution);
}

}  // namespace

void bind_weight_file(nb::module_& module) {
  nb::class_<WeightFile> file(module, "WeightFile");
  define(file, "__init__", open_weight_file);
  define(file, "load", load_saved);
  file.def(
      "ops",
      [](const WeightFile& self) {
        nb::list ops;
        for (const SavedOpInfo& op : self.ops()) {
          const bool in_blocks = op.kind == OpKind::kMatMul && self.has_block_weights(op.name);
          ops.append(nb::make_tuple(op.name, static_cast<int>(op.kind), in_blocks));
        }
        return ops;
      },
      kInCall);
}

}  // namespace qfuse::python
