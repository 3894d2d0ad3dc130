#include "tools/hosts/python/core/module.h"

#include "tools/hosts/python/core/array.h"

NB_MODULE(_core, module) {
  using namespace qfuse::python;
  // The package keeps a context and the tables of types until the process ends.
  nb::set_leak_warnings(false);
  translate_errors();
  wait_for_calls_at_exit();
  bind_quantization(module);
  bind_context(module);
  bind_products(module);
  bind_weight_file(module);
  bind_elementwise(module);
  bind_attention(module);
  bind_tf(module);
  bind_floats(module);
  bind_quantize_weights(module);
}
