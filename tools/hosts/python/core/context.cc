#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <new>

#include "qfuse/info.h"
#include "tools/hosts/python/core/module.h"
#include "tools/hosts/python/core/openmp.h"

namespace qfuse::python {
namespace {

using nb::handle;

/// Guarded by the GIL. It is never destroyed, since threads may outlive the interpreter.
const Context* default_context = nullptr;

ContextOptions to_options(const nb::dict& given) {
  const auto read = [&](auto convert, const char* name) { return convert(name, given[name]); };
  const auto threading =
      to_index("threading", given["threading"], {"own_arena", "calling_thread", "openmp"});
  ContextOptions options{
      .threads = to_int("threads", given["threads"], 0),
      .cache_capacity = read(to_count, "cache_capacity"),
      .cache_bytes = read(to_count, "cache_bytes"),
      .threading = threading == 1 ? Threading::kCallingThread : Threading::kOwnArena,
      .route = static_cast<Route>(
          to_index("route", given["route"], {"auto", "onednn", "onednn_matmul", "highway"})),
      .strict = read(to_flag, "strict"),
      .allow_saturation = read(to_flag, "allow_saturation"),
      .trace_file = read(to_text, "trace_file"),
      .scratch_bytes = read(to_count, "scratch_bytes"),
      .reproducible = read(to_flag, "reproducible"),
      .tuning_file = read(to_text, "tuning_file"),
      .kernel = read(to_text, "kernel"),
      .trace_bytes = read(to_count, "trace_bytes"),
      .keep_totals = read(to_flag, "keep_totals"),
      .warmup_file = read(to_text, "warmup_file"),
      .weight_file = read(to_text, "weight_file")};
  if (threading == 2) use_openmp(options);
  return options;
}

// The work runs on this thread, which keeps the GIL but for the ops that the work calls.
nb::object hold_threads(const Context& context, handle work) {
  nb::object result;
  context.hold_threads([&] { result = work(); });
  return result;
}

nb::tuple cache_stats(const Context& context) {
  const CacheStats s = context.cache_stats();
  return nb::make_tuple(s.hits, s.misses, s.evictions, s.build_seconds, s.entries, s.bytes,
                        s.capacity, s.byte_capacity, s.packs, s.repacks, s.lost_events,
                        s.scratch_bytes, static_cast<int>(s.tuning), s.warmed, s.loads);
}

nb::list cache_entries(const Context& context) {
  nb::list entries;
  for (const CacheEntryInfo& e : context.cache_entries()) {
    entries.append(nb::make_tuple(e.key, e.implementation, e.bytes, e.hits, e.build_seconds));
  }
  return entries;
}

nb::bytes as_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

nb::list totals(const Context& context) {
  nb::list rows;
  for (const EventTotal& t : without_gil([&] { return context.totals(); })) {
    rows.append(nb::make_tuple(static_cast<int>(t.kind), t.key, as_bytes(t.layer), t.implementation,
                               t.reference, t.repeated, t.count, t.seconds));
  }
  return rows;
}

void write_totals(const Context& context, handle path) {
  const std::string name = to_text("path", path);
  without_gil([&] { context.write_totals(name); });
}

void save_weights(const Context& context, handle path, handle model) {
  const std::string name = to_text("path", path);
  const std::string label = to_text("model", model);
  without_gil([&] { context.save_weights(name, label); });
}

nb::bytes swap_layer_name(handle name) {
  nb::bytes outer = as_bytes(layer_name());
  set_layer_name(to_text("name", name));
  return outer;
}

void resize_cache(const Context& context, handle capacity, handle bytes) {
  if (bytes.is_none()) return context.resize_cache(to_count("capacity", capacity));
  context.resize_cache(to_count("capacity", capacity), to_count("bytes", bytes));
}

nb::tuple describe_system() {
  const SystemInfo s = system_info();
  return nb::make_tuple(cpu_name(), s.onednn_version, s.onednn_runtime, s.onednn_isa,
                        s.dot_products, s.highway_target, s.tbb_version);
}

}  // namespace

Context to_context(handle value) {
  if (value.is_none()) {
    if (default_context == nullptr) default_context = new Context;
    return *default_context;
  }
  const Context* context = nullptr;
  if (!nb::try_cast(value, context)) refuse_type("context", value, "a qfuse.Context");
  return *context;
}

void bind_context(nb::module_& module) {
  nb::class_<Context> context(module, "Context");
  context
      .def(
          "__init__",
          [](Context* self, const nb::dict& options) {
            const ContextOptions given = to_options(options);
            without_gil([&] { new (self) Context(given); });
          },
          kInCall)
      .def(
          "__init__", [](Context* self) { new (self) Context(to_context(nb::none())); }, kInCall)
      .def("_threads", &Context::threads, kInCall)
      .def("_cache_stats", cache_stats, kInCall)
      .def("_cache_entries", cache_entries, kInCall)
      .def(
          "_tuning_report", [](const Context& self) { return as_bytes(self.tuning_report()); },
          kInCall)
      .def(
          "_warmup_report", [](const Context& self) { return as_bytes(self.warmup_report()); },
          kInCall)
      .def(
          "_weight_file_report",
          [](const Context& self) { return as_bytes(self.weight_file_report()); }, kInCall)
      .def("_totals", totals, kInCall)
      .def("_clear_cache", &Context::clear_cache, kInCall);
  define(context, "_hold_threads", hold_threads);
  define(context, "_resize_cache", resize_cache);
  define(context, "_write_totals", write_totals);
  define(context, "_save_weights", save_weights);
  define(module, "swap_layer_name", swap_layer_name);

  module.def("version", version, kInCall);
  module.def("system_info", describe_system, kInCall);
  module.def(
      "kernels",
      [] {
        nb::list names;
        for (const std::string_view name : kernels()) names.append(name);
        return names;
      },
      kInCall);
  define(
      module, "set_onednn_cache_capacity", +[](handle primitives) {
        return set_onednn_cache_capacity(to_int("primitives", primitives, 0));
      });
}

}  // namespace qfuse::python
