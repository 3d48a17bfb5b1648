// Declarations shared by the steps of the test program.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

// The arguments of one step, without its name.
struct Arguments : std::vector<std::string> {
  using vector::vector;
  std::string get_text(size_t index, const std::string& default_value = "") const {
    return index < size() ? at(index) : default_value;
  }
  long long get_number(size_t index, long long default_value = 0) const {
    return index < size() ? std::stoll(at(index), nullptr, 0) : default_value;
  }
};

using Steps = std::map<std::string, std::function<void(const Arguments&)>>;
const Steps& get_cuda_steps();

inline bool ignore_errors = false;
inline bool per_thread_stream = false;

// Prints a failure, and exits with 1 unless errors are ignored.
CUresult check_result(CUresult result, const char* call);

#ifdef LOOK_UP_DRIVER
void* find_driver_function(const char* name);
#define CALL(name, ...) \
  check_result(reinterpret_cast<decltype(&(name))>(find_driver_function(#name))(__VA_ARGS__), #name)
#else
#define CALL(name, ...) check_result(name(__VA_ARGS__), #name)
#endif
