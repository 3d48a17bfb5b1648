#!/usr/bin/env python3
"""Times every command and option at the usual size and at ten times that (docs/scale.md).

It needs `ninja -C build all fake_driver`, and nvcc on the PATH the first time. --fake needs no GPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, Optional

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "tests/e2e/support"), str(ROOT / "tests/gpu")]

from expectations import MAX_INCIDENT_BYTES  # noqa: E402
from large_inputs import CAPTURE, write_large_dump  # noqa: E402
from scale_inputs import LIBRARIES, compile_modules, list_kernel_names  # noqa: E402
from scale_job import Job  # noqa: E402
from self_test import failed_claims, report_check  # noqa: E402

MIB = 1 << 20
BUFFER_BYTES = 4 * MIB
FAR_INDEX = 1 << 34
SMALL_LIMIT, LARGE_LIMIT = 0.5, 3  # seconds from fault to report
OPTIONS = (
    "--guard --guard=front --guard,--guard-align=16 --guard,--guard-budget=1MiB --guard,--guard-unmap-all --slice "
    "--verify-kernels --verify-kernels=1 --hang-timeout=30s --stall-notice=30s --stop-on-fault --gpu=0 --wait=spin "
    "--use-quarantined --no-dump"
)
SUITE = """
import pytest, fake_framework
fake_framework.module_image = open({code!r}, "rb").read()
@pytest.mark.parametrize("number", range({tests}))
def test(number):
    launch = ("_Z10misalignedPci", 1, 777) if number == {faulting_test} else ("_Z4fillPfi", 0, 0)
    fake_framework.launch_kernel(*launch)
