#!/usr/bin/env python3
"""Runs the GPU regression suite, and checks each report. It needs `ninja -C build all gpu-cases`."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from case_parser import CASES_DIRECTORY, Case, list_cases
from expectations import HANG_TIMEOUT, SKIPPED, RunResult, check_run

SANITIZER = ["compute-sanitizer", "--report-api-errors=no", "--print-limit=1", "--target-processes=all"]
DEFAULT_MODES = {
    "correct": "native,run,guard,sanitize",
    "fault": "run",
    "hang": "run",
    "guard": "native,guard,sanitize",
    "sanitize": "native,sanitize",
}
MODES = ["native", "run", "guard", "sanitize", "verify", "verify-all", "sanitizer", "padded"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=list(DEFAULT_MODES), help="groups, cases or patterns; 'py-*' is the Python groups")
    add("--modes", help=f"some of {','.join(MODES)}, instead of each group's default modes")
    add(
        "--sanitizer",
        action="store_true",
        help="add compute-sanitizer, with and without --padding, to the guard and sanitize groups",
    )
    add("--jobs", type=int, default=6, help="runs at a time")
    add("--serial", action="store_true", help="one at a time, and fail a report that exceeds its latency limit")
    add("--timeout", type=float, default=90, help="seconds for one run")
    add("--deadline", type=float, default=float("inf"), help="seconds after which no run is started")
    add("--tar", type=Path, help="keep the incidents and the output in this .tar.gz")
    add("--build", type=Path, default=CASES_DIRECTORY.parents[2] / "build")
    add("--list", action="store_true")
    return parser.parse_args()


class CaseRunner:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options = options
        self.directory = directory
        # All runs share it, so that --sanitize is validated at most once.
        self.validation_cache = Path(os.environ.get("CUWARDEN_STATE_DIR", directory), "sanitizer-validation").resolve()
        self.validation_cache.mkdir(parents=True, exist_ok=True)
        self.deadline = time.monotonic() + options.deadline
        self.programs = {
            name: str(program)
            for program in options.build.resolve().glob("gpu-cases/cases-*")
            for name in subprocess.run(program, stdout=subprocess.PIPE, text=True).stdout.split()
        }

    def list_modes(self, case: Case) -> list[str]:
        modes = (self.options.modes or case.expected.get("modes", DEFAULT_MODES[case.family])).split(",")
        return modes + (
            ["sanitizer", "padded"] if self.options.sanitizer and case.family in ("guard", "sanitize") else []
        )

    def build_command(self, case: Case, mode: str, incident: Path) -> list[str]:
        program = [sys.executable, str(case.source)] if case.is_python else [self.programs[case.name]]
        run = [str(self.options.build.resolve() / "bin/cuwarden"), "run", "--out", str(incident)]
        run += [f"--hang-timeout={HANG_TIMEOUT}s"] if case.family == "hang" else []
        guard = case.expected.get("options", "").split()
        guard += [] if any(option.startswith("--guard=") for option in guard) else ["--guard"]
        prefix = {
            "native": [],
            "run": [*run, "--"],
            "guard": [*run, *guard, "--"],
            "sanitize": [*run, "--sanitize", "--"],
            "verify": [*run, "--verify-kernels", "--"],
            "verify-all": [*run, "--verify-kernels=1", "--"],
            "sanitizer": SANITIZER,
            "padded": [*SANITIZER, "--padding=256"],
        }
        return [*prefix[mode], *program, case.name]

    def run_case(self, case: Case, mode: str) -> RunResult:
        started = time.monotonic()
        if started > self.deadline:
            return RunResult(status=SKIPPED, stdout="skipped: deadline exceeded")
        if not case.is_python and case.name not in self.programs:
            return RunResult(
                status=SKIPPED, stdout="skipped: not built", problems=["its program is missing or cannot start"]
            )
        directory = self.directory / f"{case.name}.{mode}"
        (directory / "state").mkdir(parents=True)
        (directory / "state" / self.validation_cache.name).symlink_to(self.validation_cache)
        environment = os.environ | {
            "CUWARDEN_NO_RECOVERY": "1",
            "CUWARDEN_STATE_DIR": str(directory / "state"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(CASES_DIRECTORY), os.environ.get("PYTHONPATH")])),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        run = RunResult()
        with open(directory / "stdout", "w") as stdout:
            process = subprocess.Popen(
                self.build_command(case, mode, directory / "incident"),
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
            )

        def kill_on_timeout() -> None:
            run.problems.append("timed out")
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(self.options.timeout, kill_on_timeout)
        timer.start()
        for line in process.stderr or []:
            run.reported_at = run.reported_at or (time.monotonic() if line.startswith("cuwarden:") else None)
            run.stderr += line
        run.status = process.wait()
        timer.cancel()
        run.stdout = (directory / "stdout").read_text(errors="replace")
        (directory / "stderr").write_text(run.stderr)
        run.incident_bytes = sum(path.stat().st_size for path in directory.glob("incident/**/*") if path.is_file())
        with suppress(FileNotFoundError, json.JSONDecodeError):
            report = json.loads((directory / "incident/report.json").read_text())
            run.findings, run.sanitize_coverage = report["findings"], report.get("sanitize", {})
        return run

    def run_group(self, cases: list[Case]) -> list[RunResult]:
        """Groups do not overlap, so that no Xid of a faulty program is attributed to a correct one."""
        all_runs = []
        is_serial = self.options.serial or cases[0].group == "full-gpu"  # each of these needs all of its memory
        with ThreadPoolExecutor(1 if is_serial else self.options.jobs) as pool:
            started = [
                {mode: pool.submit(self.run_case, case, mode) for mode in self.list_modes(case)} for case in cases
            ]
            for case, futures in zip(cases, started):
                runs = {mode: future.result() for mode, future in futures.items()}
                if case.expected.get("requires") == "native" and runs.get("native", RunResult()).status != 0:
                    runs = {mode: RunResult(status=SKIPPED) for mode in runs}
                for mode, run in runs.items():
                    run.problems += check_run(case, mode, run, runs.get("native"), self.options.serial)
                print(f"{case.name:30}", "  ".join(f"{mode} {format_result(mode, run)}" for mode, run in runs.items()))
                for mode, run in runs.items():
                    if run.problems:
                        print(f"    {mode}: {'; '.join(run.problems)}")
                    if unchecked := run.sanitize_coverage.get("unchecked_launches"):
                        kernels = [entry["kernel"] for entry in run.sanitize_coverage.get("unchecked_kernels", [])]
                        print(f"    {mode} left unchecked: {unchecked} {kernels[:4]}")
                all_runs += runs.values()
        return all_runs


def format_result(mode: str, run: RunResult) -> str:
    if run.status == SKIPPED:
        return "skipped"
    if mode in ("sanitizer", "padded"):
        return {None: "failed", 0: "missed"}.get(run.sanitizer_errors, "caught")
    figures = f" {run.latency:.2f}s {run.incident_bytes // 1000}kB" if run.latency else ""
    return (
        "FAIL" + figures
        if run.problems
        else f"status {run.status}"
        if mode == "native" and run.status
        else "ok" + figures
    )


def main() -> int:
    options = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    cases = [c for c in list_cases() if any(fnmatch(c.name, name) or fnmatch(c.group, name) for name in options.names)]
    if not cases or set((options.modes or "run").split(",")) - set(MODES):
        sys.exit("run_cases: no such case or mode; see --help, and --list '*'")
    if options.list:
        print("\n".join(f"{case.group:11} {case.name:30} {case.expected['kind']}" for case in cases))
        return 0
    if options.sanitizer and not shutil.which(SANITIZER[0]):
        sys.exit("run_cases: --sanitizer needs compute-sanitizer on the PATH")
    failures = 0
    with tempfile.TemporaryDirectory(prefix="gpu-cases-") as directory:
        runner = CaseRunner(options, Path(directory))
        for group in dict.fromkeys(case.group for case in cases):
            started = time.monotonic()
            runs = runner.run_group([case for case in cases if case.group == group])
            failed, skipped = sum(bool(run.problems) for run in runs), sum(run.status == SKIPPED for run in runs)
            print(
                f"== {group}: {len(runs)} runs, {failed} failed, {skipped} skipped, {time.monotonic() - started:.1f} s"
            )
            failures += failed
        if options.tar:
            with tarfile.open(options.tar, "w:gz", compresslevel=1) as archive:
                archive.add(directory, "gpu-cases")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
