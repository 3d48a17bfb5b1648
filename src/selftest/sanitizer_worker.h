// The process that runs the kernels of sanitizer_cases.h. The caller never loads the driver, so a wrong encoding cannot
// terminate a context of the job.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cuwarden::selftest {

inline constexpr const char* kSanitizerWorkerCommand = "validate-child";
inline constexpr std::string_view kSanitizerKernelPrefix = "kernel ";

// Both write to standard output, and return an exit status. After a failure, the last line gives the reason.

// Prints "SM NAME (PCI ADDRESS)" for each device that CUDA may use, in its order. Creates no context.
int print_cuda_architectures();

// Prints kSanitizerKernelPrefix and the name before each kernel. A failure before the first is not the sanitizer's.
int run_sanitizer_cases(int ordinal);

}  // namespace cuwarden::selftest
