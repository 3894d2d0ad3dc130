// Loads a plug-in that uses qfuse, calls it and unloads it at once, many times. This program links
// neither qfuse nor the C++ library, so nothing else keeps them loaded.

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static void* cycle(void* path) {
  void* plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (plugin == NULL) {
    puts(dlerror());
    exit(EXIT_FAILURE);
  }
  bool (*multiplies_rightly)(void) = (bool (*)(void))dlsym(plugin, "multiplies_rightly");
  if (!multiplies_rightly() || dlclose(plugin) != 0) exit(EXIT_FAILURE);
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 2) return EXIT_FAILURE;
  for (int round = 0; round < 50; ++round) {
    // A thread that exits after the unloading runs the destructors of its local state then.
    pthread_t thread;
    if (pthread_create(&thread, NULL, cycle, argv[1]) != 0) return EXIT_FAILURE;
    pthread_join(thread, NULL);
    cycle(argv[1]);
  }
  return EXIT_SUCCESS;
}
