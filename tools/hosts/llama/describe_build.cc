// Writes the header that tells the plug-in which build of ggml is its own.
//
// Usage: qfuse-llama-describe LIBGGML VERSION COMMIT HEADER, where VERSION and COMMIT are those of
// the source tree.

#include <dlfcn.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <span>
#include <string_view>

#include "tools/hosts/llama/host.h"

int main(int count, char** values) try {
  using qfuse::llama::Unusable;
  const std::span arguments(values, count);
  if (count != 5) throw Unusable("expected LIBGGML VERSION COMMIT HEADER");
  void* library = dlopen(arguments[1], RTLD_LAZY);
  if (library == nullptr) throw Unusable(dlerror());
  const qfuse::llama::Ggml ggml(library);
  const auto build = qfuse::llama::Build::of(ggml);

  const std::string version = arguments[2];
  const std::string commit = arguments[3];
  const bool has_both_commits = commit != "unknown" && build.commit != "unknown";
  if (build.version.substr(0, build.version.find('-')) != version ||
      (has_both_commits && !commit.starts_with(build.commit))) {
    throw Unusable(std::string(arguments[1]) + " is ggml " + build.name() + ", but the source is " +
                   version + " (commit " + commit + "). Build llama.cpp again first.");
  }
  check_against_headers(ggml);

  std::ofstream header(arguments[4]);
  header.exceptions(std::ios::failbit | std::ios::badbit);
  header << "#define QFUSE_OWN_GGML " << std::quoted(build.version) << ", "
         << std::quoted(build.commit) << ", " << build.code_hash << "U" << '\n'
         << std::flush;
} catch (const std::exception& error) {
  std::cerr << "qfuse: " << error.what() << '\n';
  return 1;
}
