// The CUDA errors that invalidate a context: every later call in it returns the same code. The agent, the self-test and
// the diagnosis all use this table. The driver API and the runtime API use the same codes.
#pragma once

#include <algorithm>

namespace cuwarden::trace {

// Can also be the synchronous result of one call, which leaves the context usable. It is sticky if a wait returns it.
inline constexpr int kExternalDeviceError = 911;

struct StickyError {
  int code;
  bool raised_by_gpu = true;  // false if another process or device invalidated the context
};

inline constexpr StickyError kStickyErrors[] = {
    {214},                          // CUDA_ERROR_ECC_UNCORRECTABLE
    {220},                          // CUDA_ERROR_NVLINK_UNCORRECTABLE
    {226},                          // CUDA_ERROR_CONTAINED
    {700},                          // CUDA_ERROR_ILLEGAL_ADDRESS
    {702},                          // CUDA_ERROR_LAUNCH_TIMEOUT
    {710},                          // CUDA_ERROR_ASSERT
    {714},                          // CUDA_ERROR_HARDWARE_STACK_ERROR
    {715},                          // CUDA_ERROR_ILLEGAL_INSTRUCTION
    {716},                          // CUDA_ERROR_MISALIGNED_ADDRESS
    {717},                          // CUDA_ERROR_INVALID_ADDRESS_SPACE
    {718},                          // CUDA_ERROR_INVALID_PC
    {719},                          // CUDA_ERROR_LAUNCH_FAILED
    {721},                          // CUDA_ERROR_TENSOR_MEMORY_LEAK
    {810, false},                   // CUDA_ERROR_MPS_CLIENT_TERMINATED
    {kExternalDeviceError, false},  // CUDA_ERROR_EXTERNAL_DEVICE
};

// Returns null if `code` is not sticky.
constexpr const StickyError* find_sticky_error(int code) {
  const auto* found = std::ranges::find(kStickyErrors, code, &StickyError::code);
  return found == std::end(kStickyErrors) ? nullptr : found;
}

constexpr bool is_sticky_error(int code) { return find_sticky_error(code) != nullptr; }

}  // namespace cuwarden::trace
