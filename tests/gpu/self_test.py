#!/usr/bin/env python3
"""Measures `cuwarden check` on a real, idle GPU, and shows that it detects injected faults (docs/check.md).

Usage: tests/gpu/self_test.py BUILD [speed] [faults] [ptx] [shared] [repeat]

It needs the targets cuwarden and cuwarden-injected, and for `speed`, cuBLAS where the loader finds it.
"""

import ctypes
import json
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from ctypes import byref, c_float, c_size_t, c_void_p
from pathlib import Path

GIB = 1 << 30
BURN_SECONDS = 3
FAULTY_SM = 17
failed_claims = []


def report_check(claim, is_satisfied, evidence):
    print(f"{'ok  ' if is_satisfied else 'MISS'}  {claim}: {evidence}", flush=True)
    if not is_satisfied:
        failed_claims.append(claim)


def run_check(*options, injection=None):
    """Returns GPU 0's result, with the command's status and wall time, and the corrupted addresses."""
    binary = Path(sys.argv[1], "bin", "cuwarden-injected" if injection else "cuwarden")
    with tempfile.TemporaryDirectory() as state:
        log = Path(state, "injected-addresses")
        log.touch()
        env = dict(os.environ, CUWARDEN_STATE_DIR=state, INJECTED_FAULT=injection or "", INJECTED_FAULT_LOG=str(log))
        start_time = time.monotonic()
        completed = subprocess.run([binary, "check", "--gpu", "0", "--json", *options], env=env, stdout=subprocess.PIPE)
        elapsed_seconds = time.monotonic() - start_time
        corrupted_addresses = [int(line) for line in log.read_text().split()]
    return {
        **json.loads(completed.stdout)["gpus"][0],
        "status": completed.returncode,
        "seconds": elapsed_seconds,
        "corrupted_addresses": corrupted_addresses,
    }


def has_passed(result):
    return result["status"] == 0 and result["coverage"]["sms_tested"] == result["coverage"]["sms"] > 0


class Cuda:
    """Used in a worker process, so that its context is destroyed before the GPU is tested."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        context = c_void_p()
        self.call_driver("cuInit", 0)
        self.call_driver("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call_driver("cuCtxSetCurrent", context)

    def call_driver(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def allocate_random_bf16(self, size):
        data = b"".join(struct.pack("f", random.gauss(0, 1))[2:] for _ in range(1 << 19))
        address = c_void_p()
        self.call_driver("cuMemAlloc_v2", byref(address), c_size_t(size))
        for offset in range(0, size, len(data)):
            self.call_driver("cuMemcpyHtoD_v2", c_void_p(address.value + offset), data, c_size_t(len(data)))
        return address

    def measure_rates(self, operation, amount, seconds):
        """The rate of each batch of ten operations, after a first batch."""
        times = []
        while sum(times[1:]) < seconds:
            start_time = time.perf_counter()
            for _ in range(10):
                operation()
            self.call_driver("cuCtxSynchronize")
            times.append(time.perf_counter() - start_time)
        return [10 * amount / duration for duration in times[1:]]


def measure_peak_rates():
    """The rates of a device-to-device copy, and of cuBLAS's 8192^3 bf16 product of normal random numbers."""
    cuda, size, n = Cuda(), 2 * GIB, 8192
    a, b, c = cuda.allocate_random_bf16(size), cuda.allocate_random_bf16(size), cuda.allocate_random_bf16(2 * n * n)
    copies = cuda.measure_rates(lambda: cuda.call_driver("cuMemcpyDtoD_v2", b, a, c_size_t(size)), 2 * size, 0.3)
    blas, handle = ctypes.CDLL("libcublas.so.13"), c_void_p()
    assert blas.cublasCreate_v2(byref(handle)) == 0
    one, zero, bf16, fp32_sums = byref(c_float(1)), byref(c_float(0)), 14, 68

    def multiply_matrices():
        operands = (one, a, bf16, n, b, bf16, n, zero, c, bf16, n)
        assert blas.cublasGemmEx(handle, 1, 0, n, n, n, *operands, fp32_sums, -1) == 0

    return copies, cuda.measure_rates(multiply_matrices, 2 * n**3, BURN_SECONDS)


