"""Queries the CUDA driver for its initialization state and for sticky errors."""

from __future__ import annotations

import ctypes
import os

# Success, a missing driver or context, and a stream capture in progress.
_NON_STICKY_RESULTS = {0, 3, 4, 201, 709, *range(900, 911)}


def _get_loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def _count_gpus(cuda: ctypes.CDLL) -> int:
    count = ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def is_cuda_initialized() -> bool:
    cuda = _get_loaded_driver()
    return cuda is not None and _count_gpus(cuda) > 0


def _wait_for_primary_context(cuda: ctypes.CDLL, gpu: int) -> int:
    flags, active, context = ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
    cuda.cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(active))
    if not active:
        return 0
    error: int = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)
    if error != 0:
        return error
    error = cuda.cuCtxPushCurrent_v2(context)
    if error == 0:
        error = cuda.cuCtxSynchronize()
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(gpu)
    return int(error)


def find_sticky_error() -> int | None:
    """Synchronizes the current context and the primary contexts. Returns the first sticky error, if any."""
    cuda = _get_loaded_driver()
    if cuda is None:
        return None
    results = [cuda.cuCtxSynchronize(), *(_wait_for_primary_context(cuda, gpu) for gpu in range(_count_gpus(cuda)))]
    return next((error for error in results if error not in _NON_STICKY_RESULTS), None)
