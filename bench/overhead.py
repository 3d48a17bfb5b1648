#!/usr/bin/env python3
"""Measures the overhead of cuwarden and compute-sanitizer on a real GPU. It needs `ninja -C build all bench`.

Each mode has a waiting process, and they alternate on each workload, so that drift affects them equally.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
CUDA_WORKLOADS = "launch launch+wait launch+event streaming stencil graph churn churn-async 8-threads"
MODES = ["native", "control", "run", "no-dump", "guard", "sanitizer", "baseline", "baseline-guard"]
MIB = 1 << 20


class Worker:
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def read_result(self) -> list[float]:
        for line in self.process.stdout or []:
            if line.startswith("result"):
                return [float(token) for token in line.split()[1:]]
        raise BrokenPipeError

    def run_workload(self, workload: str) -> list[float]:
        print(workload, file=self.process.stdin)
        return self.read_result()


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.modes: list[str] = list(dict.fromkeys(["native", *options.modes.split(",")]))
        self.cuda_program = [str(options.build / "bench/workloads")]
        self.samples: dict[str, list[dict[str, float]]] = defaultdict(list)  # by workload, then by mode
        self.failed = False
        self.random = random.Random(1)
        run = [str(options.build / "bin/cuwarden"), "run"]
        self.prefix = {
            "native": [],
            "control": [],  # native again, which shows the noise
            "run": [*run, "--"],
            "no-dump": [*run, "--no-dump", "--"],
            "guard": [*run, "--guard", "--"],
            "sanitizer": ["compute-sanitizer"],
            "baseline": [options.baseline, "run", "--"],
            "baseline-guard": [options.baseline, "run", "--guard", "--"],
        }

    @contextmanager
    def start_workers(self, program: list[str], with_sanitizer: bool = False) -> Iterator[dict[str, Worker]]:
        started = {m: Worker(self.prefix[m] + program) for m in self.modes if with_sanitizer or m != "sanitizer"}
        alive = dict(started)
        self.run_on_workers(alive, "")
        yield alive
        for worker in started.values():
            worker.process.communicate()

    def run_on_workers(self, workers: dict[str, Worker], workload: str) -> dict[str, list[float]]:
        """An empty workload waits until each is ready. A worker that dies is dropped, and the others continue."""
        results = {}
        for mode in self.random.sample(list(workers), len(workers)):
            try:
                results[mode] = workers[mode].run_workload(workload) if workload else workers[mode].read_result()
            except BrokenPipeError:
                print(f"FAILED: {mode} died in {workload or 'start-up'}")
                self.failed = True
                del workers[mode]
        return results

    def run_rounds(self, workers: dict[str, Worker], workloads: list[str], rounds: int) -> None:
        """The first round is a warm-up. compute-sanitizer is so slow that it gets only one more."""
        for workload in workloads:
            active_workers = dict(workers)
            for round_index in range(rounds + 1):
                results = self.run_on_workers(active_workers, workload)
                if round_index:
                    self.samples[workload].append({mode: seconds for mode, (seconds,) in results.items()})
                    active_workers.pop("sanitizer", None)

    def measure_cuda(self) -> None:
        # Address layout and core placement vary the time by a few percent, so several processes are sampled.
        for generation in range(self.options.processes):
            with self.start_workers(self.cuda_program, with_sanitizer=generation == 0) as workers:
                self.run_rounds(workers, self.options.workloads.replace(",", " ").split(), self.options.rounds)

    def measure_torch(self) -> None:
        with self.start_workers(
            [sys.executable, str(SCRIPT_DIRECTORY / "training.py")], with_sanitizer=True
        ) as workers:
            for batch in (2, 32):
                peaks = self.run_on_workers({m: w for m, w in workers.items() if m != "sanitizer"}, f"memory-{batch}")
                cells = (f"{m} {peak / MIB:.0f} MiB ({peak / peaks['native'][0]:.2f}x)" for m, (peak,) in peaks.items())
                print(f"torch-{batch}, peak GPU memory beyond the context:", ", ".join(cells))
                self.run_rounds(workers, [f"torch-{batch}"], self.options.processes * self.options.rounds)

    def measure_startup(self) -> None:
        for label, program, rounds in (("no CUDA", ["true"], 15), ("one launch", self.cuda_program, 7)):
            times = defaultdict(list)
            for mode in [mode for mode in self.modes if mode != "sanitizer"] * rounds:
                start = time.perf_counter()
                subprocess.run(self.prefix[mode] + program, input=b"", stdout=subprocess.DEVNULL, check=True)
                times[mode].append(1e3 * (time.perf_counter() - start))
            cells = (f"{mode} {median(ms):.1f} ms (least {min(ms):.1f})" for mode, ms in times.items())
            print(f"start to exit, {label}:", ", ".join(cells))

    def measure_wait(self) -> None:
        with self.start_workers(self.cuda_program) as workers:
            workers.pop("guard", None)
            rounds = [self.run_on_workers(workers, "long-wait") for _ in range(self.options.rounds)]
            for mode in workers:
                share, latency = (median(results[mode][i] for results in rounds) for i in (0, 1))
                print(
                    f"1 s wait, {mode}: {share:.1%} of a core, returns {latency * 1e3:.3f} ms after the release", end=""
                )
                print(f" (the first: {rounds[0][mode][0]:.1%}, {rounds[0][mode][1] * 1e3:.3f} ms)")

    def measure_memory(self) -> None:
        with self.start_workers(self.cuda_program) as workers:
            (native,) = workers["native"].run_workload("resident")
            for launch_count in range(100_000, self.options.launches + 1, 100_000):
                extra = workers["run"].run_workload("resident")[0] - native
                if launch_count == 100_000 or launch_count % 1_000_000 == 0:
                    print(f"resident beyond native after {launch_count:,} launches: {extra / MIB:.1f} MiB", flush=True)

    def measure_buffers(self) -> None:
        with self.start_workers(self.cuda_program) as workers:
            for mode, (seconds, held_bytes) in self.run_on_workers(workers, "buffers").items():
                print(f"100,000 live buffers, {mode}: {seconds:.2f} s, {held_bytes / MIB:.0f} MiB of GPU memory")

    def print_table(self) -> None:
        samples = {
            name: workload_samples
            for name, workload_samples in self.samples.items()
            if all("native" in sample for sample in workload_samples)
        }

        def compute_ratios(mode: str) -> dict[str, float]:
            pairs = {
                name: [t[mode] / t["native"] for t in workload_samples if mode in t]
                for name, workload_samples in samples.items()
            }
            return {name: median(ratios) for name, ratios in pairs.items() if ratios}

        ratios = {mode: compute_ratios(mode) for mode in self.modes[1:]}

        def print_row(label: str, native: str, values: list[float]) -> None:
            print(f"{label:26}{native:>12}", *(f"{value:9.3f}x" if value else f"{'-':>10}" for value in values))

        print(f"{'median of the rounds':26}{'native':>12}", *(f"{mode:>10}" for mode in ratios))
        for name, workload_samples in samples.items():
            native = median(sample["native"] for sample in workload_samples)
            print_row(name, f"{native * 1e6:.2f} us", [column.get(name, 0) for column in ratios.values()])
        for suffix, excluded_prefix in (("", "none"), (", no churn", "churn")):
            columns = [
                [r for name, r in column.items() if not name.startswith(excluded_prefix)] for column in ratios.values()
            ]
            print_row("geometric mean" + suffix, "", [geometric_mean(column) if column else 0 for column in columns])
            print_row("worst" + suffix, "", [max(column, default=0) for column in columns])


def main() -> int:
    parts = ["cuda", "torch", "startup", "wait", "buffers", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=parts[:2], help=f"some of {', '.join(parts)} (default: the first two)")
    add("--baseline", default="cuwarden", help="another build's command, for the baseline modes")
    add("--modes", default="run,guard", help=f"some of {','.join(MODES[1:])}, beside native (default: %(default)s)")
    add("--workloads", default=CUDA_WORKLOADS, help="for the cuda part (default: %(default)s)")
    add("--processes", type=int, default=8, help="for each mode, one after another, in the cuda part")
    add("--rounds", type=int, default=3, help="rounds of each workload per process")
    add("--launches", type=int, default=10_000_000, help="for the memory part")
    add("--build", type=Path, default=SCRIPT_DIRECTORY.parent / "build")
    options = parser.parse_args()
    if unknown := (set(options.parts) - set(parts)) | (set(options.modes.split(",")) - set(MODES)):
        parser.error(f"no such part or mode: {', '.join(unknown)}")

    bench = Bench(options)
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(CUWARDEN_STATE_DIR=state, CUWARDEN_NO_RECOVERY="1")
        try:
            for part in options.parts:
                start = time.monotonic()
                getattr(bench, f"measure_{part}")()
                print(f"({part} took {time.monotonic() - start:.1f} s)", flush=True)
        finally:
            if bench.samples:
                bench.print_table()
    return int(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
