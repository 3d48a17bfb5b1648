"""`pytest --cuwarden`: a GPU fault fails the test that caused it, and the remaining tests run in a new process."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from . import driver
from .pytest_worker import CHANNEL_VARIABLE, WorkerPlugin, WorkerProcess
from .report_reader import ReportReader
from .session import Error, Session


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cuwarden")
    group.addoption("--cuwarden", action="store_true", help="explain a GPU fault, then continue in a new process")
    group.addoption(
        "--cuwarden-options",
        metavar="OPTIONS",
        help="the same, with options of 'cuwarden run': --cuwarden-options='--guard --hang-timeout 60s'",
    )


# Before conftest.py can start CUDA, and before pytest captures standard error.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    arguments = early_config.known_args_namespace
    if arguments.cuwarden or arguments.cuwarden_options is not None:
        channel = os.environ.pop(CHANNEL_VARIABLE, None)
        try:
            options = shlex.split(arguments.cuwarden_options or "")
            plugin = FaultIsolationPlugin(options if channel is None else [*options, "--shared-out"])
        except (Error, ValueError) as error:
            raise pytest.UsageError(f"--cuwarden: {error}") from None
        early_config.pluginmanager.register(plugin, "cuwarden-fault-isolation")
        if channel is not None:
            early_config.pluginmanager.register(
                WorkerPlugin(int(channel), lambda: plugin.has_faulted), "cuwarden-worker"
            )
    yield


class FaultIsolationPlugin:
    def __init__(self, options: list[str]) -> None:
        self.has_faulted = False
        self._is_sanitized = any(option.startswith("--sanitize") for option in options)
        self._environment = dict(os.environ)
        self._worker: WorkerProcess | None = None
        self._reader = ReportReader()
        # Reports also go directly to the terminal, since a fault can terminate this process.
        text_fd = self._reader.text_file.fileno()
        self._tee = subprocess.Popen(
            ["tee", "-a", f"/dev/fd/{text_fd}"],
            stdin=subprocess.PIPE,
            stdout=2,
            pass_fds=[text_fd],
            start_new_session=True,
        )
        assert self._tee.stdin is not None
        with self._tee.stdin as output:
            self._session = Session(options, output, self._reader.event_file)

    def _close_session(self) -> None:
        """Returns once the session monitor has exited and `tee` has copied its text."""
        self._session.close()
        # A helper that is blocked on an unresponsive GPU may still hold the pipe.
        with suppress(subprocess.TimeoutExpired):
            self._tee.wait(1)

    def _detect_new_fault(self) -> str | None:
        """Waits for the GPU, so that a fault cannot surface in a later test. Returns the report of a new fault."""
        if self.has_faulted or (error := driver.find_sticky_error()) is None:
            return None
        self.has_faulted = True
        self._reader.wait_for_error_report()
        self._close_session()
        return self._reader.read_new_text() or f"CUDA error {error}"

    def _detect_invalid_access(self) -> str | None:
        """Returns the report of the errors that --sanitize found since the last call. The GPU must be idle."""
        if not (self._is_sanitized and self._session.request_flush() and self._reader.wait_for_flush()):
            return None
        return self._reader.wait_for_report_text() or "cuwarden: an invalid access was reported before this test"

    def pytest_collection_finish(self) -> None:
        if self._detect_new_fault():
            pytest.exit("the GPU faulted while the tests were being collected", pytest.ExitCode.INTERRUPTED)

    def pytest_runtest_logstart(self) -> None:
        self._reader.discard_output()  # of an earlier test's child processes

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        fault = self._detect_new_fault() or self._detect_invalid_access()
        if fault is None:
            return
        if report.failed:
            report.sections.append(("Original test failure", report.longreprtext))
        report.outcome = "failed"
        report.longrepr = fault.rstrip()
        vars(report).pop("wasxfail", None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self.has_faulted:
            return None
        # Module and session fixtures may hold ports or files that the worker needs. Their errors repeat the fault.
        with suppress(Exception):
            item.session._setupstate.teardown_exact(None)
        # The worker has its own pytest-timeout.
        if hasattr(item.config.hook, "pytest_timeout_cancel_timer"):
            item.config.hook.pytest_timeout_cancel_timer(item=item)
        if self._worker is None or not self._worker.is_usable:
            self._worker = WorkerProcess(item.config, self._environment)
        self._worker.run_test(item, nextitem)
        return True

    # Runs first, so that this process's output files replace those of the worker.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._worker is not None:
            self._worker.stop_process()

    def pytest_unconfigure(self) -> None:
        self._close_session()
        self._reader.close()
