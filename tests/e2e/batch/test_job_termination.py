"""Which processes `batch` signals when a job ends, and how long it waits (docs/hangs.md)."""

import os
import shlex
import signal
import sys

import pytest
from processes import is_alive
from trainer import COMPLETE

pytestmark = pytest.mark.usefixtures("python_path")


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_stopped_batch_job_sends_one_sigterm_per_process(batch, trainer, is_cancelled):
    batch.write_jobs(f"setsid {trainer.get_command('daemon', cuda=False)} & {trainer.get_command()}; true")
    runner = batch.start_runner("--kill-timeout", "1s", "--no-test")
    pids = [trainer.wait_for_pid(name) for name in ("trainer", "daemon")]
    if is_cancelled:
        batch.fake.run_cuwarden("batch", "cancel", "1")
    else:
        runner.terminate()
    runner.wait(30)
    assert batch.get_field("state") == ["cancelled" if is_cancelled else "queued"]
    assert trainer.read_last_line() == trainer.read_last_line("daemon") == COMPLETE
    (line,) = (batch.state_directory / "logs/1.log").read_text().splitlines()
    assert "sent SIGTERM" in line and all(f"{pid} (python" in line for pid in pids)


@pytest.mark.parametrize("prefix", ["", "sleep 0.3; kill -9 $PPID; "], ids=["with supervisor", "without supervisor"])
def test_sends_no_sigterm_to_trap_commands(batch, prefix):
    batch.write_jobs(
        f"{prefix}trap 'sleep 1 && echo saved >>ran; exit' TERM; echo started >>ran; {batch.blocking_command}"
    )
    runner = batch.start_runner("--no-test")
    batch.wait_for_tokens("ran")
    runner.terminate()
    runner.wait(30)
    assert batch.read_tokens("ran") == ["started", "saved"]


@pytest.mark.parametrize("launcher", ["", "setsid"])
def test_background_process_keeps_gpu_and_is_monitored(batch, launcher):
    late_fault = batch.format_steps("sleep 3000", "touch first", "fault far_read", "sync")
    gpu_commands = f"{batch.format_steps('alloc a')}; sleep 1; {late_fault}"
    batch.write_jobs(f"{launcher} sh -c {shlex.quote(f'sleep 0.5; {gpu_commands}')} & true", "[ -e first ]")
    assert batch.run_jobs("--no-test").returncode == 1
    assert batch.get_field("state") == ["crashed", "succeeded"]


def test_busy_background_process_may_start_cuda_late(batch):
    code = "import time, fake_framework\nwhile time.process_time() < 2.5: pass\n"
    code += "fake_framework.inject_fault(); fake_framework.wait_for_gpu()"
    (batch.directory / "late.py").write_text(code)
    batch.write_jobs(f"setsid {sys.executable} late.py & true")
    batch.run_jobs("--no-test", timeout=100)
    assert batch.get_field("state") == ["crashed"]


def test_terminates_background_process_of_failed_job_on_gpu_use(batch):
    batch.write_jobs(f"(sleep 1; exec {batch.format_steps('alloc a', 'await go')}) & echo $! >pid; exit 1")
    assert batch.run_jobs("--no-test", timeout=20).returncode == 1
    assert batch.get_field("state") == ["failed"] and not is_alive(batch.read_tokens("pid")[0])


def test_idle_background_process_does_not_delay_job(batch):
    batch.write_jobs("sleep 60 & echo $! >pid")
    assert batch.run_jobs("--no-test", timeout=40).returncode == 0
    pid = int(batch.read_tokens("pid")[0])
    assert is_alive(pid)
    os.kill(pid, signal.SIGKILL)
