"""`cuwarden recover`, always as cuwarden-sandboxed, which can reach only the fake machine."""

import os
import re
import signal
import tempfile
from pathlib import Path

import pytest
from fake_system import OTHER_UID, PCI_DIRECTORY, USER_UID, FakeSystem, get_gpu_uuid, get_pci_address
from requirements import needs_root

ALL_PERMISSIONS = ("--yes", "--end-others", "--all-gpus")
SMI = f"nvidia-smi -i {get_gpu_uuid(0)}"
RESET = " -r$"
DEVICE = f"{PCI_DIRECTORY}/devices/{get_pci_address(0)}.0"


@pytest.fixture
def system(system):
    """Two GPUs, of which the first fails its self-test."""
    system.write_file("faulty-0", 719)
    return system


@pytest.fixture
def server(system):
    """A host with everything that a reset must stop and restore."""
    system.write_file("gpu-0/persistence", 1)
    system.write_file("sys/module/nvidia_drm/parameters/modeset", "Y\n")
    system.add_process(50, "nv-hostengine", gpus=(0, 1), cuda=False, unit="nvidia-dcgm.service")
    return system


def run_recover(system, *arguments, **options):
    assert system.fake.binary.endswith("cuwarden-sandboxed")
    return system.fake.run_cuwarden("recover", "--gpu", "0", *arguments, **options)


def is_restored(server):
    paths = ("proc/50", "sys/module/nvidia_drm", "sys/module/nvidia_uvm", f"{DEVICE}/driver")
    persistence = (server.root / "gpu-0/persistence").read_text().strip()
    return all(map(server.has_file, paths)) and persistence == "1" and not server.has_file("run/cuwarden-undo.json")


def is_quarantined(system):
    return system.get_status()[1]["gpus"][0]["quarantined"]


def test_prints_only_plan_without_yes(server, fake):
    server.log_xid(0, 119)
    result = run_recover(server)
    assert result.returncode == 1 and f"{SMI} -r" in result.stdout
    assert result.stdout.endswith("Next: cuwarden recover --gpu 0 --yes --end-others --all-gpus\n")
    assert server.read_calls() == [] and not fake.state_directory.exists()


def test_leaves_passing_gpu_unchanged(fake):
    system = FakeSystem(fake, gpus=2)
    system.add_process(100, "paused", state="T")
    result = fake.run_cuwarden("recover", *ALL_PERMISSIONS)
    assert result.returncode == 0 and result.stdout.count("nothing was changed") == 2
    assert "still held by 100 paused" in result.stdout and system.read_calls() == []


def test_stops_at_first_passing_test(system):
    system.write_file("user", USER_UID)
    system.add_process(100, "paused", uid=USER_UID, state="T")
    system.add_process(101, "working", uid=USER_UID)
    system.write_file("proc/100/is-the-cause")
    system.write_file("proc/100/ignores-15")
    assert run_recover(system, "--yes", "--timeout", "2s").returncode == 0
    assert system.read_calls() == ["kill -15 100", "kill -18 100", "kill -9 100"]
    assert not is_quarantined(system)


def test_busy_untestable_gpu_is_not_faulty(system):
    system.add_process(100, "paused", state="T")
    system.add_process(101, "working")
    system.add_process(102, "nohup-job", parent=1)
    result = run_recover(system, *ALL_PERMISSIONS, env={"FAKE_FAIL_cuDevicePrimaryCtxRetain": 2})
    assert result.returncode == 3 and system.read_calls() == []
    assert "still held by 100 paused" in result.stdout and "still held by 102 nohup-job" in result.stdout


def test_plan_warns_that_reset_destroys_mig_instances(system):
    assert "MIG" not in run_recover(system).stdout
    system.write_file("gpu-0/mig", 1)
    assert "destroys its MIG instances" in run_recover(system).stdout
    system.write_file("repairs", RESET)
    assert "create its MIG instances again" in run_recover(system, "--yes").stdout


def test_restores_state_before_self_test(server):
    server.write_file("repairs", RESET)
    assert run_recover(server, *ALL_PERMISSIONS).returncode == 0
    assert server.read_calls() == [
        f"{SMI} -pm 0",
        "systemctl stop nvidia-dcgm.service",
        "modprobe -r nvidia_drm",
        f"{SMI} -r",
        "modprobe nvidia_drm modeset=1",
        "systemctl start nvidia-dcgm.service",
        f"{SMI} -pm 1",
    ]
    assert is_restored(server)


def test_tries_pci_steps_last(server):
    server.write_file("repairs", "rescan")
    assert run_recover(server, *ALL_PERMISSIONS).returncode == 0
    writes = re.findall(r"> \S+/(\w+)$", "\n".join(server.read_calls()), re.MULTILINE)
    assert writes == ["unbind", "reset", "remove", "rescan", "bind"] and is_restored(server)


