"""The run history, and what a report takes from it."""

import os
import shutil
import signal
from pathlib import Path

from output import unwrap_text
from processes import get_parent_pid, read_pid


def test_history_lists_runs_and_omits_environment(fake):
    assert "No runs yet" in fake.run_cuwarden("history").stdout
    fake.run_steps("launch empty", "sync", env={"TOKEN": "hunter2"})
    fake.run_shell("exit 3")
    fake.run_steps("fault far_read", "sync", env={"TOKEN": "hunter2"})
    assert [(run["ending"], run["status"]) for run in fake.read_history()] == [
        ("exited", 0),
        ("exited", 3),
        ("fault", 1),
    ]
    text = fake.run_cuwarden("history").stdout
    assert "sh -c 'exit 3'" in text and "in kernel load_at" in text
    for path in filter(Path.is_file, fake.state_directory.rglob("*")):
        assert b"hunter2" not in path.read_bytes() and path.stat().st_mode & 0o077 == 0


def test_failure_lists_changes_since_last_success(fake):
    fake.program = shutil.copy(fake.program, fake.directory / "solver")
    steps = ["launch fail_on_gpu 1 719", "sync"]
    assert fake.run_steps(*steps, env={"FAKE_GPUS": 2}).returncode == 0
    os.utime(fake.program, (86400, 86400))
    report = unwrap_text(fake.run_steps(*steps, flags=["--gpu", "1"], env={"FAKE_GPUS": 2}).stderr)
    assert "program solver" in report and "1970-01-02" in report
    assert "(0000:3b:00) to NVIDIA H100 80GB HBM3 (0000:3c:00)" in report


def test_reports_unfinished_run_with_last_kernel(fake):
    process = fake.start_steps("pid", "fault hang", "sync")
    program = read_pid(process)
    fake.wait_until(lambda: any("wait_for_flag" in path.read_text() for path in fake.state_directory.glob("running/*")))
    assert fake.read_history() == []
    # Simulates a system freeze: no process remains to write the result.
    os.kill(process.pid, signal.SIGSTOP)
    os.kill(get_parent_pid(program), signal.SIGKILL)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    finding = fake.run_json("explain")["findings"][0]
    assert (finding["kind"], finding["kernel"]) == ("unfinished", "wait_for_flag")
    assert [run["ending"] for run in fake.read_history()] == ["unfinished"]
