"""Starts a session monitor for this process, and interposes the agent between the process and the driver."""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from . import driver

_SESSION_VARIABLE = "CUWARDEN_SESSION"


class Error(RuntimeError):
    """cuwarden cannot supervise this process."""


def _find_command() -> str:
    # This file is PREFIX/lib/pythonX.Y/site-packages/cuwarden/session.py, and PREFIX/bin need not be on PATH.
    bin_directory = os.path.normpath(f"{__file__}/../../../../../bin")
    command = shutil.which("cuwarden", path=bin_directory) or shutil.which("cuwarden")
    if command is None:
        raise Error(f"the cuwarden command is neither in {bin_directory} nor on PATH. Install the package again")
    return command


def _wait_for_monitor(session_directory: str | Path, *, blocking: bool) -> bool:
    """Returns whether the session monitor, which holds a lock on `session_directory`, has exited."""
    try:
        descriptor = os.open(session_directory, os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | (0 if blocking else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def is_supervised() -> bool:
    # A daemon such as tmux passes on the variables of a session that has ended.
    return _SESSION_VARIABLE in os.environ and not _wait_for_monitor(os.environ[_SESSION_VARIABLE], blocking=False)


class Session:
    """Reports go to `output`, or else to standard error. `events` receives the monitor's events as JSON Lines."""

    def __init__(self, options: list[str], output: IO[bytes] | None = None, events: IO[bytes] | None = None) -> None:
        if driver.is_cuda_initialized():
            raise Error(
                "CUDA has already started in this process, so it is too late for cuwarden to supervise it. Restart "
                "the process (in a notebook, the kernel), and call cuwarden.enable() before the first use of a GPU. "
                "torch.cuda.is_available() counts as one; importing torch does not"
            )
        self._owner_pid = os.getpid()
        command = [_find_command(), "adopt", "--detach", str(self._owner_pid), *options]
        event_fds = [] if events is None else [events.fileno()]
        command += [f"--event-fd={fd}" for fd in event_fds]
        response = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=output, pass_fds=event_fds
        ).stdout
        monitor_pid, _, variables_json = response.partition(b"\n")
        if not variables_json:
            raise Error("cuwarden could not start; see its message on standard error")
        self._monitor_pid = int(monitor_pid)
        variables: dict[str, str] = json.loads(variables_json)
        self._directory = Path(variables[_SESSION_VARIABLE])
        self._load_agent()
        os.environ.update(variables)
        atexit.register(self._close_at_exit)

    def _load_agent(self) -> None:
        try:
            take_over = ctypes.CDLL(str(self._directory / "lib/libcuda.so.1")).cuwarden_take_over
        except OSError as error:
            self.close()
            raise Error(f"the agent cannot be loaded: {error}") from error
        take_over.restype = ctypes.c_bool
        if not take_over():
            self.close()
            raise Error("this system forbids changes to a loaded library. Start Python with 'cuwarden run -- python'")

    def has_dump(self) -> bool:
        """Returns whether this process has written a core dump. Does not wait for the GPU."""
        return any(self._directory.glob(f"{self._owner_pid}-*.core"))

    def request_flush(self) -> bool:
        """Requests the pending reports, followed by a `flushed` event. Returns False if the monitor has exited."""
        if _wait_for_monitor(self._directory, blocking=False):
            return False
        with suppress(ProcessLookupError):
            os.kill(self._monitor_pid, signal.SIGUSR1)
        return True

    def close(self) -> None:
        """Returns once any report has been written."""
        if not _wait_for_monitor(self._directory, blocking=False):
            with suppress(ProcessLookupError):
                os.kill(self._monitor_pid, signal.SIGTERM)
            _wait_for_monitor(self._directory, blocking=True)

    def _close_at_exit(self) -> None:
        # The monitor outlives this process, except in a container, which stops with its first process. After a clean
        # run it keeps running, since unsynchronized work can still fault.
        if os.getpid() == self._owner_pid and (self.has_dump() or hasattr(sys, "last_value")):
            self.close()
