"""The GPU that a command tests and records when CUDA's indices or UUIDs differ from NVML's."""

import json

import pytest
from fake_system import FakeSystem, get_gpu_uuid


@pytest.fixture
def system(fake):
    return FakeSystem(fake, gpus=3)


def test_uses_cuda_index_if_cuda_skips_gpu(system, fake):
    system.write_file("gpu-0/status", 4)  # NVML_ERROR_NO_PERMISSION
    result = fake.run_cuwarden("check", "--json", env={"FAKE_SKIPPED_GPU": 0, "CUDA_VISIBLE_DEVICES": 1})
    assert [gpu["uuid"] for gpu in json.loads(result.stdout)["gpus"]] == [get_gpu_uuid(2)]


def test_attributes_mig_fault_to_parent_gpu(system, fake):
    result = fake.run_steps("fault far_read", "sync", env={"FAKE_MIG": 1, "CUDA_VISIBLE_DEVICES": "MIG-01"})
    assert "no GPU fault found" in result.stderr
    assert [path.name for path in fake.state_directory.glob("gpus/*")] == [get_gpu_uuid(1)]


def test_tests_mig_instances_on_both_gpus(system, fake):
    result = fake.run_cuwarden("check", "--json", env={"FAKE_MIG": 1, "CUDA_VISIBLE_DEVICES": "MIG-00,MIG-02"})
    verdicts = {gpu["uuid"]: gpu["verdict"] for gpu in json.loads(result.stdout)["gpus"]}
    assert verdicts == {get_gpu_uuid(0): "pass", get_gpu_uuid(2): "pass"}


def test_batch_excludes_gpu_in_mig_mode(system, fake):
    system.write_file("gpu-0/mig", 1)
    (fake.directory / "jobs").write_text("echo $CUDA_VISIBLE_DEVICES >>ran\n" * 6)
    rejected = fake.run_cuwarden("batch", "jobs", "--gpus", "0,1")
    assert rejected.returncode == 2 and "needs whole GPUs" in rejected.stderr
    result = fake.run_cuwarden("batch", "jobs")
    assert result.returncode == 0 and "is excluded" in result.stderr
    assert get_gpu_uuid(0) not in (fake.directory / "ran").read_text()
