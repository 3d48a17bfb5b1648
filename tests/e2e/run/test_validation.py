"""The validation of --sanitize before its first use. The fake driver runs no machine code, so it can never pass."""

import sys

import pytest

FULL_GPU = {"FAKE_MEMORY_MIB": 32}
SM_80 = {"FAKE_COMPUTE_MAJOR": 8}


def run_job(fake, *flags, **options):
    return fake.run_cuwarden("run", "--sanitize", *flags, "--", "echo", "started", **options)


def test_refuses_after_wrong_result_and_caches_nothing(fake):
    for _ in range(2):
        result = run_job(fake)
        assert (result.returncode, result.stdout) == (125, "")
        assert "--sanitize failed its validation on the sm_90 GPU " in result.stderr
        assert "in kernel validate_global_read, thread 0 computed 0x0 instead of 0x1" in result.stderr


def test_refuses_after_fault_on_selected_gpu(fake, system_directory):
    (system_directory / "faulty-1").write_text("715")
    result = run_job(fake, env={"FAKE_GPUS": 2, "CUDA_VISIBLE_DEVICES": 1})
    assert result.returncode == 125 and "the GPU raised CUDA error 715" in result.stderr


def test_refuses_after_timeout(fake, system_directory):
    (system_directory / "faulty-0").touch()
    result = run_job(fake)
    assert result.returncode == 125 and "the GPU hung for 5" in result.stderr


def test_continues_on_full_gpu_only_for_sm_90(fake):
    result = run_job(fake, env=FULL_GPU)
    assert (result.returncode, result.stdout) == (0, "started\n")
    assert "could not be validated on the sm_90 GPU" in result.stderr and "free. Continuing" in result.stderr
    result = run_job(fake, env={**FULL_GPU, **SM_80})
    assert (result.returncode, result.stdout) == (125, "")
    assert "could not be validated on the sm_80 GPU" in result.stderr


@pytest.mark.parametrize("env", [{"CUDA_VISIBLE_DEVICES": ""}, {"FAKE_COMPUTE_MAJOR": 6}], ids=["no GPU", "sm_60"])
def test_is_silent_without_supported_gpu(fake, env):
    result = run_job(fake, env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "started\n", "")


def test_cached_pass_applies_only_to_its_architecture(fake):
    fake.seed_sanitizer_validation()
    assert run_job(fake, env=SM_80).returncode == 125
    result = run_job(fake)
    assert (result.returncode, result.stderr) == (0, "")


def test_lists_gpus_again_only_when_visible_devices_change(fake):
    fake.seed_sanitizer_validation()
    assert run_job(fake).returncode == 0
    # A query of the driver would find that sm_80 has not passed.
    assert run_job(fake, env=SM_80).returncode == 0
    assert run_job(fake, env={**SM_80, "CUDA_VISIBLE_DEVICES": 0}).returncode == 125


def test_batch_does_not_start_job(fake):
    fake.write_file("jobs", "touch started\n")
    assert fake.run_cuwarden("batch", "jobs", "--no-test", "--sanitize").returncode != 0
    assert not (fake.directory / "started").exists()
    assert any("failed its validation" in log.read_text() for log in fake.directory.glob("jobs.cuwarden/**/*.log"))


def test_enable_raises_error(fake, python_path):
    result = fake.run_command(sys.executable, "-c", "import cuwarden; cuwarden.enable(sanitize=True); print('started')")
    assert result.stdout == "" and "failed its validation" in result.stderr and "could not start" in result.stderr
