#!/usr/bin/env python3
"""Fails if a file of src/ includes a header that its directory may not depend on."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[1] / "src"

# A directory may include those listed for it, and all that they may include. No tool may include another.
# An entry that names a header allows only that header. That keeps the I/O of its directory out of the diagnosis.
DEPENDENCIES: dict[str, list[str]] = {
    "core": [],
    "base": ["core"],
    "trace": ["core"],
    "code/container": ["core"],
    "code/sass": ["code/container"],
    "code/ptx": ["core"],
    "code/analysis": ["code/sass", "code/ptx"],
    "code/transform": ["code/analysis"],
    "agent/runtime": ["trace"],
    "agent/loader": ["agent/runtime"],
    "agent/fault": ["agent/runtime", "code/transform"],
    "agent/modules": ["agent/runtime", "code/transform"],
    "agent/record": ["agent/fault"],
    "agent/wait": ["agent/record"],
    "agent/snapshot": ["agent/wait", "agent/modules"],
    "agent/tools/*": ["agent/snapshot"],
    "agent/hooks": ["agent/tools/*"],
    "symbols": ["base"],
    "dump": ["code/transform", "symbols"],
    "gpu": ["base"],
    "gpu/xid": ["gpu"],
    "gpu/device": ["gpu/xid"],
    "gpu/health": ["gpu/device"],
    "selftest/kernels": [],
    "selftest": ["selftest/kernels", "gpu/health", "trace"],
    "recover": ["selftest"],
    "incident/model": [
        "core",
        "trace/records.h",
        "trace/snapshot.h",
        "dump/state.h",
        "symbols/frame.h",
        "gpu/device/gpu.h",
        "gpu/health/records.h",
        "gpu/xid/xid.h",
    ],
    "incident/collect": ["incident/model", "dump", "trace"],
    "incident/store": ["incident/model", "dump"],
    "finding": [
        "core",
        "base/enum_names.h",
        "base/recovery_action.h",
        "base/secrets.h",
        "base/text.h",
        "trace/records.h",
    ],
    "diagnose/site": ["code/analysis", "dump/state.h"],
    "diagnose/queries": [
        "diagnose/site",
        "finding",
        "incident/model",
        "base/hash.h",
        "gpu/xid/log_line.h",
        "symbols/demangle.h",
        "trace/sticky_errors.h",
    ],
    "diagnose/analyzers": ["diagnose/queries"],
    "diagnose": ["diagnose/analyzers"],
    "report": ["finding", "base"],
    "supervise/process": ["trace", "base"],
    "supervise/session": ["supervise/process"],
    "supervise/history": ["supervise/session", "diagnose", "incident/collect", "incident/store", "gpu/health"],
    "supervise/monitor": ["supervise/history", "report", "selftest"],
    "supervise": ["supervise/monitor", "recover"],
    "batch/core": ["base"],
    "batch/job_file": ["batch/core"],
    "batch/store": ["batch/job_file", "gpu/xid"],
    "batch/render": ["batch/store"],
    "batch/execution": ["batch/render", "supervise"],
    "batch/local": ["batch/execution"],
    "batch/slurm": ["batch/local"],
    "batch": ["batch/slurm"],
    "cli": ["batch"],
}


def compute_allowed_directories() -> dict[str, set[str]]:
    """Raises graphlib.CycleError if the table has a cycle."""
    allowed: dict[str, set[str]] = {}
    for directory in graphlib.TopologicalSorter(DEPENDENCIES).static_order():
        allowed[directory] = {item for direct in DEPENDENCIES.get(directory, []) for item in (direct, *allowed[direct])}
    return allowed


def get_table_key(directory: str) -> str:
    return re.sub(r"^agent/tools/.*", "agent/tools/*", directory)


def find_violations() -> Iterator[str]:
    allowed = compute_allowed_directories()
    for path in sorted(SOURCE_ROOT.rglob("*")):
        if path.suffix not in {".h", ".cpp", ".cu", ".cuh"}:
            continue
        directory = path.parent.relative_to(SOURCE_ROOT).as_posix()
        if get_table_key(directory) not in allowed:
            yield f"src/{directory} is not in DEPENDENCIES"
            continue
        for header, included in re.findall(r'^#include "(([^"]+)/[^/"]+)"', path.read_text(), re.MULTILINE):
            if included != directory and not {header, get_table_key(included)} & allowed[get_table_key(directory)]:
                yield f"src/{directory}/{path.name} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(dict.fromkeys(find_violations())) or None)
