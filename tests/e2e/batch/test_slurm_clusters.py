"""`cuwarden batch --slurm` with several clusters and accounting. Those need slurmdbd, so the commands are mocks."""

import pytest
from output import wait_for_line

# The local cluster has no jobs. On the cluster "remote", squeue shows the state in the file "task-state", if it exists.
MOCK = """#!/bin/bash
command=${0##*/}
echo "$command $*" >>calls
for argument; do
  case $argument in --job-name=* | --name=*) name=${argument#*=} ;; --clusters=*) cluster=${argument#*=} ;; esac
done
case $command/$cluster in
  scontrol/*) echo "MaxArraySize = 1001 MaxJobCount = 10000" ;;
  sbatch/*) echo "$name" >>submitted; [ -e quiet ] || echo "412;remote" ;;
  squeue/*remote) [ ! -e task-state ] || echo "$name 412 $(cat task-state) 0" ;;
  sacct/remote) cat accounting ;;
esac
"""


@pytest.fixture(autouse=True)
def install_mocks(batch):
    for name in ("sbatch", "squeue", "scancel", "scontrol", "sacct"):
        batch.fake.write_executable(f"bin/{name}", MOCK)
    batch.fake.env["PATH"] = f"{batch.directory}/bin:{batch.fake.env['PATH']}"
    batch.write_jobs("true")
    (batch.directory / "calls").touch()


def list_calls(batch, command):
    return [line for line in (batch.directory / "calls").read_text().splitlines() if line.startswith(command)]


def submit_and_kill(batch):
    submitter = batch.start_runner("--slurm", "--sbatch", "-M other,remote")
    wait_for_line(submitter.stdout, "submitted 1 job")
    submitter.kill()
    submitter.wait()


def test_resumed_submitter_polls_and_cancels_on_remote_cluster(batch):
    (batch.directory / "task-state").write_text("PENDING")
    submit_and_kill(batch)
    submitter = batch.start_runner("--slurm")
    batch.fake.run_cuwarden("batch", "cancel", "1")
    (call,) = batch.fake.wait_until(lambda: list_calls(batch, "scancel"))
    assert (call.split()[1], call.split()[-1]) == ("--clusters=remote", "412_0")
    (batch.directory / "task-state").write_text("CANCELLED")
    assert (submitter.wait(60), batch.get_field("state")) == (1, ["cancelled"])


def test_queries_requested_clusters_if_sbatch_prints_nothing(batch):
    (batch.directory / "quiet").touch()
    (batch.directory / "task-state").write_text("TIMEOUT")
    assert batch.run_jobs("--slurm", env={"SBATCH_CLUSTERS": "other,remote"}).returncode == 1
    assert "TIMEOUT" in batch.get_field("summary")[0]


def test_reads_state_of_purged_task_from_accounting(batch):
    submit_and_kill(batch)
    (batch.directory / "accounting").write_text("412_0|PREEMPTED\n")
    submitter = batch.start_runner("--slurm")
    batch.wait_for_tokens("submitted", 2)
    (batch.directory / "accounting").write_text("412_0|CANCELLED by 1000\n")
    assert submitter.wait(60) == 1
    assert "(CANCELLED)" in batch.get_field("summary")[0]
