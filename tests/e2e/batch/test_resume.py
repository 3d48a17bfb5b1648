"""`cuwarden batch` neither loses nor repeats a job when a process is killed or the disk is full."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fake_machine import BUILD, ROOT
from processes import list_process_tree
from requirements import get_unshare_command


def test_runs_only_new_and_requested_lines_again(batch):
    lines = ["echo a >>ran", "echo b >>ran; [ -e fixed ]"]
    batch.write_jobs(*lines)
    assert batch.run_jobs().returncode == 1
    batch.write_jobs("echo c >>ran", *lines, lines[0])
    assert batch.run_jobs().returncode == 1
    (batch.directory / "fixed").touch()
    assert batch.run_jobs("--rerun", "failed").returncode == 0
    assert batch.read_tokens("ran") == ["a", "b", "c", "a", "b"]
    assert list((batch.state_directory / "journals").iterdir()) == []


@pytest.mark.parametrize("exits_without_runner", [False, True])
def test_job_survives_runner_and_runs_once(batch, exits_without_runner):
    batch.write_jobs(f"echo 1 >>ran; {batch.blocking_command}; exit 5", "echo 2 >>ran")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran")
    os.killpg(runner.pid, signal.SIGKILL)
    runner.wait()
    assert batch.get_field("state") == ["running", "queued"]
    if exits_without_runner:
        batch.unblock_jobs()
        batch.fake.wait_until(lambda: batch.get_field("state") == ["failed", "queued"])
    runner = batch.start_runner()
    assert ("1 already started" in runner.stdout.readline()) != exits_without_runner
    batch.unblock_jobs()
    assert runner.wait(60) == 1
    assert (batch.get_field("status"), batch.read_tokens("ran")) == ([5, 0], ["1", "2"])


def test_kills_orphaned_attempt_before_restart(batch):
    (batch.directory / "job").write_text(f"echo $$ >>ran; [ $CUWARDEN_ATTEMPT = 2 ] || {batch.blocking_command}")
    batch.write_jobs("exec setsid --wait flock -n held sh job >/dev/null 2>&1")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran")
    cuwarden_pids = [
        pid for pid in list_process_tree(runner.pid) if Path(f"/proc/{pid}/exe").resolve().name == "cuwarden"
    ]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):  # SIGSTOP first, so that none of them can clean up
        for pid in reversed(cuwarden_pids):
            os.kill(pid, signal_number)
    runner.wait()
    assert batch.run_jobs().returncode == 0
    assert len(batch.read_tokens("ran")) == 2
    assert f"{batch.read_tokens('ran')[0]} (sh)" in (batch.state_directory / "logs/1.log").read_text()


def test_restarts_running_job_after_power_loss(batch):
    batch.write_jobs("echo 1 >>ran", f"echo 2 >>ran; {batch.blocking_command}")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran", 2)
    batch.fake.wait_until(lambda: batch.get_field("state") == ["succeeded", "running"])
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in reversed(list_process_tree(runner.pid)):
            subprocess.run(["kill", f"-{signal_number}", str(pid)], capture_output=True)
    runner.wait()
    for journal in (batch.state_directory / "journals").iterdir():
        journal.write_bytes(bytes(100))
    batch.unblock_jobs()
    assert batch.run_jobs().returncode == 0
    assert batch.read_tokens("ran") == ["1", "2", "2"]


def test_sigint_stops_jobs_and_keeps_them_queued(batch):
    batch.write_jobs(f"trap 'echo saved >>ran; exit 0' TERM; echo started >>ran; {batch.blocking_command}", "true")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran")
    runner.send_signal(signal.SIGINT)
    assert runner.wait(60) == -signal.SIGINT
    assert (batch.get_field("state"), batch.read_tokens("ran")) == (["queued", "queued"], ["started", "saved"])


def test_runs_job_that_signals_own_group_once(batch):
    batch.write_jobs("echo 1 >>ran; kill 0", "echo 2 >>ran")
    assert batch.run_jobs().returncode == 1
    assert batch.read_tokens("ran") == ["1", "2"]


@pytest.mark.parametrize("corrupt_content", [b"", b"not a database " * 500])
def test_rejects_corrupted_store_without_modifying_it(batch, corrupt_content):
    batch.write_jobs("echo 1 >>ran")
    batch.run_jobs()
    (batch.state_directory / "store.db").write_bytes(corrupt_content)
    for result in (batch.run_jobs(), batch.fake.run_cuwarden("batch", "status")):
        assert result.returncode == 2
        assert re.search("store.db is (corrupted|missing or empty)", result.stderr)
    assert ((batch.state_directory / "store.db").read_bytes(), batch.read_tokens("ran")) == (corrupt_content, ["1"])


def test_full_disk_stops_batch_without_data_loss(batch):
    unshare = get_unshare_command("--map-root-user", "--mount")
    batch.write_jobs("echo 1 >>ran", "echo 2 >>ran; cat /dev/zero >disk/filler; true", "echo 3 >>ran", "echo 4 >>ran")
    script = """mkdir disk && mount -t tmpfs -o size=4m none disk
                "$0" batch jobs --state disk/state; echo "status $?" >>ran
                rm disk/filler; "$0" batch jobs --state disk/state"""
    result = batch.fake.run_command(*unshare, "sh", "-c", script, batch.fake.binary)
    assert re.search("disk is full|No space left", result.stderr)
    assert (result.returncode, batch.read_tokens("ran")) == (0, ["1", "2", "status", "2", "3", "4"])


def test_survives_random_kills(fake):
    result = fake.run_command(
        sys.executable, ROOT / "bench/batch_chaos.py", "--jobs=80", "--kills=6", "--build", BUILD, timeout=110
    )
    assert result.returncode == 0, result.stdout + result.stderr
    counts = json.loads(result.stdout)
    assert counts["cuwarden batch"]["kills"] > 0
    assert counts["shell loop"]["wrong"] > 0
