// The wheel's TBB calls this in place of dlopen. It asks for its optional parts by their usual
// names, and would get those of any other TBB in the process. Without them it uses malloc.
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

void* qfuse_tbb_dlopen(const char* file, int flags) {
  if (file && (strstr(file, "libtbb") || strstr(file, "libtcm") || strstr(file, "libirml"))) {
    return NULL;
  }
  return dlopen(file, flags);
}
