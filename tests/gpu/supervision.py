#!/usr/bin/env python3
"""Shows on a real, idle GPU how `cuwarden run` starts, reports hangs and terminates jobs (docs/hangs.md).

Usage: tests/gpu/supervision.py BUILD [start] [hangs] [inspect] [endings] [checkpoint] [lock]

It needs the targets all and cases-static. Every kernel times out after 8 s.
"""

import ctypes
import fcntl
import json
import os
import pty
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import termios
import threading
import time
from pathlib import Path

from self_test import failed_claims, report_check

GIB = 1 << 30
KILL_TIMEOUT_SECONDS = 1
SOURCE = Path(__file__).parent / "cases/hang/hangs.cu"
CUWARDEN = str(Path(sys.argv[1], "bin/cuwarden").resolve())
CASE_PROGRAM = str(Path(sys.argv[1], "gpu-cases/cases-static").resolve())

START_CUDA = """
cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
errors = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context)
assert not (errors or cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(8 << 30)))
print(os.getpid(), flush=True)
"""

# It leaves the job's session, ignores termination signals, and holds memory for the seconds given.
WORKER = f"""
import ctypes, os, signal, sys, time
os.setsid()
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
{START_CUDA}
time.sleep(float(sys.argv[1]))
"""

# After SIGTERM it copies from the GPU and prints a line, 20 times in 2 s.
CHECKPOINT_WRITER = f"""
import ctypes, os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
{START_CUDA}
assert signal.sigtimedwait([signal.SIGTERM], 15)
for _ in range(20):
    assert not cuda.cuMemcpyDtoH_v2(ctypes.create_string_buffer(4096), address, ctypes.c_size_t(4096))
    print("data", flush=True)
    time.sleep(0.1)
"""

# It makes driver calls for 2 s, not counting the time that they block, and prints the longest call's seconds.
DRIVER_CALLER = f"""
import ctypes, os, time
{START_CUDA}
longest = 0
for _ in range(40):
    start_time = time.monotonic()
    assert not (cuda.cuMemsetD8_v2(address, 0, ctypes.c_size_t(4096)) or cuda.cuCtxSynchronize())
    longest = max(longest, time.monotonic() - start_time)
    time.sleep(0.05)
print(longest)
"""


def build_worker_command(seconds):
    return [sys.executable, "-S", "-c", WORKER, str(seconds)]


