#include "agent/record/cupy_pool.h"

#include <dlfcn.h>

#include <atomic>

namespace cuwarden::agent {
namespace {

// During a capture, cudaMallocAsync would add nodes to the user's graph.
constexpr const char* kBypassCupyPool = R"(exec(compile('''
try:
    import cupy
    pool = cupy.get_default_memory_pool()
    def allocate(size):
        return (pool.malloc if cupy.cuda.get_current_stream().is_capturing() else cupy.cuda.malloc_async)(size)
    if cupy.cuda.get_allocator() == pool.malloc:
        cupy.cuda.set_allocator(allocate)
except Exception:
    pass
''', '<cuwarden>', 'exec'), {}))";

int run_python(void* source) {
  const auto run = reinterpret_cast<int (*)(const char*, void*)>(dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags"));
  run(static_cast<const char*>(source), nullptr);
  return 0;
}

}  // namespace

// CuPy has no setting for this, so the script is scheduled as a pending call of the interpreter.
void bypass_cupy_pool() {
  static std::atomic<bool> is_scheduled = false;
  if (is_scheduled.exchange(true)) return;
  const auto schedule = reinterpret_cast<int (*)(int (*)(void*), void*)>(dlsym(RTLD_DEFAULT, "Py_AddPendingCall"));
  if (schedule != nullptr) schedule(run_python, const_cast<char*>(kBypassCupyPool));
}

}  // namespace cuwarden::agent
