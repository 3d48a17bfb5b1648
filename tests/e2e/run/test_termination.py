"""Which processes `run` signals when a job ends, and how long it waits (docs/hangs.md)."""

import os
import shlex
import shutil
import signal
import sys
import time

import pytest
from processes import get_parent_pid, is_alive, list_children, wait_for_signal_detection
from trainer import COMPLETE

pytestmark = pytest.mark.usefixtures("python_path")
KILL_TIMEOUT = ["--kill-timeout", "1s"]


def start_shell(fake, script, *flags):
    return fake.start_process(fake.binary, "run", *flags, "--", "sh", "-c", script)


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_checkpoint_may_exceed_kill_timeout_after_sigterm(fake, trainer, send_signal):
    process = start_shell(fake, f"{trainer.get_command()}; echo finished", *KILL_TIMEOUT)
    pid = trainer.wait_for_pid()
    wait_for_signal_detection(fake, process)
    send_signal(process.pid, signal.SIGTERM)
    _, errors = process.communicate(timeout=30)
    assert (process.returncode, trainer.read_last_line()) == (-signal.SIGTERM, COMPLETE)
    assert f"{'sent SIGTERM to' if send_signal is os.kill else 'waiting for'} {pid} (python" in errors


def test_process_without_cuda_completes_checkpoint(fake, trainer):
    process = start_shell(fake, f"{trainer.get_command(cuda=False)}; echo finished")
    trainer.wait_for_pid()
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=30)
    assert trainer.read_last_line() == COMPLETE


def test_sends_no_sigterm_to_process_handling_sigint(fake, trainer):
    wrapper = "import os, subprocess, sys; os.closerange(1, 3); subprocess.Popen(sys.argv[1:]); os.wait()"
    process = fake.start_process(
        fake.binary, "run", "--", sys.executable, "-c", wrapper, *shlex.split(trainer.get_command())
    )
    trainer.wait_for_pid()
    wait_for_signal_detection(fake, process)
    os.killpg(process.pid, signal.SIGINT)
    assert (process.wait(30), trainer.read_last_line()) == (-signal.SIGINT, COMPLETE)


def test_does_not_repeat_sigterm_sent_to_every_process(fake, trainer):
    process = start_shell(fake, f"setsid {trainer.get_command()} & wait")
    pid = trainer.wait_for_pid()
    wait_for_signal_detection(fake, process)
    for recipient in (*list_children(process.pid), process.pid, pid, get_parent_pid(pid)):
        os.kill(recipient, signal.SIGTERM)
    assert (process.wait(30), trainer.read_last_line()) == (-signal.SIGTERM, COMPLETE)


@pytest.mark.parametrize(
    ("last_command", "flags", "expected_status"),
    [
        ("exit 3", [], 3),
        ("{} ignore-errors 'fault far_read' sync", [], 70),
        ("{} ignore-errors 'fault far_read' sync 'await go'; touch next-step", ["--stop-on-fault"], 70),
        ("{} ignore-errors 'fault hang' sync 'await go'; touch next-step", ["--hang-timeout", "1s"], 124),
    ],
    ids=["failure", "fault", "stop-on-fault", "hang"],
)
def test_failed_job_terminates_only_gpu_processes(fake, trainer, last_command, flags, expected_status):
    commands = [trainer.get_background_command(), trainer.get_background_command("helper", cuda=False)]
    process = start_shell(fake, "; ".join([*commands, last_command.format(fake.program)]), *flags, *KILL_TIMEOUT)
    _, errors = process.communicate(timeout=30)
    assert (process.returncode, trainer.read_last_line()) == (expected_status, COMPLETE)
    assert f"{trainer.wait_for_pid()} (python" in "".join(line for line in errors.splitlines() if "SIGTERM" in line)
    helper_pid = trainer.wait_for_pid("helper")
    assert is_alive(helper_pid) and trainer.read_last_line("helper") is None
    assert f"left running by the job: {helper_pid} (python" in errors
    assert not (fake.directory / "next-step").exists()


def test_stop_on_fault_terminates_nested_shell_loop(fake):
    (fake.directory / "loop.sh").write_text(
        f"for i in 1 2; do {fake.program} 'fault far_read' sync; sleep 5; done; touch done"
    )
    process = start_shell(fake, "sh loop.sh; true", "--stop-on-fault")
    assert "again" not in process.communicate(timeout=30)[1]
    assert process.returncode == 70 and not (fake.directory / "done").exists()


