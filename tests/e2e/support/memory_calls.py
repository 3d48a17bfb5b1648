"""Driver memory calls for test programs in Python, and `run_program`, which runs one under cuwarden."""

import ctypes
import sys
import textwrap
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path

MIB = 1 << 20


def run_program(fake, source, flags=("--guard",), env=None):
    """Runs `source` with this module's names imported. The result's `report` is report.json."""
    script = fake.directory / "program.py"
    script.write_text("from memory_calls import *\n" + textwrap.dedent(source))
    env = {"PYTHONPATH": Path(__file__).parent, **(env or {})}
    result = fake.run_cuwarden("run", "--out", fake.output_directory, *flags, "--", sys.executable, script, env=env)
    result.report = fake.read_report()
    return result


def call_driver(name, *arguments, library=None):
    import fake_framework

    cuda = fake_framework.initialize_cuda()[0]
    fake_framework.check_result(getattr(library or cuda, name)(*arguments))


def allocate_buffer(size, in_stream_order=False):
    address = c_uint64()
    call_driver(
        *(
            ("cuMemAllocAsync", byref(address), c_size_t(size), None)
            if in_stream_order
            else ("cuMemAlloc_v2", byref(address), c_size_t(size))
        )
    )
    return address.value


def free_buffer(address, in_stream_order=False):
    call_driver(
        *(("cuMemFreeAsync", c_uint64(address), None) if in_stream_order else ("cuMemFree_v2", c_uint64(address)))
    )


def write_word(address, value):
    call_driver("cuMemcpyHtoD_v2", c_uint64(address), byref(ctypes.c_uint32(value)), c_size_t(4))


def read_word(address):
    value = ctypes.c_uint32()
    call_driver("cuMemcpyDtoH_v2", byref(value), c_uint64(address), c_size_t(4))
    return value.value


def get_default_pool():
    pool = ctypes.c_void_p()
    call_driver("cuDeviceGetDefaultMemPool", byref(pool), 0)
    return pool


def load_mpi():
    return ctypes.CDLL("libmpi.so.40")


def allocate_mapped_slab(size=2 * MIB):
    """As PyTorch does for an expandable segment."""
    address, handle = c_uint64(), c_uint64()
    properties, access = (ctypes.c_int * 8)(1, 0, 1), (ctypes.c_int * 3)(1, 0, 3)
    call_driver("cuMemAddressReserve", byref(address), c_size_t(size), c_size_t(0), c_uint64(0), c_uint64(0))
    call_driver("cuMemCreate", byref(handle), c_size_t(size), properties, c_uint64(0))
    call_driver("cuMemMap", address, c_size_t(size), c_size_t(0), handle, c_uint64(0))
    call_driver("cuMemSetAccess", address, c_size_t(size), access, c_size_t(1))
    return address.value
