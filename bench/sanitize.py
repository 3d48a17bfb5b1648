#!/usr/bin/env python3
"""Measures `run --sanitize` on a real GPU, beside native and compute-sanitizer. It needs `ninja -C build all bench`.

Each mode has a waiting process. They warm up at the same time, and then alternate on each workload.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import geometric_mean, median

from overhead import SCRIPT_DIRECTORY, Worker

CUDA_KERNELS = ["axpy", "stencil", "transpose", "tiled-sgemm", "histogram", "gather", "pointer-array"]
LIBRARY_KERNELS = ["gemm-fp16", "gemm-bf16", "gemm-fp32", "gemv", "add", "layer-norm", "softmax", "sum"]
LIBRARY_KERNELS += ["flash-attention", "fused-adam", "triton-gemm", "triton-norm", "cudnn-convolution"]
PROGRAMS = ["torch-train", "torch-generate", "cupy", "jax-train"]
RUN_OPTIONS = {
    "run": [],
    "memory": ["--sanitize=memory"],
    "uninit": ["--sanitize=uninit"],
    "sanitize": ["--sanitize"],
    "budget": ["--sanitize", "--sanitize-budget=5%"],
}
MODES = ["control", *RUN_OPTIONS, "memcheck"]
DEFAULT_MODES = {"kernels": "memory,uninit,sanitize,memcheck", "programs": "run,memory,sanitize,budget"}

Samples = dict[str, list[list[float]]]  # by mode: the seconds and the checksum of each request


class ModeWorker(Worker):
    """A worker in one mode. It is killed if it exceeds the timeout."""

    def __init__(self, program: list[str], mode: str, options: argparse.Namespace) -> None:
        self.program, self.mode, self.options = program, mode, options
        self.directory = Path(tempfile.mkdtemp(dir=os.environ["CUWARDEN_STATE_DIR"]))
        self.is_ready = self.has_failed = False
        # Each process compiles its own CuPy kernels, so that start-up times are comparable.
        command = ["setsid", "env", f"CUPY_CACHE_DIR={self.directory}/cupy"]
        if mode in RUN_OPTIONS:
            command += [f"{options.build}/bin/cuwarden", "run", f"--out={self.directory}/out", *RUN_OPTIONS[mode], "--"]
        elif mode == "memcheck":
            command += ["compute-sanitizer", "--report-api-errors=no", "--print-limit=1"]
        super().__init__(command + program)

    @contextmanager
    def enforce_timeout(self) -> Iterator[None]:
        def kill_process_group() -> None:
            print(f"{self.mode} exceeded the timeout of {self.options.timeout} s")
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

        timer = threading.Timer(self.options.timeout, kill_process_group)
        timer.start()
        try:
            yield
        except BrokenPipeError:
            self.has_failed = True
        finally:
            timer.cancel()

    def wait_until_ready(self) -> None:
        if not self.is_ready:
            self.is_ready = True
            with self.enforce_timeout():
                self.read_result()

    def run_steps(self, workload: str, step_count: int) -> list[list[float]]:
        """Returns one sample, or none if the process has failed."""
        self.wait_until_ready()
        if not self.has_failed:
            with self.enforce_timeout():
                return [self.run_workload(f"{workload} {step_count}")]
        return []

    def wait_for_exit(self) -> bool:
        """Prints the findings and the coverage. Returns whether the process succeeded."""
        with self.enforce_timeout():
            self.process.communicate()
        with suppress(FileNotFoundError, json.JSONDecodeError):
            report = json.loads((self.directory / "out/report.json").read_text())
            summaries = [finding["summary"] for finding in report["findings"]]
            coverage = report.get("sanitize", {})
            kernels = [f"{entry['kernel']} ({entry['reason']})" for entry in coverage.pop("unchecked_kernels", [])]
            print(f"    {self.mode}: {len(summaries)} findings {summaries[:3]}, coverage {coverage}")
            if kernels:
                print(f"    {self.mode}: {len(kernels)} unchecked kernels:", ", ".join(kernels[:8]))
        if self.process.returncode:
            print(f"    {self.mode}: FAILED with status {self.process.returncode}")
        return self.process.returncode == 0


def get_used_gpu_mib() -> int:
    """Counts all processes and GPUs."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, timeout=10).split()))


