// A library that binds driver symbols at load time, as cuBLAS does. One pointer is read-only, and one is writable.
#include <cuda.h>
#include <dlfcn.h>

extern "C" {
[[gnu::visibility("default")]] extern const auto linked = &cuInit;
[[gnu::visibility("default")]] void* looked_up = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
}
