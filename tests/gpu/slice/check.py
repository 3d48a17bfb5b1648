#!/usr/bin/env python3
"""Checks --slice on a real GPU against native runs of the same PTX. Needs nvcc, and takes about 35 s.

Usage: check.py [CUWARDEN]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.cu")
MAX_BUSY_SECONDS = 0.2
MAX_SLOWDOWN = 1.03


def read_output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure_kernels(*command):
    rows = (line.split() for line in read_output(*command).splitlines())
    return {name: (digest, float(seconds), float(busy_seconds)) for name, digest, seconds, busy_seconds in rows}


def check_kernels(cuwarden, program):
    unsliced = measure_kernels(program)
    sliced = measure_kernels(cuwarden, "run", "--slice=100ms", "--", program)
    print(f"{'kernel':18} {'unsliced':>8} {'longest busy':>12} {'sliced':>8} {'longest busy':>12}  results")
    passed = True
    for name, (digest, seconds, busy_seconds) in unsliced.items():
        new_digest, new_seconds, new_busy_seconds = sliced[name]
        is_within_limits = (
            new_digest == digest and new_busy_seconds <= MAX_BUSY_SECONDS and new_seconds <= MAX_SLOWDOWN * seconds
        )
        print(
            f"{name:18} {seconds:6.3f} s {busy_seconds * 1e3:9.0f} ms {new_seconds / seconds:7.3f}x"
            f" {new_busy_seconds * 1e3:9.0f} ms  {'identical' if new_digest == digest else 'DIFFERENT'}"
            f"{'' if is_within_limits else '  FAILED'}"
        )
        passed &= is_within_limits
    return passed


def list_overruns(cuwarden, program, out):
    read_output(cuwarden, "run", "--slice=2ms", "--out", out, "--", program, "increment")
    return [finding["summary"] for finding in json.loads((out / "report.json").read_text())["findings"]]


def check_assertion(cuwarden, program):
    """The driver must print the block that failed, although it is in a late slice."""
    command = [cuwarden, "run", "--slice=100ms", "--", program, "assert"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    passed = "block: [77,250,0]" in result.stdout
    print("a failed assert names its block" if passed else f"FAILED: a failed assert printed\n{result.stdout}")
    return passed


def main():
    cuwarden = sys.argv[1] if len(sys.argv) > 1 else "cuwarden"
    sm = read_output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()[0].replace(".", "")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        builds = [
            subprocess.Popen(
                ["nvcc", "-std=c++20", "-O2", f"-arch=compute_{sm}", code, SOURCE, "-o", directory / program]
            )
            for program, code in [("with_ptx", f"-code=sm_{sm},compute_{sm}"), ("without_ptx", f"-code=sm_{sm}")]
        ]
        if any([build.wait() for build in builds]):
            return 2
        # This kernel cannot time itself. But it overruns the budget exactly when it cannot be sliced.
        unsliced, sliced = (
            list_overruns(cuwarden, directory / variant, directory / f"{variant}.out")
            for variant in ("without_ptx", "with_ptx")
        )
        print(f"(*number)++ in 65000 x 60 blocks of 512: without PTX {unsliced}, with PTX {sliced}", flush=True)
        passed = [check(cuwarden, directory / "with_ptx") for check in (check_kernels, check_assertion)]
        return 0 if all(passed) and unsliced and not sliced else 1


if __name__ == "__main__":
    sys.exit(main())
