"""The session directory, and which processes of a job it covers."""

import sys
from pathlib import Path

import pytest
from processes import read_pid
from requirements import get_unshare_command, needs_root


def test_handles_small_shared_memory_and_full_disk(fake):
    fake.state_directory.mkdir()
    script = f"""mount -t tmpfs -o size=64m none /dev/shm && mount -t tmpfs -o size=4k none {fake.state_directory} &&
                 head -c 4096 /dev/zero > {fake.state_directory}/filler && exec "$@" """
    command = [fake.binary, "run", "--", "printenv", "CUWARDEN_SESSION"]
    environment = {"XDG_RUNTIME_DIR": fake.directory}
    result = fake.run_command(
        *get_unshare_command("--map-root-user", "--mount"), "sh", "-c", script, "sh", *command, env=environment
    )
    assert result.returncode == 0 and not result.stdout.startswith("/dev/shm")
    assert "No space left" in result.stderr


def test_session_directory_is_private_and_removed(fake):
    mode, directory = fake.run_shell('stat -c "%a %n" $CUWARDEN_SESSION').stdout.split()
    assert mode == "700" and not Path(directory).exists()


def test_job_survives_session_removal(fake):
    script = f'rm -r $CUWARDEN_SESSION; {fake.program} "launch fill a 1" "print a"; sleep 1'
    result = fake.run_shell(script)
    assert (result.returncode, result.stdout) == (0, "a holds 1\n") and "was removed" in result.stderr


def test_traces_job_in_nested_pid_namespace(fake):
    command = [
        *get_unshare_command("--map-root-user", "--pid", "--kill-child", "--mount-proc"),
        fake.program,
        "fault hang",
        "sync",
    ]
    assert fake.run_cuwarden("run", "--out", fake.output_directory, "--hang-timeout", "1s", *command).returncode == 124
    assert fake.read_findings()[0]["line"] > 0


def test_prunes_traces_of_shell_loop(fake):
    script = f"""for i in $(seq 40); do {fake.program} "launch empty" sync; done
                 while [ $(ls $CUWARDEN_SESSION | grep -c trace) -gt 10 ]; do sleep 0.1; done"""
    result = fake.run_shell(script)
    assert (result.returncode, result.stderr) == (0, "")


def test_inner_run_reports_nested_fault(fake):
    inner = [fake.binary, "run", "--out", fake.output_directory, "--", fake.program, "fault far_read", "sync"]
    result = fake.run_cuwarden("run", "--", *inner)
    assert result.returncode == 1 and result.stderr.count("in kernel load_at") == 1
    assert fake.read_findings()[0]["kernel"] == "load_at"


def test_reports_untraced_process(fake):
    escape = ["env", "-i", "LD_LIBRARY_PATH=" + fake.env["LD_LIBRARY_PATH"]]
    process = fake.start_process(
        fake.binary, "run", "--", *escape, fake.program, "pid", "launch empty", "sync", "await go"
    )
    assert f"process {read_pid(process)} (cuda-script) uses CUDA untraced" in process.stderr.readline()
    (fake.directory / "go").touch()
    assert process.wait() == 0


def test_daemon_uses_cuda_after_session_ends(fake, each_link_mode):
    script = f"""(until [ -e go ]; do sleep 0.05; done; {fake.program} "launch fill a 1" "print a") & exit 1"""
    process = fake.start_process(fake.binary, "run", "--", "sh", "-c", script)
    assert process.wait() == 1
    (fake.directory / "go").touch()
    assert process.stdout.read() == "a holds 1\n"


@needs_root
@pytest.mark.parametrize("loads_driver_first", [False, True])
def test_reports_process_that_changes_user(fake, python_path, loads_driver_first):
    drop_privileges = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
    if fake.run_command(*drop_privileges, fake.program, "sync").returncode != 0:
        pytest.skip("user 65534 cannot read the build directory")
    command = [*drop_privileges, fake.program, "launch empty", "sync"]
    if loads_driver_first:
        command = [sys.executable, "-c", "import os, fake_framework; os.setuid(65534); fake_framework.run_kernel()"]
    result = fake.run_cuwarden("run", "--", *command)
    assert result.returncode == 0 and result.stderr.count("changed its user") == 1


@pytest.mark.parametrize(("task", "is_named"), [(["./train"], True), (["cuwarden", "run", "./train"], False)])
def test_warns_of_remote_rank_launcher(fake, task, is_named):
    launcher = fake.write_executable("srun", "#!/bin/sh\nsleep 2\n")
    errors = fake.run_cuwarden("run", "--", launcher, "-n", "2", *task).stderr
    assert errors.endswith("srun [OPTIONS] cuwarden run -- COMMAND\n") == is_named and errors.count("\n") == is_named
