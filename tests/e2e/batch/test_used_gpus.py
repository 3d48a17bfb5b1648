"""The result of a job that overrides CUDA_VISIBLE_DEVICES is validated against the GPUs that it used."""

import pytest
from fake_system import get_gpu_uuid


@pytest.fixture(autouse=True)
def write_job_that_selects_gpu_1(batch):
    batch.fake.env["FAKE_GPUS"] = "2"
    (batch.directory / "train").write_text(f"CUDA_VISIBLE_DEVICES=1 {batch.format_steps('launch fill a 1', 'sync')}")
    batch.write_jobs("CUDA_VISIBLE_DEVICES=0 sh train")


@pytest.mark.parametrize("flags", [[], ["--gpus", "0"], ["--rerun", "suspect"]])
def test_marks_result_from_quarantined_gpu_suspect(batch, flags):
    (batch.system_directory / "defect-1").write_text("wrong")
    assert batch.fake.run_cuwarden("check", "--gpu", "1").returncode == 1
    result = batch.run_jobs(*flags)
    assert (result.returncode, "job 1 used GPU 1" in result.stdout) == (1, True)
    assert (batch.get_field("gpus"), batch.get_field("suspect"), batch.get_field("attempts")) == (
        [[get_gpu_uuid(1)]],
        [True],
        [1],
    )


@pytest.mark.parametrize("is_faulty", [False, True])
def test_tests_used_gpu_after_job(batch, is_faulty):
    if is_faulty:
        (batch.system_directory / "defect-1").write_text("wrong")
    assert batch.run_jobs().returncode == int(is_faulty)
    assert (batch.get_field("suspect"), batch.get_status()["unconfirmed"]) == ([is_faulty], 0)


def test_leaves_result_from_unmanaged_gpu_unconfirmed(batch):
    assert "which this batch does not test" in batch.run_jobs("--gpus", "0").stdout
    assert batch.get_status()["unconfirmed"] == 1
