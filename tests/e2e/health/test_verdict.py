"""`status`, `check`, `run`, `batch` and `recover` reach one verdict on a GPU, from the driver's reports."""

import time

import pytest
from fake_system import PCI_DIRECTORY, get_gpu_uuid, get_pci_address

RESET_REQUEST = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"


def run_batch(fake, *flags, line="echo $CUDA_VISIBLE_DEVICES >>ran", job_count=1):
    (fake.directory / "jobs").write_text(f"{line}\n" * job_count)
    return fake.run_cuwarden("batch", "jobs", *flags)


def get_exit_statuses(fake):
    """Returns the exit statuses of `status`, `check` and `run`, the last two on GPU 0."""
    return (
        fake.run_cuwarden("status").returncode,
        fake.run_cuwarden("check", "--gpu", "0").returncode,
        fake.run_steps("say ran", flags=["--gpu", "0"]).returncode,
    )


FAULTY, HEALTHY = (1, 1, 125), (0, 0, 0)

DRIVER_FAULTS = {
    "reset": (lambda system: system.write_file("gpu-0/recovery", 1), "asks for a reset"),
    "bus-reset": (lambda system: system.write_file("gpu-0/recovery", 6), "asks for a reset"),
    "system-reboot": (lambda system: system.write_file("gpu-0/recovery", 7), "asks for a reboot"),
    "remap-failed": (lambda system: system.write_file("gpu-0/remap-failed", 1), "faulty memory row"),
    "xid-119": (lambda system: system.log_xid(0, 119), "Xid 119"),
    "xid-175": (lambda system: system.log_xid(0, 175), "Xid 175"),
}


@pytest.mark.parametrize("fault", DRIVER_FAULTS)
@pytest.mark.parametrize("command", ["status", "check", "run", "batch", "batch --no-test"])
def test_each_command_detects_driver_fault(system, fake, command, fault):
    inject_fault, expected_text = DRIVER_FAULTS[fault]
    inject_fault(system)
    if command == "run":
        result = fake.run_steps("say ran")
        assert (result.returncode, result.stdout) == (125, "")
    elif command.startswith("batch"):
        result = run_batch(fake, *command.split()[1:], job_count=4)
        assert result.returncode == 0
        assert (fake.directory / "ran").read_text().split() == [get_gpu_uuid(1)] * 4
    else:
        result = fake.run_cuwarden(command)
        assert result.returncode == 1
    assert expected_text in result.stdout + result.stderr


def test_run_uses_other_gpu_or_overrides_verdict(system, fake):
    system.write_file("gpu-0/recovery", 1)
    assert fake.run_steps("say ran").returncode == 125
    assert fake.run_steps("say ran", flags=["--gpu", "1"]).stdout == "ran\n"
    assert fake.run_steps("say ran", flags=["--use-quarantined"]).stdout == "ran\n"


def test_applies_driver_fault_with_unwritable_state_directory(system, fake):
    fake.state_directory.write_text("a file")
    system.write_file("gpu-0/recovery", 1)
    assert get_exit_statuses(fake) == FAULTY
    assert run_batch(fake, "--gpus", "0").returncode == 3 and not (fake.directory / "ran").exists()


def test_unknown_recovery_action_is_not_healthy(system, fake):
    system.write_file("gpu-0/recovery", 99)
    assert get_exit_statuses(fake) == (3, 3, 0)
    assert "recovery action 99" in fake.run_steps("say ran").stderr
    assert run_batch(fake, "--gpus", "0").returncode == 3


def test_stored_xid_persists_without_kernel_log(system, fake):
    system.log_xid(0, 95)
    assert get_exit_statuses(fake) == FAULTY
    (system.root / "dev/kmsg").unlink()
    assert get_exit_statuses(fake) == FAULTY
    assert system.get_status()[1]["gpus"][0]["quarantined"]


def test_reboot_clears_xid(system, fake):
    system.log_xid(0, 95)
    assert get_exit_statuses(fake) == FAULTY
    system.write_file("dev/kmsg")
    system.write_file("proc/sys/kernel/random/boot_id", "second-boot\n")
    assert get_exit_statuses(fake) == HEALTHY


def test_clear_dismisses_only_earlier_xids(system, fake):
    system.log_xid(0, 95)
    assert "cuwarden recover --gpu 0 --clear" in fake.run_steps("say ran").stderr
    assert "no longer quarantined" in fake.run_cuwarden("recover", "--gpu", "0", "--clear").stdout
    assert get_exit_statuses(fake) == HEALTHY
    system.log_xid(0, 95)
    assert get_exit_statuses(fake) == FAULTY


def test_clear_does_not_override_pending_driver_request(system, fake):
    system.write_file("gpu-0/recovery", 1)
    result = fake.run_cuwarden("recover", "--gpu", "0", "--clear")
    assert result.returncode == 1 and "stays quarantined" in result.stdout
    assert get_exit_statuses(fake) == FAULTY