def test_kills_and_lists_idle_gpu_processes_after_timeout(fake):
    worker = f"{fake.program} 'ignore-signal 15' 'alloc a' pid \"touch $i\" 'await never'"
    script = f"for i in $(seq 7); do {worker} & until [ -e $i ]; do sleep 0.05; done; done; exit 1"
    process = start_shell(fake, script, *KILL_TIMEOUT)
    sigterm_line = process.stderr.readline()
    sigterm_time = time.monotonic()
    pids = [process.stdout.readline().split()[1] for _ in range(7)]
    sigkill_line = process.stderr.readline()
    assert time.monotonic() - sigterm_time > 0.5
    assert "sent SIGTERM" in sigterm_line and "sent SIGKILL" in sigkill_line and process.wait() == 1
    assert all(f"{pid} (cuda-script)" in line for pid in pids for line in (sigterm_line, sigkill_line))
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 3, [signal.SIGKILL]], ids=["three interrupts", "SIGKILL"])
def test_repeated_sigint_or_sigkill_aborts_checkpoint(fake, trainer, signals):
    commands = [trainer.get_background_command(seconds=60), trainer.get_background_command("helper", cuda=False)]
    process = start_shell(fake, "; ".join([*commands, "exit 1"]))
    assert "sent SIGTERM" in process.stderr.readline()
    for signal_number in signals:
        process.send_signal(signal_number)
        time.sleep(0.2)
    errors = process.stderr.read()
    for pid in trainer.wait_for_pid(), trainer.wait_for_pid("helper"):
        assert not is_alive(pid) and f"{pid} (python" in errors.partition("sent SIGKILL")[2]


def test_forked_gpu_child_finishes_writing_before_sigterm(fake):
    (fake.directory / "dev").mkdir()
    code = """
import os, time, fake_framework
fake_framework.run_kernel()
device = open("dev/nvidia-uvm", "w")  # the fake driver opens none
if os.fork() == 0:
    for _ in range(20):
        print("data", flush=True)
        time.sleep(0.1)
    time.sleep(30)
os._exit(1)
"""
    result = fake.run_cuwarden("run", *KILL_TIMEOUT, "--", sys.executable, "-c", code, timeout=20)
    assert (result.returncode, result.stdout) == (1, "data\n" * 20) and "sent SIGTERM" in result.stderr


MONITOR = """
import os, sys, time, fake_framework
device, log = open("dev/nvidia-uvm", "w"), open("monitor.log", "w", 1)
if sys.argv[1] == "fork" and os.fork() != 0:
    os._exit(0)
for _ in range(300):
    print("sample", file=log)
    time.sleep(0.05)
"""


@pytest.mark.parametrize(("origin", "expected"), [("fork", "sent SIGTERM"), ("exec", "left running")])
def test_logging_process_does_not_delay_failed_job(fake, python_path, origin, expected):
    (fake.directory / "dev").mkdir()
    script = '"$@" >/dev/null 2>&1 & until [ -s monitor.log ]; do sleep 0.05; done; exit 1'
    command = "sh", "-c", script, "sh", sys.executable, "-c", MONITOR, origin
    result = fake.run_cuwarden("run", "--kill-timeout", "500ms", "--", *command, timeout=12)
    assert result.returncode == 1 and expected in result.stderr


def test_log_writer_finishes_after_failure(fake):
    script = 'exec > >(sleep 1; cat >job.log); echo "error message"; exit 1'
    assert fake.run_cuwarden("run", "--", "bash", "-c", script).returncode == 1
    assert (fake.directory / "job.log").read_text() == "error message\n"


@pytest.mark.skipif(shutil.which("tmux") is None, reason="tmux is not installed")
def test_tmux_server_survives_failure(fake):
    tmux = ["tmux", "-S", "tmux.sock"]
    result = fake.run_cuwarden("run", "--", "sh", "-c", f"{shlex.join(tmux)} new -d 'sleep 60'; exit 1")
    assert fake.run_command(*tmux, "kill-server").returncode == 0
    assert result.returncode == 1 and "left running by the job" in result.stderr and "tmux" in result.stderr


def test_enable_lets_other_gpu_processes_checkpoint_after_hang(fake, trainer):
    code = f"""
import cuwarden, os, fake_framework
cuwarden.enable(hang_timeout="1s", kill_timeout="1s")
import subprocess, time
for command in {[trainer.get_command(), trainer.get_command("helper", cuda=False)]}:
    subprocess.Popen(command.split(), stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
while not (os.path.exists("trainer.pid") and os.path.exists("helper.pid")):
    time.sleep(0.05)
fake_framework.launch_kernel("busy", 15000)
time.sleep(30)
"""
    result = fake.run_command(sys.executable, "-c", code)
    assert (result.returncode, trainer.read_last_line()) == (-signal.SIGKILL, COMPLETE)
    assert is_alive(trainer.wait_for_pid("helper")) and trainer.read_last_line("helper") is None
