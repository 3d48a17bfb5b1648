"""`cuwarden run` is transparent to programs that cause no GPU fault."""

import signal
import subprocess
from pathlib import Path

import pytest
from processes import get_parent_pid, read_pid
from requirements import get_unshare_command


def test_clean_run_prints_nothing(fake, each_link_mode):
    result = fake.run_steps("launch fill a 256", "sync", "print a")
    assert (result.returncode, result.stdout, result.stderr) == (0, "a holds 1\n", "")
    assert fake.read_findings() == []


@pytest.mark.parametrize("separator", [["--"], []])
def test_passes_arguments_unchanged(fake, separator):
    arguments = ["--", "[a,b]", "", "--help", "--out", "-x", "a b", "++", "'", "é", "--guard=x"]
    result = fake.run_cuwarden("run", "--guard", *separator, "printf", "%s\n", *arguments)
    assert result.stdout.split("\n")[:-1] == arguments


def test_forwards_streams_and_exit_status(fake):
    result = fake.run_shell("cat; echo two >&2; exit 42", input="one\n")
    assert (result.returncode, result.stdout, result.stderr) == (42, "one\n", "two\n")


@pytest.mark.parametrize("signal_number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGTERM, signal.SIGPIPE])
def test_exits_with_signal_of_program(fake, signal_number):
    result = fake.run_shell(f"ulimit -c 0; kill -{signal_number.value} $$")
    assert (result.returncode, result.stderr) == (-signal_number, "")


def test_program_inherits_only_callers_descriptors(fake):
    script = 'exec "$@" ls /proc/self/fd 7</dev/null 0<&- 2>&-'
    native = fake.run_command("sh", "-c", script, "sh")
    assert "7" in native.stdout.split()
    assert fake.run_command("sh", "-c", script, "sh", fake.binary, "run", "--").stdout == native.stdout


def test_reader_gets_eof_when_program_closes_stdout(fake):
    process = fake.start_process(fake.binary, "run", "--", "sh", "-c", "echo bye; exec sleep 100 >&-")
    assert process.stdout.read() == "bye\n"
    assert process.poll() is None


def test_preserves_signal_mask_and_dispositions(fake):
    def change_signal_state():
        for signal_number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGSEGV):
            signal.signal(signal_number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    command = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    result = fake.run_cuwarden("run", "--", *command, preexec_fn=change_signal_state)
    assert (result.returncode, result.stdout) == (0, fake.run_command(*command, preexec_fn=change_signal_state).stdout)


def test_changes_only_loader_variables(fake):
    before = set(fake.run_command("env", "-0").stdout.split("\0"))
    changed = set(fake.run_cuwarden("run", "--", "env", "-0").stdout.split("\0")) ^ before
    names = {entry.partition("=")[0] for entry in changed}
    assert names - {"LD_AUDIT", "GLIBC_TUNABLES"} == {"LD_LIBRARY_PATH", "CUWARDEN_SESSION"}


def test_returns_shell_status_if_exec_fails(fake):
    script = fake.directory / "script"
    script.write_text("echo no hash-bang\n")
    missing = fake.run_cuwarden("run", "--out", fake.output_directory, "--", "no-such-command")
    assert missing.returncode == 127 and "no-such-command" in missing.stderr
    assert fake.read_findings() == []
    assert fake.run_cuwarden("run", "--", script).returncode == 126
    script.chmod(0o700)
    assert fake.run_cuwarden("run", "--", script).stdout == "no hash-bang\n"


@pytest.mark.parametrize(
    "arguments, expected_text",
    [
        ([], "command is required"),
        (["--gaurd", "--", "true"], "--gaurd"),
        (["--guard=middle", "true"], "middle"),
        (["--hang-timeout", "soon", "true"], "soon"),
        (["--hang-timeout", "0", "true"], "positive"),
        (["--retries", "-1", "true"], "--retries"),
        (["--gpu", "7", "true"], "0000:3b:00"),
    ],
)
def test_rejects_invalid_arguments(fake, arguments, expected_text):
    result = fake.run_cuwarden("run", *arguments)
    assert result.returncode == 125 and expected_text in result.stderr


def test_gpu_option_pins_job(fake):
    result = fake.run_steps("launch announce", "sync", flags=["--gpu", "0000:3c:00"], env={"FAKE_GPUS": 2})
    assert result.stdout == "a kernel ran on GPU 1\n"


@pytest.mark.skipif("libcuda.so.1" in subprocess.getoutput("/sbin/ldconfig -p"), reason="a driver is installed")
def test_runs_without_driver(fake):
    result = fake.run_shell("echo ran; exit 3", env={"LD_LIBRARY_PATH": ""})
    assert (result.returncode, result.stdout) == (3, "ran\n")
    assert "no NVIDIA driver" in result.stderr


def test_reports_fault_with_unwritable_state_directory(fake):
    command = ["run", "--", fake.program, "say ran", "fault far_read", "sync"]
    result = fake.run_cuwarden(*command, env={"CUWARDEN_STATE_DIR": "/proc/nowhere"})
    assert result.returncode == 1 and result.stdout.startswith("ran\n")
    assert "load_at" in result.stderr and "/proc/nowhere" in result.stderr


@pytest.mark.parametrize("proc", [["--mount-proc"], []])
def test_forwards_signals_and_reaps_orphans_as_pid_1(fake, proc):
    namespace = get_unshare_command("--map-root-user", "--pid", "--kill-child", *proc)
    script = """orphan=$(true & echo $!); while kill -0 $orphan 2>/dev/null; do sleep 0.05; done
                trap 'kill -USR1 $$' TERM; kill -TERM 1; sleep 100 & wait"""
    result = fake.run_command(*namespace, fake.binary, "run", "--", "sh", "-c", script)
    assert result.returncode == 128 + signal.SIGUSR1 and "sent SIG" not in result.stderr


def test_idle_job_causes_few_wakeups(fake):
    def count_wakeups(pid):
        return int(Path(f"/proc/{pid}/status").read_text().split("voluntary_ctxt_switches:")[1].split()[0])

    process = fake.start_steps("launch empty", "sync", "sleep 1500", "pid", "sleep 2000", "say done", "await never")
    cuwarden_pids = [process.pid, get_parent_pid(read_pid(process))]
    before = sum(map(count_wakeups, cuwarden_pids))
    process.stdout.readline()
    assert sum(map(count_wakeups, cuwarden_pids)) - before < 20
