"""Compares one run of a case with its expectations. A value may be absent only if the case allows it, never wrong."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from case_parser import Case, parse_pairs

SKIPPED = 77
HANG_TIMEOUT = 1
MAX_INCIDENT_BYTES = 10_000_000
COVERAGE_MESSAGE = re.compile(" --guard fully covered | the GPU was full, so --guard moved | --sanitize ")

# The report keys that each kind of evidence cannot provide.
THREAD_KEYS = {"block", "thread", "address"}
UNAVAILABLE_KEYS = {
    "last-store": THREAD_KEYS | {"buffer", "offset"},
    "canary": THREAD_KEYS | {"kernel", "file", "line", "access", "width", "launched"},
    "record": THREAD_KEYS | {"offset"},
}


@dataclass
class RunResult:
    status: int = 0
    stdout: str = ""
    stderr: str = ""
    findings: Optional[list[dict[str, Any]]] = None
    sanitize_coverage: dict[str, Any] = field(default_factory=dict)
    reported_at: Optional[float] = None  # time of cuwarden's first message, on the program's clock
    incident_bytes: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def truth(self) -> dict[str, str]:
        return parse_pairs(" ".join(re.findall(r"^truth (.*)", self.stdout, re.M)))

    @property
    def latency(self) -> Optional[float]:
        return self.reported_at - float(self.truth["time"]) if self.reported_at and "time" in self.truth else None

    @property
    def failed_call(self) -> Optional[tuple[int, int]]:
        found = re.search(r"^error (\d+) from call (\d+)", self.stdout, re.M)
        return (int(found[1]), int(found[2])) if found else None

    @property
    def sanitizer_errors(self) -> Optional[int]:
        found = re.search(r"ERROR SUMMARY: (\d+)", self.stdout)
        return int(found[1]) if found else None


def parse_dimensions(text: str) -> list[int]:
    return [*map(int, text.split(",")), 0, 0][:3]


def get_location(frame: dict[str, Any]) -> tuple[str, Optional[int]]:
    return Path(frame.get("file", "")).name, frame.get("line")


def list_comparisons(case: Case, finding: dict[str, Any], truth: dict[str, str]) -> Iterator[tuple[str, Any, Any]]:
    """Yields a value's name, the reported value (None if absent), and the allowed values."""
    expected, marks = case.expected, case.marks
    yield "severity", finding.get("severity"), [expected.get("severity", "error")]
    for key, parse in (
        ("kernel", str),
        ("access", str),
        ("space", str),
        ("width", int),
        ("block", parse_dimensions),
        ("thread", parse_dimensions),
    ):
        if key in expected:
            yield key, finding.get(key), [parse(choice) for choice in expected[key].split("|")]
    if expected.get("kernel") in marks:
        file, line = marks[expected["kernel"]]
        yield "file", get_location(finding)[0] or None, [file]
        yield "line", finding.get("line"), [line]

    def compare_stack(mark: str, owner: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        frames = owner.get(mark + "_at")
        if mark in marks:
            yield mark, get_location(frames[0]) if frames else None, [marks[mark]]

    yield from compare_stack("launched", finding)
    yield from compare_stack("captured", finding)
    yield from compare_stack("called", finding)

    def get_allowed_range(key: str) -> range:
        return range(int(truth[key]), int(truth[key]) + int(expected.get("spread", 1)))

    if "address" in truth:
        yield "address", int(finding["address"], 16) if "address" in finding else None, get_allowed_range("address")
    buffer = finding.get("buffer")
    if "size" in truth:
        yield "buffer", buffer and buffer.get("size"), [int(truth["size"])]
    if "size" in truth and buffer:
        yield "offset", buffer.get("offset"), get_allowed_range("offset")
        yield from compare_stack("allocated", buffer)
        yield from compare_stack("freed", buffer)
    elif "address" in truth and buffer and "slab" not in buffer:
        yield "buffer", buffer.get("size"), []

    groups = [(group.get("threads"), group.get("line")) for group in finding.get("thread_groups", [])]
    if "odd" in expected:
        yield "odd threads", groups[0] if groups else None, [(int(expected["odd"]), marks[expected["kernel"]][1])]
    if "waiting" in expected:
        yield "waiting threads", groups[1] if groups[1:] else None, [(int(expected["waiting"]), marks["waiting"][1])]


def get_evidence(case: Case, mode: str) -> Optional[str]:
    """--sanitize records each access, and under --guard an error barrier keeps the warp of a last store."""
    evidence = case.expected.get("evidence")
    return None if mode == "sanitize" or (evidence, mode) == ("last-store", "guard") else evidence


def check_finding_counts(case: Case, findings: list[dict[str, Any]]) -> Iterator[str]:
    reported = [f"{finding.get('kernel')}:{finding.get('count')}" for finding in findings]
    if "counts" in case.expected:
        if sorted(reported) != sorted(case.expected["counts"].split(",")):
            yield f"WRONG counts {','.join(reported)}, not {case.expected['counts']}"
    elif case.family == "sanitize" and len(findings) != 1:
        yield f"{len(findings)} findings, not 1: {','.join(reported)}"


def check_report(case: Case, mode: str, run: RunResult) -> Iterator[str]:
    if not run.findings:
        yield "no finding"
        return
    finding, expected = run.findings[0], case.expected
    evidence = get_evidence(case, mode)
    optional = UNAVAILABLE_KEYS.get(evidence or "", set()) | set(expected.get("optional", "").split(","))
    kinds = expected["kind"].split("|")
    if evidence == "last-store" and "address" not in finding:
        kinds.append("illegal-address")
    for name, found, allowed in [("kind", finding.get("kind"), kinds), *list_comparisons(case, finding, run.truth)]:
        if name == "thread" and mode == "sanitize" and "spread" in expected:
            continue  # any of the threads at fault may be the one recorded
        if found is None and name not in optional:
            yield f"no {name}"
        elif found is not None and found not in allowed:
            yield f"WRONG {name} {found}, not {allowed[0] if allowed else 'any'}"
    if finding.get("kind") not in kinds:
        yield "findings: " + " | ".join(str(other.get("summary")) for other in run.findings)
    yield from check_finding_counts(case, run.findings)
    if "also" in expected and expected["also"] not in [other["kind"] for other in run.findings]:
        yield f"no {expected['also']} finding"
    if expected.get("message", "") not in run.stderr.partition("cuwarden:")[2]:
        yield f"the text lacks '{expected['message']}'"
    if run.incident_bytes > MAX_INCIDENT_BYTES:
        yield f"an incident of {run.incident_bytes:,} bytes"


def check_program(case: Case, mode: str, run: RunResult, native: Optional[RunResult]) -> Iterator[str]:
    """The faulty program itself must observe the fault."""
    expected = case.expected
    program_succeeds = expected.get("evidence") == "canary" or (mode == "sanitize" and case.family != "fault")
    default_status = "124" if case.family == "hang" else "70" if program_succeeds else None
    status = expected.get("status", default_status)
    if run.status != int(status) if status else run.status in (0, 70, 124, 125):
        yield f"status {run.status}"
    for leak in re.findall(r"^leaked: .*", run.stdout, re.M)[:1]:
        if native is None or leak not in native.stdout:
            yield leak
    if native and native.failed_call and (run.failed_call or "error" not in expected.get("optional", "")):
        error, call = native.failed_call
        if not run.failed_call or run.failed_call[0] != error or run.failed_call[1] > call:
            yield f"(error, call) is {run.failed_call}, natively {native.failed_call}"


def check_correct_case(case: Case, mode: str, run: RunResult, native: Optional[RunResult]) -> Iterator[str]:
    if run.status != 0:
        yield f"status {run.status}"
    if native and run.stdout != native.stdout:
        changed = [line for line in run.stdout.splitlines() if line not in native.stdout.splitlines()]
        yield f"output differs: {changed[:1]}"
    # --verify-kernels reports kernels that may differ, and a program in which it could check nothing.
    allows_messages = mode.startswith("verify")
    for finding in run.findings or []:
        if not allows_messages or finding["severity"] == "error":
            yield f"false positive: {finding.get('summary')}"
    messages = [line for line in re.findall("cuwarden:(.*)", run.stderr) if not COVERAGE_MESSAGE.match(line)]
    if not allows_messages and messages and "silence" not in case.expected.get("optional", ""):
        yield "not silent: " + messages[0]
    if mode == "guard" and case.expected.get("message", "") not in run.stderr:
        yield f"the text lacks '{case.expected['message']}'"


def get_latency_limit(case: Case) -> float:
    return HANG_TIMEOUT + 1 if case.family == "hang" else 3 if case.is_python else 0.5


def check_run(case: Case, mode: str, run: RunResult, native: Optional[RunResult], timed: bool) -> Iterator[str]:
    if run.status == SKIPPED or mode in ("sanitizer", "padded"):
        return
    if mode == "native":
        if run.status != 0 and case.family in ("correct", "guard", "sanitize"):
            yield f"status {run.status}"
    elif run.findings is None:
        yield f"no report.json, status {run.status}"
    elif case.family == "correct":
        yield from check_correct_case(case, mode, run, native)
    else:
        yield from check_report(case, mode, run)
        yield from check_program(case, mode, run, native)
        if timed and mode != "sanitize" and (run.latency or 0) > get_latency_limit(case):
            yield "slow"
