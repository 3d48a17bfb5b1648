"""The Slurm hooks in the environment that slurmd provides, with mocks of scontrol and logger."""

import pytest
from fake_machine import BUILD
from fake_system import get_gpu_uuid


@pytest.fixture(autouse=True)
def node(fake):
    for tool in ("scontrol", "logger"):
        fake.write_executable(f"bin/{tool}", f'#!/bin/sh\necho "$*" >>{fake.directory}/{tool}.log\n')
    fake.env.update(FAKE_GPUS="2", FAKE_SYSTEM=str(fake.directory), PATH=f"{fake.directory}/bin:{fake.env['PATH']}")


def get_drain_reason(fake, hook, **variables):
    """Runs `hook`. Returns the reason with which it drained the node, or None."""
    assert fake.run_command(BUILD / "share/cuwarden/slurm" / hook, env=variables).returncode == 0
    log = fake.directory / "scontrol.log"
    return log.read_text().split("State=DRAIN Reason=")[1] if log.exists() else None


@pytest.mark.parametrize("hook", ["epilog", "health-check"])
def test_drains_node_if_passing_gpu_needs_reset(fake, hook):
    assert get_drain_reason(fake, hook, SLURM_JOB_GPUS="1") is None
    fake.write_file("gpu-1/recovery", "1")
    reason = get_drain_reason(fake, hook, SLURM_JOB_GPUS="1")
    assert reason.startswith("cuwarden: GPU 1") and "asks for a reset" in reason


def test_epilog_checks_only_gpus_of_job(fake):
    fake.write_file("defect-1", "wrong fp64")
    assert get_drain_reason(fake, "epilog") is None
    assert get_drain_reason(fake, "epilog", SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES="0") is None


def test_epilog_prefers_uuids_to_gres_indices(fake):
    fake.write_file("defect-1", "wrong fp64")
    assert "GPU 1" in get_drain_reason(fake, "epilog", SLURM_JOB_GPUS="0", CUDA_VISIBLE_DEVICES=get_gpu_uuid(1))


def test_epilog_checks_every_gpu_on_mig_node(fake):
    fake.write_file("gpu-0/mig", "1")
    fake.write_file("defect-1", "wrong fp64")
    assert "GPU 1" in get_drain_reason(fake, "epilog", SLURM_JOB_GPUS="0")


def test_epilog_logs_unknown_index_and_checks_every_gpu(fake):
    fake.write_file("defect-1", "wrong fp64")
    assert "GPU 1" in get_drain_reason(fake, "epilog", SLURM_JOB_GPUS="7")
    assert "no GPU matches '7'" in (fake.directory / "logger.log").read_text()
