// The fake driver's kernels are host functions, found by name. A file in kernels/ adds one like this:
//
//   const Kernel kFill("fill", +[](const Launch& launch, float* out, int n) { ... });
//
// It runs once for the whole grid, on its stream's thread. Device memory is host memory.
#pragma once

// Exports every entry point that the fake defines.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <array>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

namespace cuwarden::fake {

struct Context;
struct Kernel;

// What a kernel throws to fault.
struct Fault {
  CUresult error = CUDA_ERROR_ILLEGAL_ADDRESS;
  std::string dump;  // a recorded dump in tests/fixtures/dumps, without ".core"; empty if the driver writes none
  bool is_last_store = false;  // the kernel appears to finish before the fault is detected
};

struct Launch {
  const Kernel* kernel = nullptr;
  Context* context = nullptr;
  int gpu = 0;                         // nvidia-smi's index
  const std::string* image = nullptr;  // the cubin, fatbin or PTX that the kernel was loaded from
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  std::vector<std::byte> arguments;

  // Whether a GPU could access this range without a fault.
  bool can_access(const void* address, size_t bytes) const;

  // The GPU keeps pinned memory's pages even if the host maps something else at their address.
  void* get_gpu_view(void* address) const;

  // Occupies the GPU for `duration`, at most 15 s. Returns false as soon as the context has a sticky error.
  bool run_for(std::chrono::nanoseconds duration) const;
};

struct Kernel {
  struct Parameter {
    size_t offset;
    size_t size;
  };

  template <typename... Arguments>
  Kernel(const char* symbol, void (*function)(const Launch&, Arguments...)) : name(symbol) {
    (add_parameter(sizeof(Arguments), alignof(Arguments)), ...);
    body = [this, function](const Launch& launch) {
      std::tuple<Arguments...> values;
      std::apply(
          [&](auto&... value) {
            [[maybe_unused]] auto parameter = parameters.begin();
            ((std::memcpy(&value, &launch.arguments[parameter->offset], parameter->size), ++parameter), ...);
            function(launch, value...);
          },
          values);
    };
    get_registry().push_back(this);
  }

  static std::vector<const Kernel*>& get_registry();

  const char* name;  // a mangled name is also found by its unqualified name
  std::vector<Parameter> parameters;
  size_t argument_bytes = 0;
  std::function<void(const Launch&)> body;

 private:
  void add_parameter(size_t size, size_t alignment) {
    parameters.push_back({(argument_bytes + alignment - 1) / alignment * alignment, size});
    argument_bytes = parameters.back().offset + size;
  }
};

}  // namespace cuwarden::fake