class Job:
    """Runs on a pseudo-terminal, with a state directory of its own."""

    def __init__(self, command, *flags):
        self.directory = tempfile.TemporaryDirectory()
        self.terminal, slave = pty.openpty()
        self.process = subprocess.Popen(
            [CUWARDEN, "run", "--out", self.directory.name, *flags, "--", *command],
            env=dict(os.environ, CUWARDEN_STATE_DIR=self.directory.name),
            stdin=slave,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        self.text = ""
        self.report_time = None
        self.reader = threading.Thread(target=self.read_stderr)
        self.reader.start()

    def read_stderr(self):
        for line in self.process.stderr:
            self.text += line
            if line.startswith("cuwarden: ") and not self.report_time:
                self.report_time = time.monotonic()

    def wait_for_launch(self):
        """Waits for a test case to launch its kernel, and returns the launch time."""
        return next(float(line.split("=")[1]) for line in self.process.stdout if line.startswith("truth time"))

    def run_inspect(self, *options):
        command = [CUWARDEN, "inspect", str(self.process.pid), *options]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def wait_for_exit(self):
        self.reader.join()
        return self.process.wait()

    def read_findings(self):
        return json.loads(Path(self.directory.name, "report.json").read_text())["findings"]


def check_start():
    def measure_phases(command):
        """Returns the seconds until the first line of output, and from then until exit."""
        start_time = time.monotonic()
        process = subprocess.Popen(command, env=dict(os.environ, CUWARDEN_STATE_DIR=state), stdout=subprocess.PIPE)
        process.stdout.readline()
        ready = time.monotonic()
        assert process.wait() == 0
        return ready - start_time, time.monotonic() - ready

    with tempfile.TemporaryDirectory() as state:
        for name, command, runs in (
            ("no CUDA", ["/bin/echo"], 200),
            ("a context and a buffer", build_worker_command(0.06), 11),
        ):
            rounds = [
                (*measure_phases(command), *measure_phases([CUWARDEN, "run", "--", *command])) for _ in range(runs)
            ]
            native_start, native_exit, monitored_start, monitored_exit = (
                1000 * statistics.median(times) for times in zip(*rounds)
            )
            for phase, native, monitored in (
                ("start", native_start, monitored_start),
                ("end", native_exit, monitored_exit),
            ):
                report_check(
                    f"{phase} with {name}",
                    monitored - native <= 20,
                    f"{native:.1f} ms, and {monitored:.1f} ms under run",
                )


def check_hangs():
    lines = SOURCE.read_text().splitlines()
    for case, kernel in (
        ("spin_lock", "take_lock"),
        ("missed_barrier", "miss_barrier"),
        ("flag_never_set", "await_flag"),
    ):
        line = next(number for number, text in enumerate(lines, 1) if text.endswith("@" + kernel))
        job = Job([CASE_PROGRAM, case], "--hang-timeout", "1s")
        launch_time = job.wait_for_launch()
        status, finding, latency = job.wait_for_exit(), job.read_findings()[0], job.report_time - launch_time - 1
        print(job.text)
        found = (status, finding["kind"], finding.get("kernel"), finding.get("line"))
        report_check(
            case,
            found == (124, "hang", kernel, line) and 0 <= latency <= 1,
            f"{found}, {latency:.2f} s after the timeout",
        )


def check_inspect():
    job = Job([CASE_PROGRAM, "spin_lock"], "--stall-notice", "2s")
    launch_time = job.wait_for_launch()
    time.sleep(0.5)
    texts = [job.run_inspect() for _ in range(20)]
    status = job.wait_for_exit()
    print(texts[-1], job.text, sep="\n")
    match_count = sum("take_lock" in text for text in texts)
    is_unaffected = status == 0 and job.read_findings() == [] and time.monotonic() - launch_time >= 8
    report_check(
        "inspect is harmless",
        is_unaffected and match_count == 20,
        f"{match_count} of 20 named the kernel, status {status}",
    )
    report_check("a stall gets one notice", job.text.count("cuwarden: ") == 1 and "take_lock" in job.text, "see above")


def make_memory_reader():
    nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    memory = (ctypes.c_uint64 * 5)(40 | 2 << 24)  # version, total, reserved, free, used
    assert not (nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)))
    return lambda: nvml.nvmlDeviceGetMemoryInfo_v2(device, memory) or memory[4]


def press_ctrl_c(job, times):
    for _ in range(times):
        time.sleep(0.1)
        os.write(job.terminal, b"\x03")


def wait_for_report(job):
    while not job.report_time and job.process.poll() is None:
        time.sleep(0.001)


