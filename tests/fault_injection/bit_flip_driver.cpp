// A driver wrapper that injects one bit flip. It loads the real or fake driver under the name libwrapped-driver.so.
// After launch number $FLIP_LAUNCH of the kernels with $FLIP_KERNEL in their name, it flips bit 5 of the byte at
// $FLIP_OFFSET in the first buffer among the arguments.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

void* find_wrapped_symbol(const char* name) {
  return dlsym(dlopen("libwrapped-driver.so", RTLD_LAZY | RTLD_NOLOAD), name);
}

#define WRAPPED(function) WRAPPED_AS(function, decltype(&(function)))
#define WRAPPED_AS(symbol, Type) reinterpret_cast<Type>(find_wrapped_symbol(#symbol))

std::string get_setting(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : "0"; }

CUdeviceptr find_first_buffer(CUfunction function, void** parameters) {
  size_t offset = 0, size = 0;
  for (size_t index = 0; WRAPPED(cuFuncGetParamInfo)(function, index, &offset, &size) == CUDA_SUCCESS; ++index) {
    for (size_t byte_offset = 0; byte_offset + 8 <= size; byte_offset += 8) {
      CUdeviceptr word = 0, start = 0;
      std::memcpy(&word, static_cast<char*>(parameters[index]) + byte_offset, 8);
      if (WRAPPED(cuMemGetAddressRange)(&start, nullptr, word) == CUDA_SUCCESS) return word;
    }
  }
  return 0;
}

CUresult flip_bit_after_launch(CUresult result, CUfunction function, CUstream stream, void** parameters) {
  static std::atomic<int> launch_count = 0;
  const char* name = "";
  if (WRAPPED(cuFuncGetName)(&name, function) != CUDA_SUCCESS) {
    WRAPPED(cuKernelGetFunction)(&function, reinterpret_cast<CUkernel>(function));
    WRAPPED(cuFuncGetName)(&name, function);
  }
  if (std::strstr(name, get_setting("FLIP_KERNEL").c_str()) == nullptr) return result;
  if (++launch_count != std::stoi(get_setting("FLIP_LAUNCH"))) return result;

  const CUdeviceptr address = find_first_buffer(function, parameters) + std::stoull(get_setting("FLIP_OFFSET"));
  char byte = 0;
  WRAPPED(cuStreamSynchronize)(stream);
  WRAPPED(cuMemcpyDtoH)(&byte, address, 1);
  WRAPPED(cuMemsetD8Async)(address, byte ^ 0x20, 1, stream);
  std::fprintf(stderr, "flipped a bit at %#llx\n", address);
  return result;
}

}  // namespace

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void** parameters, void** extra) {
  return flip_bit_after_launch(
      WRAPPED(cuLaunchKernel)(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra), function, stream,
      parameters);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  return flip_bit_after_launch(WRAPPED(cuLaunchKernelEx)(config, function, parameters, extra), function,
                               config->hStream, parameters);
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  const CUresult result = WRAPPED(cuGetProcAddress)(name, function, version, flags, status);
  if (result != CUDA_SUCCESS) return result;
  if (*function == find_wrapped_symbol("cuLaunchKernel")) *function = reinterpret_cast<void*>(&cuLaunchKernel);
  if (*function == find_wrapped_symbol("cuLaunchKernelEx")) *function = reinterpret_cast<void*>(&cuLaunchKernelEx);
  if (*function == find_wrapped_symbol("cuGetProcAddress_v2")) *function = reinterpret_cast<void*>(&cuGetProcAddress);
  return result;
}
