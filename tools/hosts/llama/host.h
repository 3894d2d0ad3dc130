#pragma once

#include <ggml-backend-impl.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <stdexcept>
#include <string>

namespace qfuse::llama {

/// Why the plug-in cannot work with some ggml.
struct Unusable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A function that `library` or one of its dependencies exports.
void* find_function(void* library, const char* name);

/// The functions of the host's ggml. Linking to them instead would bring a second ggml into a
/// process that has another one.
struct Ggml {
  /// Takes a handle of libggml.
  explicit Ggml(void* handle) : library(handle) {}

  void* library;
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
#define QFUSE_GGML_FUNCTION(name) \
  decltype(&ggml_##name) name =   \
      reinterpret_cast<decltype(&ggml_##name)>(find_function(library, "ggml_" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  QFUSE_GGML_FUNCTION(version);
  QFUSE_GGML_FUNCTION(commit);
  QFUSE_GGML_FUNCTION(abort);
  QFUSE_GGML_FUNCTION(op_name);
  QFUSE_GGML_FUNCTION(type_name);
  QFUSE_GGML_FUNCTION(nbytes);
  QFUSE_GGML_FUNCTION(get_type_traits);
  QFUSE_GGML_FUNCTION(backend_buffer_init);
  QFUSE_GGML_FUNCTION(backend_buft_is_host);
  QFUSE_GGML_FUNCTION(backend_reg_by_name);
  QFUSE_GGML_FUNCTION(backend_reg_dev_get);
  QFUSE_GGML_FUNCTION(backend_reg_get_proc_address);
#undef QFUSE_GGML_FUNCTION
};

/// A handle of the loaded program or library that holds this address.
void* library_at(const void* address);

/// What tells one build of ggml from another.
struct Build {
  static Build of(const Ggml& ggml);

  /// Whether its structures are known to be laid out like the other's.
  [[nodiscard]] bool is_like(const Build& other) const;
  [[nodiscard]] std::string name() const { return version + " (commit " + commit + ")"; }

  std::string version;
  /// "unknown" if the source was no Git checkout.
  std::string commit;
  /// Of libggml-base's machine code, which stays the same when it is installed or stripped.
  std::size_t code_hash;
};

/// Throws Unusable if the library numbers its ops otherwise than the headers of this build do.
void check_against_headers(const Ggml& ggml);

}  // namespace qfuse::llama