def check_speed():
    with ProcessPoolExecutor(1) as worker:
        copies, products = worker.submit(measure_peak_rates).result()
    result = run_check("--level", "memory")
    measured, coverage = result["measured"], result["coverage"]
    rate, copy = measured.get("memory_bytes_per_second", 0), statistics.median(copies)
    report_check("memory at 90% of a copy", rate >= 0.9 * copy, f"{rate / 1e9:.0f} of {copy / 1e9:.0f} GB/s")
    size, patterns = coverage["memory_bytes"] / GIB, coverage["memory_patterns"]
    report_check(
        "8 patterns over 78 GiB in 3 s",
        has_passed(result) and patterns >= 8 and result["seconds"] <= 3 * size / 78,
        f"{patterns} over {size:.1f} GiB in {measured.get('memory_seconds', 0):.2f} s, {result['seconds']:.2f} s total",
    )
    result = run_check("--duration", str(BURN_SECONDS))
    rate, best, sustained = result["measured"].get("tensor_flops", 0), max(products), statistics.harmonic_mean(products)
    report_check(
        "burn at 80% of cuBLAS",
        has_passed(result) and rate >= 0.8 * best,
        f"{rate / 1e12:.0f} TFLOP/s; cuBLAS {sustained / 1e12:.0f}, at best {best / 1e12:.0f}; {result['measured']}",
    )


def check_faults():
    def check_detection(injection, is_located):
        result = run_check(injection=injection)
        is_satisfied = (
            result["status"] == 1 and len(result["failures"]) == 1 and is_located(result["failures"][0], result)
        )
        report_check(
            f"{injection} is caught and located", is_satisfied, f"{result['summary']} ({result['seconds']:.1f} s)"
        )

    def make_sm_matcher(unit):
        return lambda failure, _: (failure["unit"], failure.get("sm")) == (unit, FAULTY_SM)

    def is_flip_located(failure, result):
        wrong_bits = int(failure["expected"], 16) ^ int(failure["found"], 16)
        return [int(failure["address"], 16)] == result["corrupted_addresses"] and wrong_bits == 1 << 41

    def is_alias_located(failure, result):
        pages = sorted(int(failure.get(key, "0"), 16) >> 21 << 21 for key in ("address", "aliases"))
        return pages == result["corrupted_addresses"]

    check_detection("flip", is_flip_located)
    check_detection("alias", is_alias_located)
    check_detection("nan", make_sm_matcher("fp32"))
    check_detection("wrong-sm", make_sm_matcher("tensor-bf16"))
    check_detection("last-bit", make_sm_matcher("special-functions"))
    check_detection("hang", make_sm_matcher("fp64"))


def check_ptx():
    """Tests the images for older drivers and GPUs. They run concurrently, which also tests each on a shared GPU."""
    images = ["ptx-75", "ptx-80", "ptx-89", "ptx-90a"]
    with ThreadPoolExecutor() as pool:
        for image, result in zip(images, pool.map(lambda image: run_check(injection=image), images), strict=True):
            evidence = f"{result['summary']}, {len(result['coverage']['units'])} units ({result['seconds']:.1f} s)"
            report_check(f"{image} passes", has_passed(result), evidence)


def hold_context():
    cuda, free, total = Cuda(), c_size_t(), c_size_t()
    cuda.call_driver("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value


def check_shared_gpu():
    with ProcessPoolExecutor(1) as other_process:
        free = other_process.submit(hold_context).result()
        result = run_check("--level", "memory")
    tested_bytes = result["coverage"]["memory_bytes"]
    report_check(
        "half beside a job",
        has_passed(result) and tested_bytes <= free / 2,
        f"{tested_bytes / GIB:.1f} of {free / GIB:.1f} GiB",
    )


def check_repeatability():
    results = [run_check() for _ in range(int(os.environ.get("REPEATS", 100)))]
    durations, pass_count = [result["seconds"] for result in results], sum(map(has_passed, results))
    report_check(
        "every quick test passes",
        pass_count == len(results),
        f"{pass_count} of {len(results)}; {results[-1]['summary']}",
    )
    report_check(
        "quick within 1 s",
        max(durations) <= 1,
        f"median {statistics.median(durations):.2f} s, slowest {max(durations):.2f} s",
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    parts = {
        "speed": check_speed,
        "faults": check_faults,
        "ptx": check_ptx,
        "shared": check_shared_gpu,
        "repeat": check_repeatability,
    }
    for name in sys.argv[2:] or parts:
        parts[name]()
    sys.exit(bool(failed_claims))
