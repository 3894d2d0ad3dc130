#include "tools/hosts/llama/host.h"

#include <dlfcn.h>
#include <link.h>

#include <functional>
#include <span>
#include <string_view>

namespace qfuse::llama {
namespace {

/// Of the loaded segment that holds this address.
std::size_t hash_of_segment(const void* address) {
  struct Search {
    std::uintptr_t address;
    std::string_view bytes;
  } search{reinterpret_cast<std::uintptr_t>(address), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD && wanted.address - start < segment.p_filesz) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
            wanted.bytes = {reinterpret_cast<const char*>(start), segment.p_filesz};
          }
        }
        return 0;
      },
      &search);
  return std::hash<std::string_view>()(search.bytes);
}

}  // namespace

void* find_function(void* library, const char* name) {
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) {
    throw Unusable(std::string("ggml does not export ") + name +
                   ". It is too old, or was built without BUILD_SHARED_LIBS.");
  }
  return function;
}

void* library_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) == 0 ? nullptr : dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

Build Build::of(const Ggml& ggml) {
  const std::string commit = ggml.commit();
  // Git calls a checkout dirty as soon as it has been copied.
  return {ggml.version(), commit.substr(0, commit.find("-dirty")),
          hash_of_segment(reinterpret_cast<const void*>(ggml.version))};
}

bool Build::is_like(const Build& other) const {
  return version == other.version && commit == other.commit &&
         (commit != "unknown" || code_hash == other.code_hash);
}

void check_against_headers(const Ggml& ggml) {
  // The earlier op comes first, since a library with fewer ops would read past its table.
  if (std::string_view(ggml.op_name(GGML_OP_MUL_MAT)) != "MUL_MAT" ||
      std::string_view(ggml.op_name(GGML_OP_FLASH_ATTN_EXT)) != "FLASH_ATTN_EXT") {
    throw Unusable("ggml " + Build::of(ggml).name() + " does not match the plug-in's headers.");
  }
}

}  // namespace qfuse::llama
