"""Process trees, signals, and the terminal."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from processes import get_parent_pid, is_alive, is_session_leader, is_stopped, read_pid, wait_for_signal_detection
from requirements import needs_root
from terminal import Terminal

WORKER = ["spawn", "setsid", "ignore-signal 15", "alloc a", "pid", "touch ready", "await never", "end", "await ready"]
KILL_TIMEOUT = ["--kill-timeout", "300ms"]

# Python's signal handlers would coalesce two signals that arrive close together.
SIGNAL_COUNTER = """
import os, signal, sys, tty
if "raw" in sys.argv:
    tty.setcbreak(0)
counted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, counted)
print("pid", os.getpid(), flush=True)
seen = [signal.sigwaitinfo(counted)]
while info := signal.sigtimedwait(counted, 1):
    seen.append(info)
print("signals:", len(seen), flush=True)
"""


@pytest.fixture
def counter_command(fake):
    (fake.directory / "counter.py").write_text(SIGNAL_COUNTER)
    return [fake.binary, "run", "--", sys.executable, "counter.py"]


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_delivers_signal_once(fake, counter_command, send_signal, signal_number):
    process = fake.start_process(*counter_command)
    read_pid(process)
    wait_for_signal_detection(fake, process)
    send_signal(process.pid, signal_number)
    assert process.communicate() == ("signals: 1\n", "") and process.returncode == 0


def test_failed_job_leaves_no_gpu_process(fake):
    process = fake.start_steps(*WORKER, "exit 3", flags=KILL_TIMEOUT)
    worker = read_pid(process)
    assert process.wait() == 3 and not is_alive(worker)


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_externally_killed_job_leaves_no_process_or_session(fake, send_signal, signal_number):
    process = fake.start_steps(*WORKER, "pid", "await never", flags=KILL_TIMEOUT)
    worker, program = read_pid(process), read_pid(process)
    supervisor = get_parent_pid(program)
    fake.wait_until(lambda: is_session_leader(supervisor))
    send_signal(process.pid, signal_number)
    assert process.wait() == -signal_number
    fake.wait_until(lambda: not any(map(is_alive, (worker, program, supervisor))), timeout=10)
    assert not list(Path("/dev/shm").glob(f"cuwarden-session-{process.pid}-*"))


def test_reports_and_keeps_daemon_of_successful_job(fake):
    process = fake.start_steps(*WORKER)
    worker = read_pid(process)
    assert process.wait() == 0 and is_alive(worker)
    (fake.directory / "never").touch()
    assert f"left running by the job: {worker} (cuda-script)" in process.stderr.read()


def test_job_stays_monitored_after_signal_proxy_crash(fake):
    process = fake.start_steps("alloc a", "pid", "await go", "say survived", "fault far_read", "sync")
    read_pid(process)
    process.send_signal(signal.SIGSEGV)
    assert process.wait() == -signal.SIGSEGV
    time.sleep(0.5)
    (fake.directory / "go").touch()
    assert process.stdout.readline() == "survived\n" and "in kernel load_at" in process.stderr.read()


def test_job_keeps_exit_status_after_supervisor_crash(fake):
    process = fake.start_steps("alloc a", "pid", "await go", "exit 7")
    supervisor = get_parent_pid(read_pid(process))
    fake.wait_until(lambda: is_session_leader(supervisor))
    os.kill(supervisor, signal.SIGSEGV)
    assert "continues unmonitored" in process.stderr.readline()
    (fake.directory / "go").touch()
    assert process.wait() == 7


@needs_root
def test_reports_unkillable_process(fake, python_path):
    code = """
import os, time, fake_framework
fake_framework.run_kernel()
os.setuid(65534)
print(os.getpid(), flush=True)
os.closerange(1, 3)
time.sleep(60)
"""
    script = '{ "$@" & } | head -n 1; exit 1'
    command = [fake.binary, "run", "--", "sh", "-c", script, "sh", sys.executable, "-c", code]
    result = fake.run_command("setpriv", "--bounding-set", "-kill", *command)
    pid = int(result.stdout)
    os.kill(pid, signal.SIGKILL)
    assert result.returncode == 1 and f"could not kill {pid} (python" in result.stderr


@pytest.fixture
def terminal(fake):
    shell_terminal = Terminal(fake)
    yield shell_terminal
    os.close(shell_terminal.master)


def test_delivers_ctrl_c_once(terminal, counter_command):
    terminal.start_command(*counter_command)
    terminal.send_interrupts(1)
    assert terminal.expect_output(r"signals: (\d+)")[1] == "1" and terminal.read_exit_status() == 0


def test_third_ctrl_c_kills_program(fake, terminal):
    worker = terminal.start_command(fake.binary, "run", fake.program, "ignore-signal 2", *WORKER, "fault hang", "sync")
    terminal.send_interrupts(3)
    assert terminal.read_exit_status() == 130 and not is_alive(worker)


def test_forwards_every_ctrl_c_in_raw_mode(terminal, counter_command):
    terminal.start_command(*counter_command, "raw")
    terminal.send_interrupts(4)
    assert terminal.expect_output(r"signals: (\d+)")[1] == "4" and terminal.read_exit_status() == 0


def test_supports_ctrl_z_and_fg(fake, terminal):
    script = f'{fake.program} "alloc a 0x300000" pid "await go"; read line; echo "got $line"'
    pid = terminal.start_command(fake.binary, "run", "sh", "-c", script)
    for _ in range(2):
        terminal.send_keys("\x1a")
        terminal.expect_output("still holds 3 MiB.*Stopped")
        assert terminal.read_exit_status() == 128 + signal.SIGTSTP and is_stopped(pid)
        terminal.send_keys("fg\n")
        fake.wait_until(lambda: not is_stopped(pid))
        time.sleep(0.2)
    (fake.directory / "go").touch()
    terminal.send_keys("hello\n")
    terminal.expect_output("got hello")
    assert terminal.read_exit_status() == 0


def test_stops_background_job_that_reads_terminal(fake, terminal):
    terminal.send_keys(f"set -b; {fake.binary} run head -n 1 &\n")
    terminal.read_exit_status()
    terminal.expect_output("Stopped")
    terminal.send_keys("fg\nhello\n")
    assert terminal.read_exit_status() == 0


def test_closing_terminal_terminates_job(fake):
    terminal = Terminal(fake)
    worker = terminal.start_command(fake.binary, "run", *KILL_TIMEOUT, fake.program, *WORKER, "await never")
    os.close(terminal.master)
    fake.wait_until(lambda: not is_alive(worker), timeout=10)
