// The driver is opened by its full path before the runtime loads it by name.
#include <dlfcn.h>

#include "kernels.cuh"

// expect nothing optional=silence
CASE(driver_by_path) {
  char directories[] = DRIVER_DIRECTORIES;
  void* driver = nullptr;
  for (char* directory = strtok(directories, ":"); directory != nullptr && driver == nullptr;
       directory = strtok(nullptr, ":")) {
    char path[256];
    snprintf(path, sizeof path, "%s/libcuda.so.1", directory);
    driver = dlopen(path, RTLD_NOW);
  }
  if (driver == nullptr) skip_case("the driver is not in a standard directory");
  CHECK(reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0));
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  print_buffer_digest(values);
}
