"""A job of scale.py, with its report time and the peak memory of it and of its session."""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from expectations import RunResult

TIMEOUT_SECONDS = 90


def get_disk_usage(directory: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in directory.iterdir())


class Job:
    def __init__(self, command: Sequence[object], **variables: str) -> None:
        self.directory = Path(tempfile.mkdtemp(dir="."))
        self.run = RunResult()
        self.resident = self.peak_resident = self.peak_session_bytes = 0
        self.start_time = time.monotonic()
        with (self.directory / "stdout").open("w") as stdout:
            self.process = subprocess.Popen(
                [str(argument) for argument in command],
                cwd=self.directory,
                env=os.environ | variables,
                stdout=stdout,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
            )
        self.reader = threading.Thread(target=self.read_stderr)
        self.reader.start()

    def read_stderr(self) -> None:
        for line in self.process.stderr or []:
            self.run.reported_at = self.run.reported_at or (time.monotonic() if line.startswith("cuwarden:") else None)
            self.run.stderr += line

    def sample_memory(self) -> None:
        self.run.stdout = (self.directory / "stdout").read_text()
        pid = self.process.pid
        with suppress(OSError, IndexError):
            parents = map(Path, ("/dev/shm", os.environ.get("XDG_RUNTIME_DIR", "/tmp"), tempfile.gettempdir()))
            for session in {found for parent in parents for found in parent.glob(f"cuwarden-session-{pid}-*")}:
                self.peak_session_bytes = max(self.peak_session_bytes, get_disk_usage(session))
                traces = [trace.stem.split("-") for trace in session.glob("*.trace")]
                pid = int(sorted(traces, key=lambda name: int(name[1]))[0][0])
            self.resident = 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
            self.peak_resident = max(self.peak_resident, self.resident)

    def sample_until(self, condition: Callable[[], object]) -> float:
        """Also stops when the job exits. Returns the seconds since the start."""
        while not condition() and self.process.poll() is None:
            if time.monotonic() - self.start_time > TIMEOUT_SECONDS:
                os.killpg(self.process.pid, signal.SIGKILL)
            time.sleep(0.01)
            self.sample_memory()
        return time.monotonic() - self.start_time

    def wait_until_ready(self, processes: int = 1) -> float:
        seconds = self.sample_until(lambda: self.run.stdout.count("ready") >= processes)
        self.peak_resident = self.resident
        return seconds

    def signal_step(self, file_name: str) -> None:
        (self.directory / file_name).touch()

    def wait_for_exit(self) -> dict[str, Any]:
        """Returns the first finding."""
        self.sample_until(lambda: self.run.reported_at)
        self.signal_step("done")
        self.sample_until(lambda: False)
        self.reader.join()
        self.sample_memory()
        report = self.directory / "out/report.json"
        self.run.findings = json.loads(report.read_text())["findings"] if report.exists() else []
        self.run.incident_bytes = sum(path.stat().st_size for path in report.parent.glob("*"))
        return self.run.findings[0] if self.run.findings else {}
