#!/usr/bin/env python3
"""Runs correct, crashing and hanging GPU test cases as one batch on a real GPU, three at a time, and checks each
job's outcome. It needs `ninja -C build all gpu-cases`. Further options go to `cuwarden batch`."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from case_parser import CASES_DIRECTORY, list_cases

CORRECT = ["streams_and_events", "graph_capture", "pools", "threads", "handled_errors", "odd_sizes_and_queries"]
CRASHING = ["far_read", "misaligned_vector", "failed_assert", "last_store_exit", "shared_overrun", "far_read"]
HANGING = ["spin_lock", "flag_never_set"]
STATES = {"correct": "succeeded", "fault": "crashed", "hang": "hung"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=CASES_DIRECTORY.parents[2] / "build")
    options, batch_options = parser.parse_known_args()
    build = options.build.resolve()
    cases = {case.name: case for case in list_cases()}
    names = [name for pair in zip(CORRECT, CRASHING) for name in pair]
    names[2:2], names[9:9] = HANGING[:1], HANGING[1:]

    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | {"CUWARDEN_NO_RECOVERY": "1", "CUWARDEN_STATE_DIR": f"{directory}/state"}
        batch = [str(build / "bin/cuwarden"), "batch"]
        lines = "".join(shlex.join([str(build / "gpu-cases/cases-static"), name]) + "\n" for name in names)
        started = time.monotonic()
        command = [*batch, "--gpus=0", "--per-gpu=3", "--hang-timeout=2s", *batch_options]
        subprocess.run(command, input=lines, text=True, cwd=directory, env=env)
        seconds = time.monotonic() - started
        status = json.loads(subprocess.check_output([*batch, "status", "--json", "--jobs"], cwd=directory, env=env))

        correct_count = 0
        for name, job in zip(names, status["jobs"]):
            expected = (STATES[cases[name].family], cases[name].expected["kind"], 1)
            found = (job["state"], job.get("kind", "nothing"), job["attempts"])
            correct_count += found == expected
            if found != expected:
                print(f"{name}: expected {expected}, found {found}", Path(job.get("log", os.devnull)).read_text())

    spans = [(job["started"], job["started"] + job["seconds"]) for job in status["jobs"] if "seconds" in job]
    max_concurrency = max(
        (sum(start <= start_time < end for start, end in spans) for start_time, _ in spans), default=0
    )
    bug_count = len(status["bugs"])
    print(
        f"{correct_count} of {len(names)} outcomes correct, up to {max_concurrency} jobs at once, "
        f"{bug_count} bugs, {seconds:.1f} s"
    )
    is_trusted = not status["suspect"] and not status["unconfirmed"]
    return int(
        not (
            correct_count == len(names)
            and max_concurrency == 3
            and bug_count == len({*CRASHING, *HANGING})
            and is_trusted
        )
    )


if __name__ == "__main__":
    sys.exit(main())