"""


def build_wait_steps(file_name: str) -> list[str]:
    return ["repeat 3", f"await {file_name}", "end"]  # each times out after 30 s


class Bench:
    def __init__(self, build: Path, fake: bool) -> None:
        self.fake = fake
        self.inputs = build / "bench/scale"
        self.cuwarden = build / "bin/cuwarden"
        self.program = [build / "fake/cuda-script-dlopen", f"alloc a {BUFFER_BYTES}", "alloc b"]

    def build_load_steps(self, module: str, launched: Optional[int] = None) -> list[str]:
        names = Path(f"{module}.names").resolve()
        names.write_text("\n".join(list_kernel_names(module)[:launched]))
        return [f"code {self.inputs}/{module}.fatbin", f"launch-each {names} a b 0 -1"]

    def build_allocation_steps(self) -> list[str]:
        return ["repeat 100000", "alloc c 1000", "end"]

    def build_run_command(self, steps: Sequence[object], flags: str = "") -> list[object]:
        return [self.cuwarden, "run", "--out", "out", *filter(None, flags.split(",")), "--", *steps]

    def build_fault_steps(self, flags: str = "") -> list[str]:
        index = {"--guard": BUFFER_BYTES // 4, "--guard=front": -1}.get(flags, FAR_INDEX)
        return ["time", "fault far_read" if self.fake else f"launch last a b {index} 777", "sync"]

    def time_command(self, label: str, *command: object, rounds: int = 3, status: int = 0) -> float:
        seconds, statuses = [], set()
        for _ in range(rounds):
            start_time = time.perf_counter()
            completed = subprocess.run(
                [str(argument) for argument in command], capture_output=True, text=True, timeout=90
            )
            seconds.append(time.perf_counter() - start_time)
            statuses.add(completed.returncode)
        error_message = (
            "" if statuses == {status} else f", status {statuses}: {(completed.stdout + completed.stderr)[-300:]}"
        )
        report_check(label, not error_message, f"{median(seconds):.3f} s{error_message}")
        return median(seconds)

    def time_explain(self, label: str, source: object) -> None:
        for form in [], ["--json"], ["--html"]:
            self.time_command(" ".join(["explain", *form, label]), self.cuwarden, "explain", source, *form)

    def check_report(self, label: str, job: Job, limit: float, expected: dict[str, Any], details: str = "") -> None:
        finding = job.wait_for_exit()
        finding |= {"size": finding.get("buffer", {}).get("size"), "stack": bool(finding.get("launched_at"))}
        mismatches = [f"WRONG {key} {finding.get(key)}" for key, value in expected.items() if finding.get(key) != value]
        latency, size = job.run.latency or float("inf"), job.run.incident_bytes
        figures = [f"report after {latency:.2f} s", f"incident {size / 1e6:.2f} MB"]
        figures += [f"session {job.peak_session_bytes / MIB:.1f} MiB", details.format(peak=job.peak_resident / MIB)]
        is_satisfied = not mismatches and latency <= limit and size <= MAX_INCIDENT_BYTES
        report_check(label.strip(), is_satisfied, ", ".join(filter(None, mismatches + figures)))
        print(job.run.stdout[-300:] + job.run.stderr[-2000:] if mismatches else "", end="")

    def get_expected_finding(self, flags: str = "") -> dict[str, Any]:
        if flags == "--no-dump":
            return {"severity": "error"}
        exact = {"kind": "out-of-bounds", "thread": [9, 0, 0], "size": BUFFER_BYTES, "stack": True}
        return {"kernel": "load_at", "line": 20, "block": [6, 0, 0]} | ({} if self.fake else exact)

    def measure_faults(
        self, label: str, work: list[str], modes: str, limit: float = LARGE_LIMIT, **variables: str
    ) -> None:
        """Runs `work` natively, and then in each mode with a fault at its end, when every kernel is in flight again."""
        steps = [*self.program, *work, "sync", "say ready", *build_wait_steps("go")]
        native = Job(steps, **variables)
        print(f"      {label}, native: {native.wait_until_ready():.2f} s, resident {native.resident / MIB:.0f} MiB")
        resident = native.resident
        native.signal_step("go")
        native.wait_for_exit()
        for flags in ["", *modes.split()]:
            job = Job(
                self.build_run_command([*steps, "launch-again a b 0 -1", *self.build_fault_steps(flags)], flags),
                **variables,
            )
            details = f"work {job.wait_until_ready():.2f} s, resident {(job.resident - resident) / MIB:+.0f} MiB"
            job.signal_step("go")
            self.check_report(
                f"{label} {flags}",
                job,
                limit,
                self.get_expected_finding(flags),
                details + ", {peak:.0f} MiB in all at the fault",
            )
            if not flags:
                self.time_explain(label, job.directory / "out")

    def measure_options(self) -> None:
        self.measure_faults("one kernel", self.build_load_steps("one"), OPTIONS, SMALL_LIMIT)
        retried = self.build_run_command(
            [*self.program, *self.build_load_steps("one"), *self.build_fault_steps()], "--retries=1"
        )
        self.time_command("--retries=1, two faults and their tests", *retried, rounds=1, status=1)

    def measure_allocations(self) -> None:
        self.measure_faults(
            "100,000 allocations", self.build_allocation_steps() + self.build_load_steps("one"), OPTIONS
        )

    def measure_native_dump(self, work: list[str]) -> Path:
        """Runs `work` without cuwarden, but with the same core dump settings."""
        dump = Path("bare.core").resolve()
        skipped = (
            "nonrelocated_elf_images",
            "global_memory",
            "shared_memory",
            "local_memory",
            "constbank_memory",
            "abort",
        )
        job = Job(
            [*self.program, *work, *self.build_fault_steps()],
            CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1",
            CUDA_COREDUMP_GENERATION_FLAGS=",".join(f"skip_{content}" for content in skipped),
            CUDA_COREDUMP_FILE=str(dump),
        )
        job.wait_for_exit()
        elapsed_seconds = dump.stat().st_mtime - time.time() + time.monotonic() - float(job.run.truth["time"])
        print(
            f"      the driver alone: {dump.stat().st_size / 1e6:.0f} MB of dump after {elapsed_seconds:.2f} s,",
            end=" ",
        )
        print(f"{job.peak_resident / MIB:.0f} MiB in all at the fault")
        return dump

    def measure_kernels(self) -> None:
        work = [step for library in LIBRARIES for step in self.build_load_steps(library)]
        self.measure_native_dump(work)
        self.measure_faults("10,000 kernels", work, "--guard --slice --verify-kernels")
        # --slice compiles a copy of each kernel whose grid does not fit the GPU at once.
        wide = [*self.program, "shape 10000 128", *self.build_load_steps(LIBRARIES[0], launched=100), "sync"]
        self.time_command("100 kernels of 10,000 blocks, native", *wide, rounds=1)
        self.time_command(
            "the same with --slice", "env", "CUDA_CACHE_DISABLE=1", *self.build_run_command(wide, "--slice"), rounds=1
        )

    def measure_module(self) -> None:
        self.measure_native_dump(self.build_load_steps("huge"))
        self.measure_faults("10,000 kernels in one module", self.build_load_steps("huge"), "--guard")

    def measure_dump(self) -> None:
        """Each of 50 modules of 20 MB has 100 of its kernels launched."""
        if self.fake:
            dump = write_large_dump(Path("bare.core").resolve(), 10**9)
            self.measure_faults("1 GB dump", self.build_load_steps("one"), "", FAKE_DUMP=str(dump))
        else:
            code, launch = self.build_load_steps(LIBRARIES[0], launched=100)
            work = [code, "repeat 50", launch, "end", "sync", "sleep 200", *self.build_load_steps("one")]
            dump = self.measure_native_dump(work)
            self.measure_faults("1 GB dump", work, "")
        self.time_explain("the bare 1 GB dump", dump)

    def measure_processes(self) -> None:
        work = [
            *self.program[1:],
            *self.build_load_steps("one"),
            "repeat 1000",
            "launch-again a b 0 -1",
            "end",
            "sync",
            "say ready",
        ]
        others = ["repeat 63", "spawn", *work, *build_wait_steps("done"), "end", "end"]
        job = Job(
            self.build_run_command(
                [self.program[0], *others, *work, *build_wait_steps("go"), *self.build_fault_steps()]
            )
        )
        details = f"all ready after {job.wait_until_ready(64):.1f} s"
        self.time_command("inspect 64 processes", self.cuwarden, "inspect", job.process.pid)
        self.time_command("status beside 64 processes", self.cuwarden, "status", rounds=1)
        job.signal_step("go")
        self.check_report("64 processes", job, LARGE_LIMIT, self.get_expected_finding(), details)
        self.time_explain("64 processes", job.directory / "out")

    def measure_hangs(self) -> None:
        """The kernel times out after 10 s."""
        spin = [f"code {self.inputs}/faults.fatbin", "set b 0", "shape 4 64", "sync", "say ready", "time"]
        spin += ["launch _Z13wait_for_flagPViy b 10000000000", "sync"]
        expected = {"kind": "hang", "kernel": "wait_for_flag", "block": [2, 0, 0], "thread": [5, 0, 0]}
        large = self.build_allocation_steps() + self.build_load_steps(LIBRARIES[0])
        for label, work, limit in ("one kernel", [], 1), ("100,000 allocations and 1,000 kernels", large, LARGE_LIMIT):
            job = Job(self.build_run_command([*self.program, *work, *spin], "--hang-timeout=2s"))
            job.wait_until_ready()
            self.time_command(f"inspect {label}", self.cuwarden, "inspect", job.process.pid)
            self.check_report(f"--hang-timeout=2s, {label}", job, 2 + limit, expected)
            job = Job(self.build_run_command([*self.program, *work, *spin]))
            job.wait_until_ready()
            self.time_command(f"inspect --dump, {label}", self.cuwarden, "inspect", job.process.pid, "--dump", rounds=1)
            job.wait_for_exit()

    def measure_health(self) -> None:
        for arguments in (
            "status",
            "status --json",
            "status --timeout=5s",
            "recover",
            "recover --gpu=0",
            "check",
            "check --gpu=0 --json",
        ):
            self.time_command(arguments, self.cuwarden, *arguments.split())
        for arguments in "check --level=memory", "check --duration=1s":
            self.time_command(arguments, self.cuwarden, *arguments.split(), rounds=1)

    def measure_stored(self) -> None:
        """Times the commands that need no driver, with an empty and then a full history and incident store."""
        self.time_explain("a small incident", ROOT / "examples/recorded")
        self.time_explain("a small dump", CAPTURE)
        self.time_explain("an error's text", "unspecified launch failure")
        state = Path(os.environ["CUWARDEN_STATE_DIR"])
        for label in "few runs", "a full history":
            native = self.time_command("true", "true", rounds=21)
            extra = self.time_command(f"run -- true, {label}", self.cuwarden, "run", "--", "true", rounds=21) - native
            report_check(f"start-up, {label}", extra <= 0.02, f"{extra * 1e3:.1f} ms more")
            self.time_command(f"history, {label}", self.cuwarden, "history")
            self.time_command(f"history --last=1000, {label}", self.cuwarden, "history", "--last=1000")
            self.time_command(f"history --json, {label}", self.cuwarden, "history", "--json")
            runs = (state / "runs.jsonl").read_text()
            for name in "runs.jsonl", "runs.old.jsonl":
                (state / name).write_text(runs * (1_000_000 // len(runs)))
            for number in range(500):
                shutil.copytree(ROOT / "examples/recorded", state / f"incidents/{number}", dirs_exist_ok=True)
        self.time_command("explain, the latest of 500 incidents", self.cuwarden, "explain")

    def measure_python(self) -> None:
        code = str(self.inputs / "faults.fatbin")
        self.time_command("python", sys.executable, "-c", "pass", rounds=11)
        self.time_command("python, import cuwarden", sys.executable, "-c", "import cuwarden", rounds=11)
        self.time_command(
            "python, cuwarden.enable()", sys.executable, "-c", "import cuwarden; cuwarden.enable()", rounds=11
        )
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "cuwarden.pytest_plugin", "test_suite.py"]
        for tests, faulting_test, flags in (
            (10_000, -1, []),
            (10_000, -1, ["--cuwarden"]),
            (10_000, 5_000, ["--cuwarden"]),
        ):
            Path("test_suite.py").write_text(SUITE.format(code=code, tests=tests, faulting_test=faulting_test))
            label = f"pytest {' '.join(flags)}, {tests:,} tests" + (", one faulting" if faulting_test >= 0 else "")
            self.time_command(label, *pytest, *flags, rounds=1, status=int(faulting_test >= 0))

    def measure_torch(self) -> None:
        """Eager loading puts all of PyTorch's code into the dump."""
        cases = ROOT / "tests/gpu/cases"
        script = "import cuwarden, frameworks; cuwarden.enable(out='out'); frameworks.case_torch_bad_view()"
        for loading in "LAZY", "EAGER":
            path = f"{os.environ['PYTHONPATH']}:{cases}:{cases}/fault"
            job = Job([sys.executable, "-uc", script], PYTHONPATH=path, CUDA_MODULE_LOADING=loading)
            self.check_report(f"PyTorch under enable(), {loading}", job, LARGE_LIMIT, {"access": "read", "stack": True})


