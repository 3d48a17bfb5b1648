#include "diagnose/queries/cuda_errors.h"

#include <algorithm>
#include <format>

namespace cuwarden::diagnose {
namespace {

constexpr std::string_view kRunCommand = "cuwarden run -- COMMAND";
constexpr std::string_view kSanitizeCommand = "cuwarden run --sanitize -- COMMAND";
constexpr std::string_view kStatusCommand = "cuwarden status";
constexpr std::string_view kCheckCommand = "cuwarden check --level memory";
constexpr std::string_view kCapabilityCommand = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv";

using enum Kind;

constexpr CudaError kCudaErrors[] = {
    {700, "IllegalAddress", "ILLEGAL_ADDRESS", "illegal memory access", illegal_address,
     "A kernel used an address that is not mapped: an index out of range, or a freed, null or host pointer.",
     kSanitizeCommand},
    {719, "LaunchFailure", "LAUNCH_FAILED", "unspecified launch failure", launch_failed,
     "A kernel faulted while it ran. Most often it used a bad address or trapped; now and then the GPU is at fault.",
     kRunCommand},
    {710, "Assert", "ASSERT", "device-side assert triggered", assertion,
     "An assert in a kernel failed. In PyTorch that is usually an index, token or class label out of range.",
     kRunCommand},
    {716, "MisalignedAddress", "MISALIGNED_ADDRESS", "misaligned address", misaligned,
     "A kernel accessed N bytes at an address that is no multiple of N. Look for a pointer cast to a wider type.",
     kRunCommand},
    {702, "LaunchTimeout", "LAUNCH_TIMEOUT", "launch timed out", launch_timeout,
     "A kernel ran for seconds on a GPU that drives a display, and the watchdog terminated it. Split it with --slice, "
     "use a "
     "GPU with no display, or move the display to integrated graphics.",
     "cuwarden run --slice -- COMMAND"},
    {714, "HardwareStackError", "HARDWARE_STACK_ERROR", "hardware stack error", stack_overflow,
     "A GPU thread overflowed or corrupted its call stack.", kRunCommand},
    {715, "IllegalInstruction", "ILLEGAL_INSTRUCTION", "an illegal instruction was encountered", illegal_instruction,
     "A kernel ran something that is no valid instruction: a bad function pointer, or code built for another GPU.",
     kRunCommand},
    {717, "InvalidAddressSpace", "INVALID_ADDRESS_SPACE", "not supported on global/shared address space",
     illegal_address,
     "A kernel applied an operation to the wrong kind of memory, such as an atomic to a local variable.", kRunCommand},
    {718, "InvalidPc", "INVALID_PC", "invalid program counter", illegal_instruction,
     "A kernel jumped to an address with no code: a bad function pointer, or an overwritten stack.", kRunCommand},
    {721, "TensorMemoryLeak", "TENSOR_MEMORY_LEAK", "tensor memory not completely freed", launch_failed,
     "A kernel ended while it still held tensor memory.", kRunCommand},
    {214, "ECCUncorrectable", "ECC_UNCORRECTABLE", "uncorrectable ECC error", cuda_error,
     "The GPU's memory lost data. This is the hardware's fault, not the program's.", kCheckCommand},
    {220, "NvlinkUncorrectable", "NVLINK_UNCORRECTABLE", "uncorrectable NVLink error", cuda_error,
     "A link between GPUs lost data. This is the hardware's fault, not the program's.", kStatusCommand},
    {226, "Contained", "CONTAINED", "access of peer GPU memory over nvlink or a hardware error", cuda_error,
     "The GPU contained an exception: an invalid access to a peer GPU's memory over NVLink, or a hardware error.",
     kStatusCommand},
    {810, "MpsClientTerminated", "MPS_CLIENT_TERMINATED", "MPS client has been terminated by the server", cuda_error,
     "The MPS server terminated this client's context, usually on an administrator's terminate_client command.",
     kStatusCommand},
    {911, "ExternalDevice", "EXTERNAL_DEVICE", "external entity outside of CUDA", cuda_error,
     "A device other than the GPU reported an error, so the data that it shares with CUDA is invalid.", kRunCommand},
    {2, "MemoryAllocation", "OUT_OF_MEMORY", "out of memory", out_of_memory,
     "The GPU had too little free memory for an allocation. This program holds too much, or another process does: a "
     "stopped or "
     "orphaned job is a common one.",
     kStatusCommand},
    {701, "LaunchOutOfResources", "LAUNCH_OUT_OF_RESOURCES", "too many resources requested for launch", launch_failed,
     "A block needs more registers than an SM has. Use fewer threads in a block, or __launch_bounds__.", kRunCommand},
    {9, "InvalidConfiguration", "", "invalid configuration argument", launch_failed,
     "A launch's grid or block is empty or too large. A block has at most 1,024 threads.", kRunCommand},
    {720, "CooperativeLaunchTooLarge", "COOPERATIVE_LAUNCH_TOO_LARGE", "too many blocks in cooperative launch",
     launch_failed, "A cooperative launch needs all its blocks on the GPU at once, and they do not fit.", kRunCommand},
    {209, "NoKernelImageForDevice", "NO_BINARY_FOR_GPU", "no kernel image is available", launch_failed,
     "The program or library has no code for this GPU. Build it for this architecture, or install a build that has it.",
     kCapabilityCommand},
    {98, "InvalidDeviceFunction", "", "invalid device function", launch_failed,
     "The kernel was not compiled for this GPU's architecture, or the pointer is not a kernel.", kCapabilityCommand},
    {200, "InvalidKernelImage", "INVALID_IMAGE", "device kernel image is invalid", cuda_error,
     "The GPU code is corrupted, or comes from a toolkit that is too new for the driver.", kCapabilityCommand},
    {218, "InvalidPtx", "INVALID_PTX", "PTX JIT compilation failed", cuda_error,
     "The driver could not compile the program's PTX, which may be meant for a newer GPU.", kCapabilityCommand},
    {222, "UnsupportedPtxVersion", "UNSUPPORTED_PTX_VERSION", "PTX was compiled with an unsupported toolchain",
     cuda_error, "The PTX is newer than the driver. Update the driver, or build for this GPU's own architecture.",
     kCapabilityCommand},
    {35, "InsufficientDriver", "", "driver version is insufficient", cuda_error,
     "The driver is missing, or older than the CUDA version that the program was built with.", kStatusCommand},
    {34, "StubLibrary", "STUB_LIBRARY", "driver is a stub library", cuda_error,
     "The program loaded the toolkit's stub of libcuda. Remove the stubs directory from LD_LIBRARY_PATH.",
     kStatusCommand},
    {100, "NoDevice", "NO_DEVICE", "no CUDA-capable device is detected", cuda_error,
     "CUDA sees no GPU: CUDA_VISIBLE_DEVICES hides it, a container lacks it, or the driver lost it.", kStatusCommand},
    {101, "InvalidDevice", "INVALID_DEVICE", "invalid device ordinal", cuda_error,
     "The program asked for a GPU that it cannot see. CUDA_VISIBLE_DEVICES renumbers GPUs from 0.", kStatusCommand},
    {46, "DevicesUnavailable", "DEVICE_UNAVAILABLE", "busy or unavailable", cuda_error,
     "Another process has the GPU in exclusive mode, or the GPU needs a reset.", kStatusCommand},
    {3, "InitializationError", "NOT_INITIALIZED", "initialization error", cuda_error,
     "CUDA could not start. A child made by fork after its parent used CUDA cannot use it.", kStatusCommand},
    {802, "SystemNotReady", "SYSTEM_NOT_READY", "system not yet initialized", cuda_error,
     "On a machine with NVSwitch, Fabric Manager is not running or not ready.", kStatusCommand},
    {803, "SystemDriverMismatch", "SYSTEM_DRIVER_MISMATCH", "unsupported display driver / cuda driver", cuda_error,
     "The driver's library and kernel module differ, as after an update with no reboot.", kStatusCommand},
    {804, "CompatNotSupportedOnDevice", "COMPAT_NOT_SUPPORTED_ON_DEVICE", "forward compatibility was attempted",
     cuda_error, "The driver's library is newer than its kernel module: reboot after an update, or remove cuda-compat.",
     kStatusCommand},
    {900, "StreamCaptureUnsupported", "STREAM_CAPTURE_UNSUPPORTED", "not permitted when stream is capturing",
     cuda_error, "Something waited, allocated or copied synchronously while a graph was being captured.", kRunCommand},
    {901, "StreamCaptureInvalidated", "STREAM_CAPTURE_INVALIDATED", "previous error during capture", cuda_error,
     "An earlier call invalidated the capture of a graph.", kRunCommand},
    {709, "ContextIsDestroyed", "CONTEXT_IS_DESTROYED", "context is destroyed", cuda_error,
     "A stream, event or module was used after its context was destroyed or reset.", kRunCommand},
    {400, "InvalidResourceHandle", "INVALID_HANDLE", "invalid resource handle", cuda_error,
     "A stream, event or kernel was destroyed already, or belongs to another GPU.", kRunCommand},
    {201, "DeviceUninitialized", "INVALID_CONTEXT", "invalid device context", cuda_error,
     "The calling thread has no current context.", kRunCommand},
    {1, "InvalidValue", "INVALID_VALUE", "invalid argument", cuda_error,
     "An argument was out of range: a copy that overruns its buffer, a bad pointer, or a launch with an empty grid, "
     "too "
     "many threads or too much shared memory.",
     kRunCommand},
    {999, "Unknown", "UNKNOWN", "unknown error", cuda_error,
     "The driver is in a bad state. After a suspend, reloading nvidia_uvm usually fixes it.", kStatusCommand},
};

}  // namespace

std::span<const CudaError> list_cuda_errors() { return kCudaErrors; }

const CudaError* find_cuda_error(int code) {
  const auto* found = std::ranges::find(kCudaErrors, code, &CudaError::code);
  return found == std::end(kCudaErrors) ? nullptr : found;
}

std::string format_error_label(int code) {
  const CudaError* error = find_cuda_error(code);
  return error != nullptr ? std::format("error {} ({})", code, error->message) : std::format("error {}", code);
}

}  // namespace cuwarden::diagnose