def test_reloads_uvm_only_with_all_gpus(server):
    server.write_file("cuda-init", 999)
    server.write_file("repairs", "^modprobe nvidia_uvm")
    assert "--all-gpus" in run_recover(server, "--yes", "--end-others").stdout.splitlines()[-1]
    assert server.read_calls() == []
    assert run_recover(server, "--yes", "--all-gpus").returncode == 0
    assert server.read_calls() == ["modprobe -r nvidia_uvm", "modprobe nvidia_uvm"]


def test_resets_passing_gpu_on_driver_request(system):
    (system.root / "faulty-0").unlink()
    system.write_file("gpu-0/recovery", 1)
    system.write_file("repairs", RESET)
    assert run_recover(system, "--yes").returncode == 0 and system.read_calls() == [f"{SMI} -r"]


@pytest.mark.parametrize("failure_mode", ["fails", "hangs"])
@pytest.mark.parametrize("command", ["-pm 0", "stop", "-r nvidia_drm", RESET, "/unbind", "/reset", "/remove"])
def test_restores_state_after_any_failed_command(server, failure_mode, command):
    server.write_file(failure_mode, command)
    result = run_recover(server, *ALL_PERMISSIONS, "--timeout", "2s" if failure_mode == "hangs" else "60s")
    assert result.returncode == 1 and "Only a reboot" in result.stdout
    assert ("timed out" if failure_mode == "hangs" else "simulated failure") in result.stdout
    assert server.read_calls() and is_restored(server) and is_quarantined(server)


@pytest.mark.parametrize("failure_mode", ["fails", "hangs"])
@pytest.mark.parametrize("command", ["-pm 1", "start", "modeset", "/rescan", "/bind"])
def test_reports_and_retries_failed_undo_step(server, failure_mode, command):
    server.write_file(failure_mode, command)
    result = run_recover(server, *ALL_PERMISSIONS, "--timeout", "2s" if failure_mode == "hangs" else "60s")
    assert result.returncode == 1 and re.search(f"UNDO FAILED.*{command}", result.stdout)
    (server.root / failure_mode).unlink()
    (server.root / "faulty-0").unlink()
    assert run_recover(server, "--yes").returncode == 0 and is_restored(server)


@pytest.mark.parametrize("failure_mode", ["fails", "hangs"])
def test_reloads_uvm_after_failed_unload(server, failure_mode):
    server.write_file("cuda-init", 999)
    server.write_file(failure_mode, "-r nvidia_uvm")
    assert run_recover(server, "--yes", "--all-gpus", "--timeout", "2s").returncode == 1
    assert server.read_calls()[-1] == "modprobe nvidia_uvm" and is_restored(server)


@pytest.mark.parametrize("failure_mode", ["fails", "hangs"])
def test_reports_failed_uvm_reload(server, failure_mode):
    server.write_file("cuda-init", 999)
    server.write_file(failure_mode, "^modprobe nvidia_uvm")
    result = run_recover(server, *ALL_PERMISSIONS, "--timeout", "2s")
    assert result.returncode == 1 and "UNDO FAILED. As root, run: modprobe nvidia_uvm" in result.stdout
    assert server.read_calls()[-1] == "modprobe nvidia_uvm"


def test_unkillable_process_aborts_recovery(system):
    system.add_process(100, "stuck", state="D")
    system.write_file("proc/100/ignores-15")
    system.write_file("proc/100/ignores-9")
    result = run_recover(system, *ALL_PERMISSIONS, "--timeout", "2s")
    assert "cannot be killed: 100 stuck" in result.stdout and "Only a reboot" in result.stdout
    assert system.read_calls() == ["kill -15 100", "kill -9 100"]


def start_recover_blocked_in(server, command):
    server.write_file("hangs", command)
    process = server.fake.start_process(server.fake.binary, "recover", "--gpu", "0", *ALL_PERMISSIONS)
    server.fake.wait_until(lambda: any(re.search(command, call) for call in server.read_calls()))
    return process


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_restores_state_after_signal(server, signal_number):
    process = start_recover_blocked_in(server, "stop")
    os.killpg(process.pid, signal_number)
    process.stdout.close()
    (server.root / "hangs").unlink()
    assert process.wait(60) < 0
    assert f"{SMI} -r" not in server.read_calls() and is_restored(server)


def test_next_recovery_restores_state_after_sigkill(server):
    process = start_recover_blocked_in(server, RESET)
    assert "another recovery is in progress" in run_recover(server, "--yes").stderr
    process.kill()
    process.wait()
    assert "was interrupted" in run_recover(server).stdout and not is_restored(server)
    (server.root / "faulty-0").unlink()
    assert run_recover(server, "--yes").returncode == 0 and is_restored(server)


