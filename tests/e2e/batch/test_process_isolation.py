"""The processes of each batch job are isolated, although short jobs share a supervisor."""

import os
import signal
from pathlib import Path

import pytest
from processes import get_parent_pid, is_alive, list_children


def test_short_jobs_share_only_supervisor(batch):
    record_state = "echo $PPID >>supervisors; echo $CUWARDEN_SESSION >>sessions; echo $CUWARDEN_JOB $(ls /proc/self/fd)"
    batch.write_jobs(*[record_state] * 20)
    assert batch.run_jobs().returncode == 0
    assert len(set(batch.read_tokens("supervisors"))) < 20
    assert len(set(batch.read_tokens("sessions"))) == 20
    assert not any(map(is_alive, batch.read_tokens("supervisors")))
    assert not any(Path(session).exists() for session in batch.read_tokens("sessions"))
    for job in range(1, 21):
        assert (batch.state_directory / f"logs/{job}.log").read_text() == f"{job} 0 1 2 3\n"


def test_attributes_fault_to_its_job(batch):
    jobs = [
        "true",
        batch.format_steps("fault far_read", "sync"),
        "true",
        batch.format_steps("launch fill a 1", "sync"),
        "exit 3",
    ]
    batch.write_jobs(*(f"echo $PPID >>supervisors; {job}" for job in jobs))
    batch.run_jobs("--no-test", "--out", "reports")
    assert batch.get_field("state") == ["succeeded", "crashed", "succeeded", "succeeded", "failed"]
    assert [bool(kind) for kind in batch.get_field("kind")] == [False, True, False, False, False]
    assert all((batch.directory / f"reports/{job}/report.json").exists() for job in range(1, 6))
    supervisors = batch.read_tokens("supervisors")
    assert supervisors[1] != supervisors[2]
    assert supervisors[3] != supervisors[4]


@pytest.mark.parametrize("change", ["rm libcuda.so.1", "echo junk >libc.so.6"])
def test_isolates_library_directory_between_jobs(batch, change):
    batch.write_jobs(
        f"cd ${{LD_LIBRARY_PATH%%:*}} && {change}", batch.format_steps("ignore-errors", "fault far_read", "sync")
    )
    batch.run_jobs("--no-test")
    assert batch.get_field("state") == ["succeeded", "crashed"]


def test_daemon_survives_its_job_and_next_failure(batch):
    start_daemon = f"setsid sh -c '{batch.blocking_command}' & echo $! >>left"
    batch.write_jobs(start_daemon, f"{start_daemon}; exit 1")
    assert batch.run_jobs().returncode == 1
    assert list(map(is_alive, batch.read_tokens("left"))) == [True, True]
    assert "left running by the job" in (batch.state_directory / "logs/1.log").read_text()


def test_isolates_process_group_of_each_job(batch):
    batch.write_jobs("exec setsid sh -c 'exit 7'", *["kill -9 0"] * 100, "true")
    batch.run_jobs()
    assert (batch.get_field("status"), batch.get_field("attempts")) == ([7, *[137] * 100, 0], [1] * 102)


def test_kills_job_when_worker_and_runner_die(batch):
    batch.write_jobs("true", f"setsid sh -c '{batch.blocking_command}' & echo $$ $! $CUWARDEN_SESSION >ran; wait")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran", 3)
    shell, daemon, session = batch.read_tokens("ran")
    supervisor = get_parent_pid(shell)
    runner.kill()
    os.kill(get_parent_pid(supervisor), signal.SIGKILL)
    batch.fake.wait_until(lambda: not any(map(is_alive, (shell, daemon, supervisor))))
    assert not Path(session).exists()


def test_job_survives_supervisor_crash(batch):
    batch.write_jobs("true", "sleep 0.3; kill -9 $PPID; sleep 0.3; exit 5", "true")
    batch.run_jobs()
    assert (batch.get_field("status"), batch.get_field("attempts")) == ([0, 5, 0], [1, 1, 1])
    assert "supervisor exited early" in (batch.state_directory / "logs/2.log").read_text()


def test_ignores_idle_supervisor_and_its_death(batch):
    batch.write_jobs(f"echo $$ >ran; {batch.blocking_command}", "echo $PPID >supervisor")
    runner = batch.start_runner("--per-gpu", "2", "--no-test")
    batch.fake.wait_until(lambda: batch.read_tokens("ran") and batch.get_field("state") == ["running", "succeeded"])
    supervisor = batch.read_tokens("supervisor")[0]
    assert batch.fake.run_cuwarden("inspect", batch.read_tokens("ran")[0]).returncode == 0
    assert "not part of a job" in batch.fake.run_cuwarden("inspect", supervisor).stderr
    if any(
        int(supervisor) in list_children(worker) for worker in list_children(runner.pid)
    ):  # on a slow machine it has exited
        os.kill(int(supervisor), signal.SIGKILL)
    with (batch.directory / "jobs").open("a") as jobs:
        jobs.write("touch go\n")
    assert runner.wait(60) == 0
    assert batch.get_field("attempts") == [1, 1, 1]


def test_kills_cancelled_job_that_ignores_sigterm(batch):
    batch.write_jobs(f"trap '' TERM; echo $$ >ran; {batch.blocking_command}", "true")
    runner = batch.start_runner("--kill-timeout", "500ms")
    batch.wait_for_tokens("ran")
    batch.fake.run_cuwarden("batch", "cancel", "1")
    assert runner.wait(60) == 1
    assert (batch.get_field("state"), is_alive(batch.read_tokens("ran")[0])) == (["cancelled", "succeeded"], False)
