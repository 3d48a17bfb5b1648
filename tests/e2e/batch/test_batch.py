"""`cuwarden batch` on fake GPUs: execution, scheduling, GPU health and output."""

import os
import pty
from contextlib import suppress

import pytest
from fake_system import get_gpu_uuid


def test_records_outcome_and_log_of_each_job(batch):
    far_read = batch.format_steps("fault far_read", "sync")
    ignored_fault = batch.format_steps("ignore-errors", "fault misaligned", "sync")
    hang = batch.format_steps("fault hang", "sync")
    batch.write_jobs("echo out $CUWARDEN_JOB; echo err >&2; cat", "exit 3", far_read, far_read, ignored_fault, hang)
    result = batch.run_jobs("--hang-timeout", "2s", "--per-gpu", "3")
    assert result.returncode == 1
    assert batch.get_field("state") == ["succeeded", "failed", "crashed", "crashed", "crashed", "hung"]
    assert (batch.state_directory / "logs/1.log").read_text() == "out 1\nerr\n"
    assert "3 crashes, 1 hang, 3 distinct bugs" in result.stdout
    assert "\x1b" not in result.stdout
    status = batch.get_status()
    assert status["bugs"][0]["jobs"] == [3, 4]
    assert status["failures"][0]["status"] == 3
    assert (status["gpus"][0]["condition"], status["suspect"], status["unconfirmed"]) == ("ready", [], 0)
    assert batch.fake.run_cuwarden("explain", status["bugs"][0]["incident"]).returncode == 0


def test_reads_crlf_file_from_stdin(batch):
    text = "\ufeffecho é >>ran\r\n\r\n# note\r\necho é >>ran\r\necho 日本 >>ran"
    assert batch.fake.run_cuwarden("batch", input=text).returncode == 0
    assert batch.read_tokens("ran") == ["é", "é", "日本"]


def test_pins_jobs_to_visible_gpus(batch):
    record_gpus = "sh -c 'echo $CUDA_VISIBLE_DEVICES >>seen$CUWARDEN_JOB'"
    batch.write_jobs(f"CUDA_VISIBLE_DEVICES=3 {record_gpus}", f"CUWARDEN_GPU_COUNT=2 {record_gpus}", record_gpus)
    assert batch.run_jobs(env={"FAKE_GPUS": 4, "CUDA_VISIBLE_DEVICES": "1,3"}).returncode == 0
    assert batch.read_tokens("seen1") == [get_gpu_uuid(3)]
    assert sorted(batch.read_tokens("seen2")[0].split(",")) == [get_gpu_uuid(1), get_gpu_uuid(3)]
    assert batch.read_tokens("seen3")[0] in (get_gpu_uuid(1), get_gpu_uuid(3))


@pytest.mark.parametrize(
    ("line", "flags", "expected_text"),
    [
        ("CUDA_VISIBLE_DEVICES=7 true", [], "jobs, line 2"),
        ("CUDA_VISIBLE_DEVICES=1 true", ["--gpus", "0"], "is outside"),
        ("CUWARDEN_GPU_COUNT=3 true", [], "asks for 3 GPUs"),
        ("true", ["--gpus", "0,9"], "9"),
        ("true", ["--shell", "/none"], "the shell /none"),
        ("true", ["--rerun", "all"], "--rerun"),
    ],
)
def test_rejects_invalid_input_before_running_jobs(batch, line, flags, expected_text):
    batch.write_jobs("echo x >ran", line)
    result = batch.run_jobs(*flags, env={"FAKE_GPUS": 2})
    assert (result.returncode, batch.read_tokens("ran"), batch.state_directory.exists()) == (2, [], False)
    assert expected_text in result.stderr


@pytest.mark.parametrize("env", [{"FAKE_GPUS": 0}, {"CUDA_VISIBLE_DEVICES": ""}, {"FAKE_FAIL_cuInit": 999}])
def test_runs_no_job_without_healthy_gpu(batch, env):
    batch.write_jobs("echo x >ran")
    assert (batch.run_jobs(env=env).returncode, batch.read_tokens("ran")) == (3, [])


def test_rejects_mig_instance(batch):
    batch.write_jobs("true")
    assert "needs whole GPUs" in batch.run_jobs(env={"CUDA_VISIBLE_DEVICES": "MIG-00"}).stderr


def test_requeues_job_and_marks_results_suspect_after_gpu_failure(batch):
    crash = batch.format_steps("launch fail_on_gpu 0 719", "sync")
    batch.write_jobs("true", f"echo wrong >system/defect-0; {crash}", "true")
    result = batch.run_jobs("--gpus", "0", env={"FAKE_GPUS": 2})
    assert result.returncode == 3
    assert "--rerun suspect" in result.stdout
    assert (batch.get_field("state"), batch.get_status()["suspect"]) == (["succeeded", "queued", "queued"], [1])

    assert batch.run_jobs(env={"FAKE_GPUS": 2}).returncode == 1
    assert batch.get_field("gpus") == [[get_gpu_uuid(0)], [get_gpu_uuid(1)], [get_gpu_uuid(1)]]
    assert batch.run_jobs("--rerun", "suspect", env={"FAKE_GPUS": 2}).returncode == 0
    assert batch.get_field("attempts") == [2, 2, 1]
    assert batch.get_status()["gpus"][0]["condition"] == "quarantined"