def test_new_gpu_process_is_not_killed_and_prevents_reset(server):
    process = start_recover_blocked_in(server, "stop")
    server.add_process(200, "newcomer")
    (server.root / "hangs").unlink()
    assert "still held by 200 newcomer" in process.communicate(timeout=60)[0]
    assert not re.search("kill|unbind| -r$", "\n".join(server.read_calls()), re.MULTILINE) and is_restored(server)


def test_terminates_other_users_processes_only_on_request(system):
    system.add_process(100, "theirs", uid=OTHER_UID)
    system.write_file("proc/100/is-the-cause")
    assert run_recover(system, "--yes", "--all-gpus").returncode == 1 and system.read_calls() == []
    assert run_recover(system, "--yes", "--end-others").returncode == 0 and system.read_calls() == ["kill -15 100"]


def test_suggests_sudo_without_root(system):
    system.write_file("user", USER_UID)
    assert run_recover(system, "--yes").stdout.endswith("Next: sudo cuwarden recover --gpu 0 --yes\n")
    assert system.read_calls() == []


@pytest.mark.parametrize("indicator", ["gpu-0/display", f"{DEVICE}/drm/card1/card1-DP-1/enabled", "Xorg"])
def test_never_resets_display_gpu(system, indicator):
    if indicator == "Xorg":
        system.add_process(100, indicator, cuda=False)
    else:
        system.write_file(indicator, "enabled\n" if "drm" in indicator else 1)
    result = run_recover(system, *ALL_PERMISSIONS)
    assert result.returncode == 1 and "reset it manually" in result.stdout and f"  {SMI} -r" in result.stdout
    assert system.read_calls() == []


def test_no_recovery_overrides_every_option(server):
    server.add_process(100, "paused", state="T")
    server.write_file("run/cuwarden-undo.json", '{"version": 1, "undo": [["modprobe", "nvidia_drm"]]}')
    result = run_recover(server, *ALL_PERMISSIONS, env={"CUWARDEN_NO_RECOVERY": 1})
    assert result.returncode == 1 and "forbidden by CUWARDEN_NO_RECOVERY" in result.stdout and server.read_calls() == []


def test_lost_gpu_requires_reboot_then_power_cycle(system):
    system.write_file("gpu-0/status", 15)
    assert "Only a reboot" in run_recover(system).stdout
    assert "Only a reboot" in run_recover(system, *ALL_PERMISSIONS).stdout and is_quarantined(system)
    system.write_file("proc/sys/kernel/random/boot_id", "second-boot\n")
    assert "Switch the machine off" in run_recover(system).stdout
    assert "Switch the machine off" in run_recover(system, *ALL_PERMISSIONS).stdout
    assert system.read_calls() == []


def test_gives_only_advice_for_software_failure(system):
    system.write_file("nvml-init", 18)
    system.write_file("cuda-init", 803)
    result = run_recover(system, *ALL_PERMISSIONS)
    assert result.returncode == 1 and "different versions" in result.stdout and system.read_calls() == []


def test_clear_removes_quarantine(system, fake):
    assert fake.run_cuwarden("check").returncode == 1 and is_quarantined(system)
    assert "GPU 1" not in fake.run_cuwarden("recover").stdout
    assert "no longer quarantined" in run_recover(system, "--clear").stdout
    assert not is_quarantined(system) and system.read_calls() == []


@needs_root
def test_uses_identity_of_sudo_caller(system):
    system.add_process(100, "mine", uid=USER_UID)
    system.add_process(101, "roots")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, USER_UID, USER_UID)
        run_recover(
            system, "--yes", env={"SUDO_UID": USER_UID, "SUDO_GID": USER_UID, "CUWARDEN_STATE_DIR": f"{home}/state"}
        )
        files = list(Path(home).rglob("*"))
        assert files and {(file.stat().st_uid, file.stat().st_gid) for file in files} == {(USER_UID, USER_UID)}
    assert system.read_calls() == ["kill -15 100"]


@needs_root
def test_reads_environment_of_sudo_caller(system):
    system.add_process(os.getpid(), "sudo", gpus=(), cuda=False)
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, USER_UID, USER_UID)
        system.write_file(f"proc/{os.getpid()}/environ", f"CUWARDEN_NO_RECOVERY=1\0CUWARDEN_STATE_DIR={home}\0")
        result = run_recover(system, *ALL_PERMISSIONS, env={"SUDO_UID": USER_UID, "CUWARDEN_STATE_DIR": ""})
        assert "forbidden" in result.stdout and (Path(home) / "gpus" / get_gpu_uuid(0)).exists()
    assert system.read_calls() == []


@pytest.mark.parametrize("arguments", [("--gpu", "7"), ("--gpu", ""), ("--clear", "--yes"), ("--timeout", "0")])
def test_rejects_invalid_arguments(system, fake, arguments):
    assert fake.run_cuwarden("recover", *arguments).returncode == 2 and system.read_calls() == []