class Part:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options = options
        self.modes = ["native", *(options.modes or DEFAULT_MODES[name]).split(",")]
        self.deadline = time.monotonic() + options.deadline
        self.ratios: dict[str, dict[str, float]] = defaultdict(dict)  # by mode, then by workload
        self.has_failed = False

    def start_workers(self, *program: object) -> list[ModeWorker]:
        return [ModeWorker(list(map(str, program)), mode, self.options) for mode in self.modes]

    def select_workloads(self, names: list[str]) -> list[str]:
        return [name for name in names if not self.options.workloads or name in self.options.workloads.split(",")]

    def is_past_deadline(self, workload: str) -> bool:
        if is_late := time.monotonic() > self.deadline:
            print(f"{workload:18} skipped: deadline exceeded")
        return bool(is_late)

    def stop_worker(self, worker: ModeWorker) -> None:
        self.has_failed |= not worker.wait_for_exit()

    @staticmethod
    def warm_up(workers: list[ModeWorker], workload: str) -> Samples:
        with ThreadPoolExecutor(len(workers)) as pool:
            return dict(pool.map(lambda worker: (worker.mode, worker.run_steps(workload, 1)), workers))

    def print_ratios(self, workload: str, samples: Samples) -> None:
        """The first sample is a warm-up, and counts only for its checksum."""
        native, cells = samples["native"], []
        for mode, mode_samples in samples.items():
            if len(mode_samples) < 2 or len(native) < 2:
                cells.append(f"{mode} FAILED")
                continue
            seconds, native_seconds = (median(sample[0] for sample in rows[1:]) for rows in (mode_samples, native))
            if mode == "native":
                cells.append(f"native {seconds * 1e3:8.3f} ms")
                continue
            self.ratios[mode][workload] = seconds / native_seconds
            is_identical = all(sample[1] == expected[1] for sample, expected in zip(mode_samples, native))
            self.has_failed |= not is_identical
            cells.append(f"{mode} {seconds / native_seconds:6.2f}x {'identical' if is_identical else 'DIFFERENT'}")
        print(f"{workload:18}", "  ".join(cells))

    def measure_kernels(self) -> None:
        groups = [
            (self.start_workers(*program), selected)
            for program, names in (
                ([self.options.build / "bench/sanitize_kernels"], CUDA_KERNELS),
                ([sys.executable, SCRIPT_DIRECTORY / "sanitize_kernels.py"], LIBRARY_KERNELS),
            )
            if (selected := self.select_workloads(names))
        ]
        for workers, names in groups:
            for name in names:
                if self.is_past_deadline(name):
                    continue
                for index, worker in enumerate(workers):
                    if worker.has_failed and worker.mode != "memcheck":  # which takes too long to start again
                        self.stop_worker(worker)
                        workers[index] = ModeWorker(worker.program, worker.mode, self.options)
                samples = self.warm_up(workers, name)
                for round_index in range(self.options.rounds):
                    for worker in workers:
                        if worker.mode != "memcheck" or round_index == 0:
                            samples[worker.mode] += worker.run_steps(name, 2 if worker.mode == "memcheck" else 10)
                self.print_ratios(name, samples)
            for worker in workers:
                self.stop_worker(worker)

    def measure_program(self, name: str, workers: list[ModeWorker]) -> None:
        samples = self.warm_up(workers, name)
        if samples["native"]:
            # Every mode runs the same steps, so that their outputs can be compared.
            calibration = {worker.mode: worker.run_steps(name, 2) for worker in workers}["native"]
            step_count = max(1, round(self.options.round_seconds / calibration[0][0])) if calibration else 1
            for worker in workers * self.options.rounds:
                samples[worker.mode] += worker.run_steps(name, step_count)
        self.print_ratios(name, samples)
        first_seconds = {mode: rows[0][0] for mode, rows in samples.items() if rows}
        native_seconds = first_seconds.pop("native", float("nan"))
        cells = (f"{mode} {seconds - native_seconds:+.2f} s" for mode, seconds in first_seconds.items())
        print(f"    start-up, from the imports through the first step: native {native_seconds:.2f} s", *cells, sep=", ")

    def measure_programs(self) -> None:
        script = SCRIPT_DIRECTORY / "sanitize_programs.py"
        groups = {name: self.start_workers(sys.executable, script, name) for name in self.select_workloads(PROGRAMS)}
        for workers in groups.values():
            for worker in workers:
                worker.wait_until_ready()
        for name, workers in groups.items():
            if not self.is_past_deadline(name):
                self.measure_program(name, workers)
            # The frameworks cache freed memory, so what a process releases at exit is its peak.
            used_mib, released_mib = get_used_gpu_mib(), {}
            for worker in workers:
                self.stop_worker(worker)
                released_mib[worker.mode] = used_mib - (used_mib := get_used_gpu_mib())
            if (native_mib := released_mib["native"]) > 0:
                cells = (f"{mode} {mib} MiB ({mib / native_mib:.2f}x)" for mode, mib in released_mib.items())
                print("    GPU memory, with the context:", ", ".join(cells))

    def print_summary(self) -> None:
        memory, memcheck = self.ratios["memory"], self.ratios["memcheck"]
        self.ratios["memcheck / memory"] = {name: memcheck[name] / memory[name] for name in memory.keys() & memcheck}
        for label, ratios in self.ratios.items():
            if ratios:
                names = sorted(ratios, key=ratios.__getitem__)
                extremes = (f"{ratios[name]:.2f}x ({name})" for name in (names[0], names[-1]))
                mean = geometric_mean(ratios.values())
                print(f"{label}: geometric mean {mean:.2f}x of {len(ratios)}, from {' to '.join(extremes)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=list(DEFAULT_MODES), help="kernels, programs or both")
    add("--modes", help=f"some of {','.join(MODES)}, beside native (default: {DEFAULT_MODES}); control is native again")
    add("--workloads", help=f"some of {', '.join(CUDA_KERNELS + LIBRARY_KERNELS + PROGRAMS)}")
    add("--rounds", type=int, default=3, help="of each workload in each mode")
    add("--round-seconds", type=float, default=0.4, help="the native duration of a round of a program")
    add("--timeout", type=float, default=40, help="seconds for one request to a process")
    add("--deadline", type=float, default=float("inf"), help="seconds of a part after which no workload is started")
    add("--build", type=Path, default=SCRIPT_DIRECTORY.parent / "build")
    options = parser.parse_args()
    if unknown := (set(options.parts) - set(DEFAULT_MODES)) | (set((options.modes or "run").split(",")) - set(MODES)):
        parser.error(f"no such part or mode: {', '.join(unknown)}")

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    has_failed = False
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(CUWARDEN_STATE_DIR=state, CUWARDEN_NO_RECOVERY="1")
        # The first use validates --sanitize, which is not part of a program's start-up time.
        subprocess.run([options.build / "bin/cuwarden", "run", "--sanitize", "--", "true"], check=True)
        for name in options.parts:
            start, part = time.monotonic(), Part(name, options)
            getattr(part, f"measure_{name}")()
            part.print_summary()
            print(f"({name} took {time.monotonic() - start:.1f} s)")
            has_failed |= part.has_failed
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