def test_recover_resets_passing_gpu_after_xid(system, fake):
    system.log_xid(0, 119)
    assert fake.run_cuwarden("recover", "--gpu", "0", "--yes").returncode == 0
    assert system.read_calls() == [f"nvidia-smi -i {get_gpu_uuid(0)} -r"]
    assert get_exit_statuses(fake) == HEALTHY


def test_failed_reset_clears_no_fault(system, fake):
    system.log_xid(0, 119)
    system.write_file("fails", " -r$")
    assert fake.run_cuwarden("recover", "--gpu", "0", "--yes").returncode == 1
    assert get_exit_statuses(fake) == FAULTY


@pytest.mark.parametrize("request_source", ["nvml", "kernel-log"])
def test_detects_external_reset_when_request_is_withdrawn(system, fake, request_source):
    system.log_xid(0, 95)
    system.write_file("gpu-0/recovery", 1)
    if request_source == "nvml":
        assert get_exit_statuses(fake) == FAULTY
    else:
        system.log_xid(0, 154, RESET_REQUEST)
    system.write_file("gpu-0/recovery", 0)
    assert get_exit_statuses(fake) == HEALTHY


def test_withdrawal_clears_xids_logged_after_request(system, fake):
    withdrawal = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
    for age, text in (30, f"154, {RESET_REQUEST}"), (20, "119, Timeout"), (1, f"154, {withdrawal}"):
        microseconds = int((time.monotonic() - age) * 1e6)
        system.write_file("dev/kmsg", f"4,1,{microseconds},-;NVRM: Xid (PCI:{get_pci_address(0)}): {text}\n", "a")
    assert get_exit_statuses(fake) == HEALTHY


def test_passing_test_clears_initialization_failure(system, fake):
    system.log_driver_message("GPU0 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP")
    system.log_driver_message(f"GPU {get_pci_address(0)}.0: RmInitAdapter failed! (0x62:0x40:2028)")
    assert [gpu["health"] for gpu in system.get_status()[1]["gpus"]] == ["faulty", "healthy"]
    assert get_exit_statuses(fake) == (1, 0, 0)
    assert system.get_status()[0] == 0


@pytest.mark.parametrize("code", [54, 999])
def test_status_warns_of_xid_without_known_action(system, code):
    system.log_xid(0, code)
    status, report = system.get_status()
    assert status == 0 and report["gpus"][0]["warnings"][0].startswith(f"Xid {code}")


def extend_cache(fake):
    """Makes the cached verdict expire after the test, even on a loaded machine."""
    cache = fake.state_directory / "health-cache"
    cache.write_text(cache.read_text().rsplit(" ", 1)[0] + " 1e12\n")


def test_run_caches_healthy_verdict_until_expiry(system, fake):
    assert fake.run_cuwarden("run", "--", "true").returncode == 0
    extend_cache(fake)
    system.write_file("gpu-0/recovery", 1)
    assert fake.run_cuwarden("run", "--", "true").returncode == 0
    cache = fake.state_directory / "health-cache"
    cache.write_text(cache.read_text().replace("1e12", "1"))
    assert fake.run_cuwarden("run", "--", "true").returncode == 125


@pytest.mark.parametrize("command", ["status", "check"])
def test_fault_found_by_other_command_invalidates_cache(system, fake, command):
    assert fake.run_cuwarden("run", "--", "true").returncode == 0
    extend_cache(fake)
    system.write_file("gpu-0/recovery", 1)
    assert fake.run_cuwarden(command).returncode == 1
    assert fake.run_cuwarden("run", "--", "true").returncode == 125


def test_run_starts_although_nvml_hangs(system, fake):
    system.write_file("nvml-init", -1)
    assert fake.run_steps("say ran", timeout=15).stdout == "ran\n"


def test_run_initializes_idle_gpu_only_after_logged_fault(system, fake):
    system.write_file(f"{PCI_DIRECTORY}/devices/{get_pci_address(0)}.0/msi_bus", "1\n")
    system.write_file("gpu-0/remap-failed", 1)
    assert fake.run_cuwarden("run", "--", "true").returncode == 0
    (fake.state_directory / "health-cache").unlink()
    system.log_xid(0, 119)
    assert fake.run_cuwarden("run", "--", "true").returncode == 125


def test_pass_confirms_no_result_after_reset_request(system, fake):
    assert run_batch(fake, "--gpus", "0", line="echo 1 >system/gpu-0/recovery").returncode == 1
    status = fake.run_json("batch", "status", "--jobs")
    assert (status["suspect"], status["gpus"][0]["condition"]) == ([1], "quarantined")


def test_batch_recover_resets_gpu_with_driver_fault(system, fake):
    system.log_xid(0, 119)
    assert run_batch(fake, "--gpus", "0", "--recover").returncode == 0
    assert system.read_calls() == [f"nvidia-smi -i {get_gpu_uuid(0)} -r"]
