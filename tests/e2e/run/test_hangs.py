"""Stall notices and --hang-timeout."""

import os
import signal
import sys
import time

import pytest
from processes import is_alive, list_children, read_pid

TIMEOUT = ["--hang-timeout", "1s"]


def test_dumps_reports_and_terminates_hung_kernel(fake):
    process = fake.start_steps("pid", "ignore-errors", "fault hang", "sync", "await never", flags=TIMEOUT)
    pid = read_pid(process)
    _, text = process.communicate(timeout=20)
    assert process.returncode == 124 and not is_alive(pid)
    (finding,) = fake.read_findings()
    assert (finding["kind"], finding["kernel"]) == ("hang", "wait_for_flag") and 44 <= finding["line"] <= 46
    assert "1 thread spins" in text and "in cuCtxSynchronize" in text and "synchronize" in text
    assert "no GPU fault" in text


def test_names_hung_kernel_without_dump(fake):
    assert fake.run_steps("launch empty", "fault hang", "sync", flags=[*TIMEOUT, "--no-dump"]).returncode == 124
    assert fake.read_findings()[0]["kernel"] == "wait_for_flag"


def test_detects_thread_blocked_in_driver(fake):
    result = fake.run_steps("alloc a", "free a", flags=TIMEOUT, env={"FAKE_STUCK_cuMemFree": 15000})
    assert result.returncode == 124 and "stuck in the driver, in cuMemFree" in result.stderr


@pytest.mark.parametrize(
    "steps",
    [
        ["launch empty", "sleep 2000"],
        ["repeat 20", "launch busy 100", "end", "sync"],
        ["stream", "repeat 20", "launch busy 100", "end", "record", "stream", "wait-event", "launch empty", "sync"],
    ],
    ids=["idle", "long queue", "waits for another stream"],
)
def test_healthy_job_is_not_hung(fake, steps):
    result = fake.run_steps(*steps, flags=TIMEOUT)
    assert (result.returncode, result.stderr) == (0, "")


def test_stopped_job_is_not_hung_and_reports_gpu_memory(fake):
    process = fake.start_steps("alloc a 0x300000", "launch busy 600", "pid", "raise 19", "sync", flags=TIMEOUT)
    pid = read_pid(process)
    assert "still holds 3 MiB on NVIDIA H100" in process.stderr.readline()
    time.sleep(2)
    os.kill(pid, signal.SIGCONT)
    assert process.communicate() == ("", "") and process.returncode == 0


def test_suspending_all_processes_is_not_hang(fake):
    steps = ["alloc a", "pid", "repeat 5", "alloc a", "end"]
    process = fake.start_steps(*steps, flags=TIMEOUT, env={"FAKE_STUCK_cuMemAlloc": 300})
    program_pid = read_pid(process)
    pids = [*list_children(process.pid), process.pid, program_pid]
    time.sleep(0.4)
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(2)
    # The program resumes first, so that cuwarden never sees it stopped.
    for pid in reversed(pids):
        os.kill(pid, signal.SIGCONT)
    assert process.communicate() == ("", "") and process.returncode == 0


def test_process_locked_for_checkpoint_is_not_hung(fake):
    environment = {"FAKE_SYSTEM": fake.directory, "FAKE_STUCK_cuMemFree": 4000}
    process = fake.start_steps("alloc a", "pid", "await go", "free a", flags=TIMEOUT, env=environment)
    (fake.directory / f"locked-{read_pid(process)}").touch()
    (fake.directory / "go").touch()
    assert process.communicate() == ("", "") and process.returncode == 0


@pytest.mark.parametrize(
    "work", [["launch empty", "sync stream"], ["say served"]], ids=["on another stream", "output only"]
)
def test_persistent_kernel_with_other_work_is_not_hung(fake, work):
    steps = ["stream", "launch busy 3000", "stream", "repeat 30", *work, "sleep 100", "end", "sync"]
    result = fake.run_steps(*steps, flags=TIMEOUT)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("bytes_per_write", "expected_status"), [(1 << 18, 0), (80, 124)], ids=["checkpoint", "log"])
def test_counts_peer_checkpoint_but_not_log_as_progress(fake, python_path, bytes_per_write, expected_status):
    (fake.directory / "peer.py").write_text(f"""
import os, time, fake_framework
fake_framework.run_kernel()
with open("output", "wb", buffering=0) as output:
    while not os.path.exists("done"):
        output.write(bytes({bytes_per_write}))
        time.sleep(0.1)
""")
    script = f"{sys.executable} peer.py & {fake.program} 'await output' 'launch busy 5000' sync 'touch done'; wait"
    assert fake.run_cuwarden("run", *TIMEOUT, "--", "sh", "-c", script).returncode == expected_status


def test_busy_process_keeps_context_and_does_not_mask_hang(fake):
    busy_steps = "'ignore-signal 15' 'repeat 40' 'launch busy 100' 'say step' sync end 'say saved'"
    script = f"{fake.program} {busy_steps} & {fake.program} 'fault hang' sync"
    result = fake.run_cuwarden("run", *TIMEOUT, "--", "sh", "-c", script)
    assert result.returncode == 124 and result.stdout.endswith("saved\n")


def test_stall_gets_one_notice_by_default(fake):
    result = fake.run_steps(
        "repeat 2", "launch busy 1500", "sync", "end", "say done", flags=["--stall-notice", "300ms"]
    )
    assert (result.returncode, result.stdout) == (0, "done\n")
    assert result.stderr.count("cuwarden: ") == 1 and "kernel busy" in result.stderr
    assert fake.read_findings() == []


def test_reports_hung_rank_first(fake):
    script = f"""for rank in 0 2; do RANK=$rank {fake.program} "alloc a" "touch $rank" "await never" & done
                 RANK=1 {fake.program} "await 0" "await 2" "fault hang" sync"""
    assert fake.run_cuwarden("run", "--out", fake.output_directory, *TIMEOUT, "sh", "-c", script).returncode == 124
    (finding,) = fake.read_findings()
    assert finding["rank"] == 1 and sorted(related_process["rank"] for related_process in finding["followers"]) == [
        0,
        2,
    ]
