"""`run` checks the health of the GPUs before and during a job."""

import signal

import pytest
from fake_machine import FAULT_STEPS


def test_tests_gpu_first_if_previous_job_was_killed(fake, system_directory):
    assert fake.run_steps("launch empty", "sync").returncode == 0
    (system_directory / "defect-0").write_text("wrong")
    assert fake.run_steps("launch empty", "sync", "raise 9").returncode == -signal.SIGKILL
    rejected = fake.run_steps("say ran")
    assert rejected.returncode == 125 and "was killed" in rejected.stderr


def test_corrupted_history_preserves_quarantine(fake, system_directory):
    fake.env["FAKE_GPUS"] = "2"
    (system_directory / "defect-1").write_text("wrong")
    assert fake.run_cuwarden("check").returncode == 1
    first, second = sorted(fake.state_directory.glob("gpus/*/history.json"))
    first.write_text("{")
    assert "is quarantined, since" in fake.run_steps("say ran").stderr

    healthy = fake.run_steps(*FAULT_STEPS, flags=["--gpu", "0"])
    assert healthy.returncode == 1 and f"{first} is corrupted" in healthy.stderr
    assert fake.read_history()[-1]["ending"] == "fault"

    second.write_text("{")
    rejected = fake.run_steps("say ran", flags=["--gpu", "1"])
    assert (rejected.returncode, rejected.stdout) == (125, "") and "failed the quick test" in rejected.stderr


def test_passing_preflight_test_is_silent_and_not_repeated(fake, system_directory):
    fake.run_steps("launch empty", "sync", "raise 9")
    assert fake.run_steps("say ran").stderr == ""
    (system_directory / "defect-0").write_text("wrong")
    assert fake.run_steps("say ran").returncode == 0


@pytest.mark.parametrize("gpu, status", [(0, 70), (1, 0)])
def test_reports_severe_xid_only_on_gpu_of_job(fake, system_directory, gpu, status):
    (system_directory / "xids").write_text(f"{gpu} 48\n")
    result = fake.run_steps("launch empty", "sync", "sleep 3000", env={"FAKE_GPUS": 2})
    assert result.returncode == status
    assert [finding["xid"] for finding in fake.read_findings()] == [48] * (status != 0)
