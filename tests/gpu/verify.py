#!/usr/bin/env python3
"""Tests --verify-kernels on a real GPU. It needs `ninja -C build all gpu-cases`, and PyTorch for `training`."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
BUILD = SCRIPT_DIRECTORY.parents[1] / "build"
SOURCE = (SCRIPT_DIRECTORY / "verify/cases.cu").read_text()
SKIPPED = 77
MAX_SLOWDOWN = 1.05


@dataclass
class Trial:
    case: str
    expected: str
    options: str = "--verify-kernels=1"
    code: str = "cubin"
    environment: dict[str, str] = field(default_factory=dict)


def build_run_prefix(options: str, out: Path) -> list[str]:
    return [str(BUILD / "bin/cuwarden"), "run", "--out", str(out), *options.split(), "--"]


def find_real_driver() -> str:
    script = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    return str(re.findall(r"/\S*libcuda\.so\S*", subprocess.check_output([sys.executable, "-c", script], text=True))[0])


def list_trials(directory: Path) -> list[Trial]:
    cases = {name: expected for expected, name in re.findall(r"// expect (.*)\nCASE\((\w+)\)", SOURCE)}
    (directory / "libwrapped-driver.so").symlink_to(find_real_driver())
    path = ":".join(filter(None, [str(BUILD / "bit-flip"), str(directory), os.environ.get("LD_LIBRARY_PATH")]))
    flip = {"LD_LIBRARY_PATH": path, "FLIP_KERNEL": "add_one", "FLIP_OFFSET": "200000"}
    expected_detection = "error kernel=add_one cause=hardware offset=200000"
    return [
        Trial("race", cases["race"], "--verify-kernels"),
        Trial("race", cases["race"], "--verify-kernels --slice=100ms", "ptx"),
        *(Trial(name, expected) for name, expected in cases.items() if name != "race"),
        *(Trial(name, cases[name], code="ptx") for name in ("variables_and_odd_bytes", "device_heap")),
        Trial("variables_and_odd_bytes", cases["variables_and_odd_bytes"], "--verify-kernels=1 --guard"),
        # In a launch's first run, and in its second.
        *(Trial("sums", expected_detection, environment=flip | {"FLIP_LAUNCH": launch}) for launch in ("77", "78")),
    ]


def list_problems(expected: str, report: dict[str, Any], status: int) -> Iterator[str]:
    severity, *pairs = expected.split()
    finding = (report["findings"] or [{"severity": "nothing"}])[0]
    counts = report.get("verified", {"checked": 0, "skipped": {}})
    if finding["severity"] != severity or status != (70 if severity == "error" else 0):
        yield f"{finding['severity']} with status {status}"
    for key, value in (pair.split("=") for pair in pairs):
        if value.startswith("@"):
            value = str(SOURCE[: SOURCE.index(f"// {value}\n")].count("\n") + 1)
        found = finding.get(key, finding.get("buffer", {}).get(key))
        if key == "checked":
            found = min(counts["checked"], int(value))
        elif key == "skipped":
            found = ",".join(sorted(counts["skipped"]))
        if str(found) != value:
            yield f"{key} is {found}, not {value}"


def run_trial(trial: Trial, out: Path) -> bool:
    program = [str(BUILD / f"gpu-cases/verify-{trial.code}"), trial.case]
    environment = os.environ | trial.environment
    run = subprocess.run(
        [*build_run_prefix(trial.options, out), *program], capture_output=True, text=True, env=environment
    )
    report = json.loads((out / "report.json").read_text())
    found = [] if run.returncode == SKIPPED else list(list_problems(trial.expected, report, run.returncode))
    if run.stdout and run.stdout != subprocess.run(program, capture_output=True, text=True).stdout:
        found.append("its output differs from the native output")
    verdict = "skipped" if run.returncode == SKIPPED else "FAIL: " + "; ".join(found) if found else "ok"
    messages = run.stderr if found or trial.case in ("race", "sums") else ""
    print(
        f"{trial.case} ({trial.code}, {trial.options}): {verdict}  {report.get('verified')}\n{messages}",
        end="",
        flush=True,
    )
    return not found


def check_cases(directory: Path, options: argparse.Namespace) -> bool:
    selected = [trial for trial in list_trials(directory) if re.search(options.only, trial.case)]
    with ThreadPoolExecutor(options.jobs) as pool:
        return all(list(pool.map(run_trial, selected, (directory / str(n) for n in range(len(selected))))))


def train_for_seconds(process: subprocess.Popen[str], seconds: float) -> tuple[int, float]:
    assert process.stdin and process.stdout
    print(seconds, file=process.stdin, flush=True)
    steps, duration = process.stdout.readline().split()
    return int(steps), float(duration)


def check_training(directory: Path, options: argparse.Namespace) -> bool:
    """The first step counts too, since that is where the code is read. Native is timed before and after."""
    program = [sys.executable, str(SCRIPT_DIRECTORY / "verify/train.py"), str(options.batch)]
    commands = program, [*build_run_prefix(options.training_options, directory / "training"), *program]
    native, verified = (subprocess.Popen(c, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for c in commands)
    for process in (native, verified):
        assert process.stdout and process.stdout.readline() == "ready\n"
    native_first = train_for_seconds(native, 0)[1]
    before = train_for_seconds(native, options.seconds / 15)
    first = train_for_seconds(verified, 0)[1]
    steps, seconds = train_for_seconds(verified, options.seconds)
    after = train_for_seconds(native, options.seconds / 15)
    native.communicate()
    verified.communicate()

    native_rate = (before[0] + after[0]) / (before[1] + after[1])
    cost = (first + seconds) / (native_first + steps / native_rate)
    report = json.loads((directory / "training/report.json").read_text())
    rates = " and ".join(f"{count / duration:.2f}" for count, duration in (before, after))
    print(f"native: first step {native_first:.2f} s, then {rates} steps/s")
    print(f"verified: first step {first:.2f} s, then {steps / seconds:.2f} steps/s for {seconds:.1f} s: {cost:.3f}x")
    print(f"status {verified.returncode}  {report.get('verified')}")
    for finding in report["findings"]:
        print(finding["severity"], finding["kernel"][:100], finding.get("cause"))
    return verified.returncode == 0 and cost <= MAX_SLOWDOWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cases", "training"])
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("--jobs", type=int, default=4, help="cases at a time")
    parser.add_argument("--seconds", type=float, default=60, help="of training")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--training-options", default="--verify-kernels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="verify-") as directory:
        os.environ.update(CUWARDEN_NO_RECOVERY="1", CUWARDEN_STATE_DIR=f"{directory}/state")
        return 0 if {"cases": check_cases, "training": check_training}[options.part](Path(directory), options) else 1


if __name__ == "__main__":
    sys.exit(main())
