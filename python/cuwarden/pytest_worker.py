"""CUDA cannot recover in a process that has faulted, so a worker pytest process runs the remaining tests.

The worker collects the same tests, runs those that it receives, and returns their reports to the main process.
"""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from typing import Any

import pytest

CHANNEL_VARIABLE = "CUWARDEN_PYTEST_CHANNEL"

# Starts pytest with the main process's sys.path.
_WORKER_SCRIPT = """import os, sys
sys.path[:] = sys.argv.pop(1).split(os.pathsep)
import pytest
sys.exit(pytest.main())"""


def _make_failure_report(item: pytest.Item, reason: str) -> pytest.TestReport:
    return pytest.TestReport(item.nodeid, item.location, {}, "failed", f"cuwarden: {reason}", "call")


class WorkerProcess:
    """The main process's handle to a worker."""

    def __init__(self, config: pytest.Config, environment: dict[str, str]) -> None:
        self.is_usable = True
        self._channel, worker_end = multiprocessing.Pipe()
        with worker_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, os.pathsep.join(sys.path), *config.invocation_params.args],
                cwd=config.invocation_params.dir,
                env={**environment, CHANNEL_VARIABLE: str(worker_end.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[worker_end.fileno()],
            )
        try:
            self._node_ids: set[str] = self._channel.recv()
        except EOFError:
            reason = f"cannot start a worker process after the GPU fault: it exited with status {self.stop_process()}"
            pytest.exit(reason, pytest.ExitCode.INTERRUPTED)

    def run_test(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._request_reports(item, nextitem):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _request_reports(self, item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        if item.nodeid not in self._node_ids:
            return [
                _make_failure_report(
                    item, "not run, since its node ID differs in the worker process started after a fault"
                )
            ]
        try:
            self._channel.send((item.nodeid, nextitem and nextitem.nodeid))
            reports, has_faulted = self._channel.recv()
        except (EOFError, OSError):
            return [
                _make_failure_report(item, f"the process that ran this test exited with status {self.stop_process()}")
            ]
        if has_faulted:
            self.stop_process()
        return [item.config.hook.pytest_report_from_serializable(config=item.config, data=data) for data in reports]

    def stop_process(self) -> int:
        self.is_usable = False
        self._channel.close()
        return self._process.wait()


class WorkerPlugin:
    """Runs in the worker, and executes the tests that the main process requests."""

    def __init__(self, descriptor: int, has_faulted: Callable[[], bool]) -> None:
        os.set_inheritable(descriptor, False)
        self._channel = Connection(descriptor)
        self._has_faulted = has_faulted
        self._reports: list[pytest.TestReport] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        # The main process handles these options. `numprocesses`, `dist` and `tx` belong to pytest-xdist.
        vars(config.option).update(xmlpath=None, basetemp=None, maxfail=0, usepdb=False, trace=False)
        vars(config.option).update(numprocesses=0, dist="no", tx=[])
        yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = session.config
        tests = {item.nodeid: item for item in session.items}
        self._channel.send(set(tests))
        while True:
            try:
                node_id, next_node_id = self._channel.recv()
            except EOFError:
                return True
            config.hook.pytest_runtest_protocol(item=tests[node_id], nextitem=tests.get(next_node_id))
            reports = [
                config.hook.pytest_report_to_serializable(config=config, report=report) for report in self._reports
            ]
            self._reports.clear()
            self._channel.send((reports, self._has_faulted()))
