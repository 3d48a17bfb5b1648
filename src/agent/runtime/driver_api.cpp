#include "agent/runtime/driver_api.h"

#include <dlfcn.h>

#include <cstring>

#include "agent/runtime/api_call.h"
#include "trace/session.h"

namespace cuwarden::agent {

void* find_driver_symbol(const char* name) {
  static void* const driver = dlopen(std::strrchr(trace::kDriverLink, '/') + 1, RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (symbol == nullptr) dlerror();  // the program's next dlerror() must not report this failure
  // After late_attach.cpp, the driver's own table names the hooks.
  for (const Hook* hook = last_hook; hook != nullptr; hook = hook->next) {
    if (hook->replacement == symbol) return hook->real;
  }
  return symbol;
}

bool has_primary_context(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
  return active != 0;
}

int query_device_attribute(CUdevice_attribute attribute, CUdevice device) {
  int value = 0;
  DRIVER(cuDeviceGetAttribute)(&value, attribute, device);
  return value;
}

int query_function_attribute(CUfunction_attribute attribute, CUfunction function) {
  int value = 0;
  DRIVER(cuFuncGetAttribute)(&value, attribute, function);
  return value;
}

uint64_t query_pointer_attribute(CUpointer_attribute attribute, uint64_t address) {
  uint64_t value = 0;
  void* output = &value;
  DRIVER(cuPointerGetAttributes)(1, &attribute, &output, address);
  return value;
}

}  // namespace cuwarden::agent
