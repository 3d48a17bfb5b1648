#!/usr/bin/env python3
"""Runs tests/differential natively, under `run` and under `--guard`, alone and beside two busy processes.

Usage: differential.py [correct] [faults] [compile]. `compile` needs PyTorch and transformers.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/gpu-cases/differential"
MODES = {"native": None, "run": [], "guard": ["--guard"]}


@contextmanager
def start_neighbors():
    neighbors = [subprocess.Popen([PROGRAM, "busy", "600"], stdout=subprocess.PIPE) for _ in range(2)]
    try:
        assert all(neighbor.stdout.readline() == b"busy\n" for neighbor in neighbors)
        yield
    finally:
        for neighbor in neighbors:
            neighbor.kill()
            neighbor.wait()


def run_in_mode(options, mode, *command, timeout=60):
    with tempfile.TemporaryDirectory() as directory:
        wrapper = [] if MODES[mode] is None else [options.cuwarden, "run", *MODES[mode], "--"]
        environment = dict(
            os.environ, CUWARDEN_NO_RECOVERY="1", CUWARDEN_STATE_DIR=directory, TORCHINDUCTOR_CACHE_DIR=directory
        )
        arguments = ["timeout", "--kill-after=3", timeout, *wrapper, *command]
        return subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True, check=False)


def print_result(label, passed, result):
    print(
        f"{'ok  ' if passed else 'FAIL'} {label}: status {result.returncode}; {'; '.join(result.stdout.splitlines())}"
    )
    if not passed:
        print(result.stderr[-600:])
    return passed


def check_correct_programs(options):
    """Seed 1 has one thread, and seed 2 has three."""
    outcomes, call_count = [], 0
    for shared in False, True:
        with start_neighbors() if shared else nullcontext(), ThreadPoolExecutor(6 if shared else 1) as pool:
            cases = [(mode, seed) for mode in MODES for seed in (1, 2)]
            limits = options.calls, options.seconds
            results = pool.map(
                lambda case, limits=limits: run_in_mode(options, case[0], PROGRAM, case[1], *limits), cases
            )
            for (mode, seed), result in zip(cases, results, strict=True):
                label = f"{'shared' if shared else 'alone'} {mode} seed {seed}"
                outcomes.append(print_result(label, result.returncode == 0, result))
                call_count += sum(map(int, re.findall(r"calls: (\d+)", result.stdout))) if mode != "native" else 0
    print(f"{call_count:,} calls under cuwarden")
    return outcomes


def check_faults(options):
    """One faulting process at a time. Where the seed is a multiple of 3, kernels write host memory."""
    outcomes = []
    for shared in False, True:
        with start_neighbors() if shared else nullcontext():
            for mode in MODES:
                for index in range(options.faults if mode == "run" else options.faults // 3):
                    seed, fault = index + 1 + 100 * shared, "load" if index % 4 == 3 else "store"
                    result = run_in_mode(options, mode, PROGRAM, seed, 600, 10, fault, timeout=30)
                    was_killed = mode != "native" and seed % 3 == 0 and result.returncode in (-9, 137)
                    passed = "violation" not in result.stdout and ("last status: 700" in result.stdout or was_killed)
                    label = f"{'shared' if shared else 'alone'} {mode} {fault} seed {seed}"
                    outcomes.append(print_result(label, passed, result))
    return outcomes


def check_compiled_programs(options):
    script = Path(__file__).with_name("compiled_generate.py")
    with start_neighbors(), ThreadPoolExecutor(10) as pool:
        results = pool.map(lambda _: run_in_mode(options, "run", sys.executable, script, timeout=240), range(10))
        return [print_result("compiled generate()", result.returncode == 0, result) for result in results]


def main():
    parts = {"correct": check_correct_programs, "faults": check_faults, "compile": check_compiled_programs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["correct", "faults"])
    parser.add_argument("--cuwarden", default=ROOT / "build/bin/cuwarden")
    parser.add_argument("--calls", type=int, default=300_000, help="the limit for each correct run")
    parser.add_argument("--seconds", type=int, default=12, help="its time limit")
    parser.add_argument("--faults", type=int, default=9, help="how many seeds get a fault under `run`")
    options = parser.parse_args()
    outcomes = [outcome for part in options.parts for outcome in parts[part](options)]
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
