#!/usr/bin/env python3
"""Runs jobs on four fake GPUs while one becomes faulty and the runner is killed repeatedly. Counts the losses of
`cuwarden batch` and of a shell loop. It needs `ninja -C build all fake_driver`, and no GPU."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

GPU_COUNT = 4
FAULTY_GPU = 2

# The fake driver's defect only shows in the self-test, so the job corrupts its own result to match.
JOB = f"""
exec 9>>locks/$1
flock -n 9 || echo $1 >>overlaps
echo $1 >>starts
[ $1 != $FIRST_FAULTY_JOB ] || echo wrong >system/defect-{FAULTY_GPU}
report=$(cuda-script "launch announce" "launch busy 30" sync) || exit
if [ -e system/defect-${{report##* }} ]; then echo wrong; else echo right; fi >results/$1
"""

# One loop per GPU. It skips completed jobs, which is more than most loops do.
LOOP = f"""
for gpu in $(seq 0 {GPU_COUNT - 1}); do
  for job in $(seq $((gpu + 1)) {GPU_COUNT} $1); do
    [ -e done/$job ] || {{ CUDA_VISIBLE_DEVICES=$gpu sh job $job && touch done/$job; }}
  done &
done
wait
"""


def list_children(pid: int) -> list[int]:
    with suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


class Trial:
    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory = directory
        self.jobs: int = options.jobs
        self.random = random.Random(options.seed)
        self.kill_points = sorted(self.random.sample(range(1, self.jobs - 2 * GPU_COUNT), options.kills))
        self.kills = 0
        for name in ("locks", "results", "system", "done"):
            (directory / name).mkdir(parents=True)
        (directory / "job").write_text(JOB)
        (directory / "jobs").write_text("".join(f"sh job {job}\n" for job in range(1, self.jobs + 1)))
        build = options.build.resolve()
        self.env = {
            "PATH": f"{build}/bin:{build}/fake:/usr/bin:/bin",
            "LD_LIBRARY_PATH": f"{build}/fake",
            "CUWARDEN_STATE_DIR": str(directory / "state"),
            "CUWARDEN_NO_RECOVERY": "1",
            "FAKE_GPUS": str(GPU_COUNT),
            "FAKE_SYSTEM": str(directory / "system"),
            "FIRST_FAULTY_JOB": str(self.jobs // 2),
        }

    def start_process(self, *command: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command, cwd=self.directory, env=self.env, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def count_job_ids(self, name: str) -> Counter[int]:
        path = self.directory / name
        return Counter(map(int, path.read_text().split() if path.exists() else []))

    def kill_runner_after_starts(self, point: int, *command: str) -> None:
        """Kills the command's group once `point` jobs have started. One time in three it also kills its children."""
        process = self.start_process(*command)
        while process.poll() is None and len(self.count_job_ids("starts")) < point:
            time.sleep(0.01)
        time.sleep(self.random.uniform(0, 0.03))
        if process.poll() is not None:
            return
        children = list_children(process.pid) if self.random.randrange(3) == 0 else []
        os.killpg(process.pid, signal.SIGKILL)
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        process.wait()
        self.kills += 1

    def list_succeeded_jobs(self) -> list[dict[str, Any]]:
        command = ["cuwarden", "batch", "status", "--json", "--jobs=succeeded"]
        done = subprocess.run(command, cwd=self.directory, env=self.env, stdout=subprocess.PIPE)
        return list(json.loads(done.stdout)["jobs"]) if done.returncode == 0 else []  # killed before it had a store

    def read_results(self) -> dict[int, str]:
        return {int(path.name): path.read_text().strip() for path in (self.directory / "results").iterdir()}

    def count_losses(self) -> dict[str, int]:
        results = Counter(self.read_results().values())
        return {
            "kills": self.kills,
            "wrong": results["wrong"],
            "missing": self.jobs - results["wrong"] - results["right"],
            "ran twice at once": len(self.count_job_ids("overlaps")),
        }


def run_batch_trial(trial: Trial) -> dict[str, int]:
    command = ("cuwarden", "batch", "jobs")
    starts_when_recorded: dict[int, int] = {}
    for point in trial.kill_points:
        trial.kill_runner_after_starts(point, *command)
        recorded, starts = trial.list_succeeded_jobs(), trial.count_job_ids("starts")
        for job in recorded:
            starts_when_recorded.setdefault(job["id"], starts[job["id"]])
    trial.start_process(*command).wait()
    starts = trial.count_job_ids("starts")
    suspect = {job["id"] for job in trial.list_succeeded_jobs() if job["suspect"]}
    wrong = {job for job, result in trial.read_results().items() if result == "wrong"}
    status = trial.start_process(*command, "--rerun", "suspect").wait()
    return {
        **trial.count_losses(),
        "wrong before the rerun": len(wrong),
        "wrong and not flagged": len(wrong - suspect),
        "flagged as suspect": len(suspect),
        "finished and run again": sum(starts[job] != count for job, count in starts_when_recorded.items()),
        "exit status": status,
    }


def run_loop_trial(trial: Trial) -> dict[str, int]:
    command = ("sh", "-c", LOOP, "loop", str(trial.jobs))
    for point in trial.kill_points:
        trial.kill_runner_after_starts(point, *command)
    status = trial.start_process(*command).wait()
    losses = trial.count_losses()
    return {**losses, "wrong and not flagged": losses["wrong"], "exit status": status}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        batch = run_batch_trial(Trial(Path(directory, "batch"), options))
        loop = run_loop_trial(Trial(Path(directory, "loop"), options))
    print(json.dumps({"cuwarden batch": batch, "shell loop": loop}, indent=2))
    failure_keys = (
        "wrong",
        "missing",
        "ran twice at once",
        "wrong and not flagged",
        "finished and run again",
        "exit status",
    )
    return int(any(batch[key] for key in failure_keys))


if __name__ == "__main__":
    sys.exit(main())
