"""Prints reports under the running cell, since a kernel's standard error may go to a log."""

from __future__ import annotations

import sys
import threading
from typing import Any

from .report_reader import ReportReader
from .session import Session


def get_current_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


class _ReportForwarder:
    def __init__(self, options: list[str]) -> None:
        self._reader = ReportReader()
        self._stop_event = threading.Event()
        self._print_lock = threading.Lock()
        self._has_waited_for_report = False
        try:
            self._session = Session(options, self._reader.text_file, self._reader.event_file)
        finally:
            self._print_new_text()

    def _print_new_text(self) -> None:
        with self._print_lock:
            if text := self._reader.read_new_text():
                print(text, end="", file=sys.stderr, flush=True)

    def _poll_reports(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(0.2):
            self._print_new_text()

    def restart_polling_thread(self, _cell: object = None) -> None:
        # Some kernels send a thread's output to the cell that started it, so each cell gets a new thread.
        self._stop_event.set()
        self._stop_event = threading.Event()
        threading.Thread(target=self._poll_reports, args=[self._stop_event], name="cuwarden", daemon=True).start()

    def flush_reports(self, _result: object = None) -> None:
        # "Run all" and nbconvert discard output from a cell that has finished.
        if not self._has_waited_for_report and self._session.has_dump():
            self._has_waited_for_report = True
            self._reader.wait_for_error_report()
        self._print_new_text()


def start_session(shell: Any, options: list[str]) -> None:
    forwarder = _ReportForwarder(options)
    forwarder.restart_polling_thread()
    shell.events.register("pre_run_cell", forwarder.restart_polling_thread)
    shell.events.register("post_run_cell", forwarder.flush_reports)