def test_external_quarantine_requeues_running_job(batch):
    batch.write_jobs(f"echo $CUDA_VISIBLE_DEVICES >>ran; [ $CUWARDEN_ATTEMPT = 2 ] || {batch.blocking_command}")
    runner = batch.start_runner(env={"FAKE_GPUS": 2})
    batch.wait_for_tokens("ran")
    faulty_uuid = batch.read_tokens("ran")[0]
    (batch.system_directory / f"defect-{int(faulty_uuid[4:6])}").write_text("wrong")
    assert batch.fake.run_cuwarden("check", "--gpu", faulty_uuid, env={"FAKE_GPUS": 2}).returncode == 1
    assert runner.wait(60) == 0
    assert sorted(batch.read_tokens("ran")) == [get_gpu_uuid(0), get_gpu_uuid(1)]


def test_hung_self_test_does_not_block_other_gpu(batch):
    (batch.system_directory / "defect-0").write_text("hang")
    batch.write_jobs(*["echo $CUDA_VISIBLE_DEVICES >>ran"] * 5)
    batch.start_runner(env={"FAKE_GPUS": 2})
    batch.wait_for_tokens("ran", 5)
    assert set(batch.read_tokens("ran")) == {get_gpu_uuid(1)}


@pytest.mark.parametrize("flags", [[], ["--recover"]])
def test_attempts_recovery_only_on_request(batch, flags):
    batch.fake.binary += "-sandboxed"
    (batch.system_directory / "defect-0").write_text("wrong")
    batch.write_jobs("true")
    result = batch.run_jobs(*flags)
    assert (result.returncode, "was not recovered" in result.stdout) == (3, bool(flags))


def test_reuses_recovered_gpu(batch):
    batch.fake.binary += "-sandboxed"
    (batch.system_directory / "defect-0").write_text("wrong")
    assert batch.fake.run_cuwarden("check").returncode == 1
    (batch.system_directory / "defect-0").unlink()
    batch.write_jobs("true")
    assert batch.run_jobs().returncode == 3
    assert batch.run_jobs("--recover").returncode == 0


def test_passes_run_options_to_job(batch):
    batch.write_jobs(
        f"echo $CUWARDEN_ATTEMPT >>ran; [[ $CUWARDEN_ATTEMPT = 2 ]] || {batch.format_steps('fault far_read', 'sync')}"
    )
    assert batch.run_jobs("--retries", "1", "--shell", "bash", "--out", "reports").returncode == 0
    assert batch.read_tokens("ran") == ["1", "2"]
    assert (batch.directory / "reports/1/report.json").exists()


def test_lists_adds_and_cancels_jobs_while_running(batch):
    lines = [f"echo 1 >>ran; {batch.blocking_command}", "echo 2 >>ran", "echo removed >>ran"]
    batch.write_jobs(*lines)
    runner = batch.start_runner()
    batch.wait_for_tokens("ran")
    batch.fake.wait_until(lambda: "job 1" in batch.fake.run_cuwarden("batch", "status", cwd="/").stdout)
    second = batch.run_jobs()
    assert (second.returncode, f"process {runner.pid}" in second.stderr) == (2, True)

    batch.write_jobs("echo added >>ran", *lines[:2])
    batch.fake.wait_until(lambda: batch.get_field("id") == [1, 2, 4])
    assert batch.fake.run_cuwarden("batch", "cancel", "9").returncode == 2
    assert batch.fake.run_cuwarden("batch", "cancel", "1", "2").returncode == 0
    assert runner.wait(60) == 1
    assert (batch.get_field("state"), batch.read_tokens("ran")) == (
        ["cancelled", "cancelled", "succeeded"],
        ["1", "added"],
    )
    batch.unblock_jobs()
    assert batch.run_jobs("--rerun", "cancelled").returncode == 0


def test_shows_live_view_on_terminal(batch):
    batch.write_jobs("true", f"{batch.blocking_command} # \x1b]0;title\a")
    master_fd, slave_fd = pty.openpty()
    command = ["setsid", "--ctty", "--wait", batch.fake.binary, "batch", "jobs"]
    runner = batch.fake.start_process(*command, stdin=slave_fd, stdout=slave_fd, env={"TERM": "xterm"})
    os.close(slave_fd)
    screen = b""
    with suppress(OSError):
        while True:
            screen += os.read(master_fd, 4096)
            if b"0000:3b:00)  job 2" in screen:
                batch.unblock_jobs()
    os.close(master_fd)
    assert runner.wait(60) == 0
    assert b"1 succeeded, 1 running" in screen
    assert b"\x1b]0" not in screen
    assert screen.endswith(b"\x1b[Jjobs: 2 jobs: 2 succeeded\r\n")
