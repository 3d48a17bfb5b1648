"""Reads a session monitor's text and events, for adapters that do not print reports to standard error."""

from __future__ import annotations

import json
import os
import tempfile
import threading
import time

_REPORT_TIMEOUT_SECONDS = 20
_TEXT_TIMEOUT_SECONDS = 2


class _LineBuffer:
    """A temporary file to which another process appends lines."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._offset = 0
        self._lock = threading.Lock()

    def read_new_lines(self) -> bytes:
        """Returns the complete lines that were appended since the last call."""
        descriptor = self.file.fileno()
        with self._lock:
            data = os.pread(descriptor, os.fstat(descriptor).st_size - self._offset, self._offset)
            lines = data[: data.rfind(b"\n") + 1]
            self._offset += len(lines)
        return lines


class ReportReader:
    """`text_file` receives the session monitor's standard error, and `event_file` its events."""

    def __init__(self) -> None:
        self._text = _LineBuffer()
        self._events = _LineBuffer()
        self.text_file = self._text.file
        self.event_file = self._events.file

    def discard_output(self) -> None:
        """Makes the other methods ignore the text and the events so far."""
        self._text.read_new_lines()
        self._events.read_new_lines()

    def wait_for_error_report(self) -> None:
        """Returns once the latest report of an error is complete, or after `_REPORT_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + _REPORT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            events = map(json.loads, self._events.read_new_lines().splitlines())
            names = [event["event"] for event in events if event.get("has_error")]
            if names and names[-1] == "report-complete":
                return
            time.sleep(0.02)

    def wait_for_flush(self) -> bool:
        """Waits for a `flushed` event, up to `_REPORT_TIMEOUT_SECONDS`. Returns whether it reports a new error."""
        deadline = time.monotonic() + _REPORT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            for event in map(json.loads, self._events.read_new_lines().splitlines()):
                if event["event"] == "flushed":
                    return bool(event["has_error"])
            time.sleep(0.0005)
        return False

    def wait_for_report_text(self) -> str:
        """Returns the new text once it has a report's last line, which may reach `text_file` after its event."""
        deadline = time.monotonic() + _TEXT_TIMEOUT_SECONDS
        text = self.read_new_text()
        while "\n  Next: " not in text and time.monotonic() < deadline:
            time.sleep(0.01)
            text += self.read_new_text()
        return text

    def read_new_text(self) -> str:
        """Returns the complete lines that are new since the last call."""
        return self._text.read_new_lines().decode(errors="replace")

    def close(self) -> None:
        self.text_file.close()
        self.event_file.close()
