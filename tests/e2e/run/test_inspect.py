"""`cuwarden inspect` on a running job."""

import os

from processes import is_stopped, read_pid


def test_inspect_shows_running_kernel_without_side_effects(fake):
    process = fake.start_steps("launch busy 3000", "pid", "sync", "say done", "await go")
    pid = read_pid(process)
    text = fake.wait_until(lambda: "kernel busy" in (out := fake.run_cuwarden("inspect", pid).stdout) and out)
    assert "in cuCtxSynchronize" in text and f"job {process.pid}:" in text and "cuda_steps.cpp" in text
    assert f"job {process.pid}:" in fake.run_cuwarden("inspect").stdout
    (fake.directory / "go").touch()
    assert process.communicate() == ("done\n", "") and process.returncode == 0


def test_inspect_shows_host_stack_while_gpu_is_idle(fake):
    process = fake.start_steps("launch empty", "sync", "pid", "await go")
    pid = read_pid(process)
    text = fake.run_cuwarden("inspect", process.pid).stdout
    assert "GPU is idle" in text and not is_stopped(pid)
    if os.geteuid() == 0:
        assert "sleep_for" in text
    (fake.directory / "go").touch()
    assert process.communicate() == ("", "") and process.returncode == 0


def test_inspect_dump_reports_in_both_terminals_and_terminates_job(fake):
    process = fake.start_steps("fault hang", "pid", "sync")
    pid = read_pid(process)
    fake.wait_until(lambda: "wait_for_flag" in fake.run_cuwarden("inspect", pid).stdout)
    assert "1 thread spins" in fake.run_cuwarden("inspect", pid, "--dump").stdout
    assert "1 thread spins" in process.communicate()[1] and process.returncode == 124


def test_inspect_rejects_unsupervised_process(fake):
    result = fake.run_cuwarden("inspect", os.getpid())
    assert result.returncode == 1 and "not part of a job" in result.stderr
