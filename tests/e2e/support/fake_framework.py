"""A minimal GPU framework. Like PyTorch, it loads the driver on import and initializes CUDA on first use."""

import ctypes
import functools

driver = ctypes.CDLL("libcuda.so.1")
module_image = b"no code"  # a real driver requires a valid image


@functools.cache
def initialize_cuda():
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module = ctypes.c_void_p(), ctypes.c_void_p()
    check_result(cuda.cuInit(0))
    check_result(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check_result(cuda.cuCtxSetCurrent(context))
    check_result(cuda.cuModuleLoadData(ctypes.byref(module), module_image))
    return cuda, module


def check_result(error):
    if error:
        raise RuntimeError(f"CUDA error {error}")


def launch_kernel(name, *arguments):
    cuda, module = initialize_cuda()
    kernel = ctypes.c_void_p()
    check_result(cuda.cuModuleGetFunction(ctypes.byref(kernel), module, name.encode()))
    values = [ctypes.c_longlong(argument) for argument in arguments]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    check_result(cuda.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, None, pointers, None))


def wait_for_gpu():
    check_result(initialize_cuda()[0].cuCtxSynchronize())


def run_kernel():
    launch_kernel("empty")
    wait_for_gpu()


def inject_fault():
    """Launches a kernel that faults. Returns before the fault, since launches are asynchronous."""
    launch_kernel("misaligned", 1, 777)
