// The real driver. The agent's own calls go straight to it, never through the hooks.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>

namespace cuwarden::agent {

// Null if this driver has no such function.
void* find_driver_symbol(const char* name);

template <size_t N>
struct Literal {
  char chars[N];
  constexpr Literal(const char (&text)[N]) { std::copy_n(text, N, chars); }
};

template <Literal Name, class Signature>
struct DriverFunction;

template <Literal Name, class... Args>
struct DriverFunction<Name, CUresult(Args...)> {
  // Resolved when the agent loads. Later, dlsym would wait for any library constructor, which may be waiting for the
  // agent.
  static inline const auto function = reinterpret_cast<CUresult (*)(Args...)>(find_driver_symbol(Name.chars));

  static CUresult call(Args... args) { return function != nullptr ? function(args...) : CUDA_ERROR_NOT_SUPPORTED; }
};

// DRIVER(cuMemAlloc)(&pointer, size) calls the version that cuda.h declares.
#define DRIVER(function) DRIVER_AS(function, decltype(::function))
#define DRIVER_AS(symbol, ...) ::cuwarden::agent::DriverFunction<#symbol, __VA_ARGS__>::call

bool has_primary_context(CUdevice device);
int query_device_attribute(CUdevice_attribute attribute, CUdevice device);
int query_function_attribute(CUfunction_attribute attribute, CUfunction function);
uint64_t query_pointer_attribute(CUpointer_attribute attribute,
                                 uint64_t address);  // 0 if the driver does not know the address

// Makes a context current for a scope.
class ScopedContext {
 public:
  explicit ScopedContext(CUcontext context) {
    CUcontext current = nullptr;
    DRIVER(cuCtxGetCurrent)(&current);
    pushed_ = current != context && DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS;
  }
  ScopedContext(const ScopedContext&) = delete;
  ~ScopedContext() {
    CUcontext popped = nullptr;
    if (pushed_) DRIVER(cuCtxPopCurrent)(&popped);
  }

 private:
  bool pushed_;
};

// For a scope, this thread's queries and allocations cannot invalidate a capture on some other stream.
class ScopedRelaxedCaptureMode {
 public:
  ScopedRelaxedCaptureMode() { DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_); }
  ScopedRelaxedCaptureMode(const ScopedRelaxedCaptureMode&) = delete;
  ~ScopedRelaxedCaptureMode() { DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace cuwarden::agent