def main() -> int:
    parts = ["stored", "options", "allocations", "kernels", "module", "dump", "processes", "hangs", "health", "python"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=parts, help=f"some of {', '.join(parts)} and torch (default: all but torch)")
    add("--fake", action="store_true", help="use the fake driver, which shows only cuwarden's own share")
    add("--arch", default="90", help="the GPU that the kernels are compiled for (default: %(default)s)")
    add("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*parts, "torch"}:
        parser.error(f"no such part: {', '.join(unknown)}")

    build = options.build.resolve()
    bench = Bench(build, options.fake)
    compile_modules(bench.inputs, options.arch)
    os.environ.update(CUWARDEN_NO_RECOVERY="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    os.environ.update(PYTHONPATH=f"{ROOT}/python:{ROOT}/tests/e2e/support", PATH=f"{build}/bin:{os.environ['PATH']}")
    if options.fake:
        os.environ.update(LD_LIBRARY_PATH=f"{build}/fake", FAKE_MEMORY_MIB="1024")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)
            os.environ["CUWARDEN_STATE_DIR"] = f"{directory}/state"
            start_time = time.monotonic()
            getattr(bench, f"measure_{part}")()
            print(f"({part} took {time.monotonic() - start_time:.1f} s)", flush=True)
    return int(bool(failed_claims))


if __name__ == "__main__":
    sys.exit(main())