def check_termination():
    get_used_bytes = make_memory_reader()
    idle_bytes = get_used_bytes()
    spin = f"{CASE_PROGRAM} spin_lock"
    scenarios = {
        "a failure": (f"{spin} & read key; exit 3", [], lambda job: os.write(job.terminal, b"\n"), 3),
        "SIGTERM": (spin, [], lambda job: job.process.terminate(), -signal.SIGTERM),
        "SIGKILL": (spin, [], lambda job: job.process.kill(), -signal.SIGKILL),
        "SIGKILL to the group": (spin, [], lambda job: os.killpg(job.process.pid, signal.SIGKILL), -signal.SIGKILL),
        "a hang-up": (spin, [], lambda job: os.close(job.terminal), -signal.SIGHUP),
        "Ctrl+C": (spin, [], lambda job: press_ctrl_c(job, 1), -signal.SIGINT),
        "three Ctrl+C": (f"trap '' INT; {spin}", [], lambda job: press_ctrl_c(job, 3), -signal.SIGINT),
        "--hang-timeout": (f"{spin}; exec sleep 15", ["--hang-timeout", "1s"], wait_for_report, 124),
        "inspect --dump": (f"{spin}; exec sleep 15", [], lambda job: job.run_inspect("--dump"), 124),
        "--stop-on-fault": (f"{CASE_PROGRAM} far_read; exec sleep 15", ["--stop-on-fault"], wait_for_report, 70),
    }
    for scenario, (script, flags, terminate, expected) in scenarios.items():
        job = Job(
            ["sh", "-c", f"{shlex.join(build_worker_command(15))} | {{ read pid; echo $pid; }} & sleep 0.7; {script}"],
            *flags,
            "--kill-timeout",
            f"{KILL_TIMEOUT_SECONDS}s",
        )
        pid = int(job.process.stdout.readline())
        job.wait_for_launch()
        time.sleep(0 if flags else 0.2)
        held_bytes = get_used_bytes() - idle_bytes
        terminate(job)
        start_time = time.monotonic()
        # The quick test that follows a fault or hang takes a little memory of its own.
        while (
            get_used_bytes() - idle_bytes > 2 * GIB or Path(f"/proc/{pid}").exists()
        ) and time.monotonic() - start_time < 5:
            time.sleep(0.005)
        elapsed_seconds = time.monotonic() - start_time
        status = job.wait_for_exit()
        # The worker ignores SIGTERM and writes nothing, so it lasts until the timeout unless the whole job is killed.
        timeout = 0 if "SIGKILL" in scenario or scenario == "three Ctrl+C" else KILL_TIMEOUT_SECONDS
        is_correct = (
            held_bytes >= 8 * GIB
            and timeout / 2 <= elapsed_seconds <= timeout + 1.5
            and status == expected
            and get_used_bytes() - idle_bytes < GIB / 8
        )
        report_check(
            f"after {scenario}",
            is_correct,
            f"{held_bytes / GIB:.1f} GiB free in {elapsed_seconds:.2f} s, status {status}",
        )
        if not is_correct:
            print(job.text)


def check_checkpoint():
    for scenario, send in ("cuwarden", os.kill), ("the group", os.killpg):
        command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-S", "-c", CHECKPOINT_WRITER]
        job = Job(command, "--kill-timeout", f"{KILL_TIMEOUT_SECONDS}s")
        job.process.stdout.readline()
        send(job.process.pid, signal.SIGTERM)
        line_count, status = job.process.stdout.read().count("data"), job.wait_for_exit()
        is_complete = line_count == 20 and status == -signal.SIGTERM
        report_check(
            f"a checkpoint after SIGTERM to {scenario}", is_complete, f"{line_count} of 20 lines; {job.text.strip()}"
        )


def check_process_lock():
    """Locks one process of its own for 3 s, as cuda-checkpoint does."""
    cuda = ctypes.CDLL("libcuda.so.1")
    assert not cuda.cuInit(0)
    job = Job([sys.executable, "-S", "-c", DRIVER_CALLER], "--hang-timeout", "1s")
    pid = int(job.process.stdout.readline())
    lock_arguments = (ctypes.c_uint * 16)(5000)  # timeoutMs
    lock_error = cuda.cuCheckpointProcessLock(pid, lock_arguments)
    time.sleep(3)
    unlock_error = cuda.cuCheckpointProcessUnlock(pid, (ctypes.c_uint * 16)())
    longest_call, status = float(job.process.stdout.read() or 0), job.wait_for_exit()
    details = f"lock {lock_error}, unlock {unlock_error}, longest call {longest_call:.1f} s, status {status} {job.text}"
    report_check(
        "a checkpoint lock is no hang", (lock_error, unlock_error, status) == (0, 0, 0) and longest_call > 2, details
    )


if __name__ == "__main__":
    parts = {
        "start": check_start,
        "hangs": check_hangs,
        "inspect": check_inspect,
        "endings": check_termination,
        "checkpoint": check_checkpoint,
        "lock": check_process_lock,
    }
    for name in sys.argv[2:] or parts:
        parts[name]()
    sys.exit(1 if failed_claims else 0)
