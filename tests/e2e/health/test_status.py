"""`cuwarden status` on a fake machine."""

import shutil

import pytest
from fake_system import OTHER_UID, PCI_DIRECTORY, USER_UID, get_gpu_uuid, get_pci_address


def test_reports_healthy_machine(system, fake):
    code, status = system.get_status(env={"CUDA_VISIBLE_DEVICES": "1", "FAKE_WATCHDOG": 1})
    assert (code, status["schema"], status["health"]) == (0, 1, "healthy")
    first, second = status["gpus"]
    assert "cuda_index" not in first
    expected = dict(
        uuid=get_gpu_uuid(1),
        pci=get_pci_address(1),
        cuda_index=0,
        display=False,
        watchdog=True,
        temperature=35,
        xids=[],
    )
    assert {key: second[key] for key in expected} == expected
    assert f"GPU 1 (NVIDIA H100 80GB HBM3, {get_pci_address(1)}): no fault known" in fake.run_cuwarden("status").stdout
    assert system.read_calls() == [] and not fake.state_directory.exists()


def test_omits_unknown_values(system, fake):
    system.write_file("gpu-0/ecc-corrected", -1)
    (system.root / "dev/kmsg").unlink()
    gpu = system.get_status()[1]["gpus"][0]
    assert "ecc_corrected" not in gpu and "xids" not in gpu
    assert "may not read the kernel log" in fake.run_cuwarden("status").stdout


def test_annotates_gpu_processes(system, fake):
    system.add_process(100, "a) T (\x1b[2J", uid=USER_UID)
    system.add_process(101, "paused", uid=USER_UID, state="T")
    system.add_process(102, "worker", uid=OTHER_UID, parent=1)
    system.add_process(103, "nvidia-persiste", gpus=(0, 1), cuda=False, parent=1, unit="nvidia-persistenced.service")
    system.add_process(104, "nightly", unit="cron.service")
    first, second = system.get_status()[1]["gpus"]
    assert [
        (process["pid"], process["stopped"], process["orphaned"], process.get("service"))
        for process in first["holders"]
    ] == [
        (100, False, False, None),
        (101, True, False, None),
        (102, False, True, None),
        (103, False, False, "nvidia-persistenced.service"),
        (104, False, False, None),
    ]
    assert [process["pid"] for process in second["holders"]] == [103]
    text = fake.run_cuwarden("status").stdout
    assert "2 GiB, stopped)" in text and "2 GiB, orphaned)" in text and "\x1b" not in text


def test_does_not_resolve_host_pid_in_container(system):
    system.enter_container()
    system.add_process(100, "unrelated", gpus=(), cuda=False)
    system.write_file("gpu-0/processes", "100 4096\n")
    assert "name" not in system.get_status()[1]["gpus"][0]["holders"][0]


@pytest.mark.parametrize(
    "file, value, health, action",
    [
        ("status", 15, "faulty", "reboot"),
        ("status", 16, "faulty", "reset-gpu"),
        ("status", 999, "unknown", "none"),
        ("recovery", 4, "faulty", "reset-gpu"),
        ("recovery", 2, "faulty", "reboot"),
        ("recovery", 5, "healthy", "none"),
        ("recovery", 6, "faulty", "reset-gpu"),
        ("recovery", 7, "faulty", "reboot"),
        ("recovery", 8, "unknown", "none"),
        ("remap-failed", 1, "faulty", "none"),
        ("remap-pending", 1, "healthy", "none"),
        ("throttling", 0x48, "healthy", "none"),
    ],
)
def test_derives_gpu_health_from_driver_readings(system, file, value, health, action):
    system.write_file(f"gpu-1/{file}", value)
    code, status = system.get_status()
    first, second = status["gpus"]
    assert (first["health"], second["health"], second["action"], second["uuid"]) == (
        "healthy",
        health,
        action,
        get_gpu_uuid(1),
    )
    assert second["faults"] or second["warnings"]
    assert code == {"healthy": 0, "faulty": 1, "unknown": 3}[health]


def test_only_severe_xid_marks_gpu_faulty(system, fake):
    system.log_xid(0, 31, "pid=5, name=solver, MMU Fault")
    system.log_xid(1, 119)
    assert [gpu["health"] for gpu in system.get_status()[1]["gpus"]] == ["healthy", "faulty"]
    text = fake.run_cuwarden("status").stdout
    assert "Xid 31" in text and text.endswith("Next: cuwarden recover --gpu 1\n")
    assert [fake.run_cuwarden("check", "--gpu", index).returncode for index in "01"] == [0, 1]
    code, status = system.get_status()
    assert code == 1 and status["gpus"][0]["last_test"]["verdict"] == "pass" and status["gpus"][1]["xids"]


def test_lists_gpu_known_only_from_log(system):
    system.log_xid(5, 79, "GPU has fallen off the bus.")
    code, status = system.get_status()
    assert (code, status["gpus"][2]["pci"], status["gpus"][2]["action"]) == (1, get_pci_address(5), "reboot")


def test_reports_partial_status_after_driver_timeout(system):
    system.write_file("gpu-1/status", -1)
    system.add_process(100, "solver")
    code, status = system.get_status("--timeout", "2s")
    assert (code, status["obstacle"]["kind"]) == (1, "hung")
    assert [gpu["uuid"] for gpu in status["gpus"]] == [get_gpu_uuid(0), get_gpu_uuid(1)]
    assert status["gpus"][0]["holders"][0]["name"] == "solver"


@pytest.mark.parametrize(
    "nvml, cuda, removed, container, kind, remediation, code",
    [
        (18, 803, [], False, "version-mismatch", "reboot", 1),
        (0, 804, [], True, "version-mismatch", "compat", 1),
        (0, 999, [], False, "uvm", "cuwarden recover", 1),
        (0, 999, [], True, "uvm", "on the host", 1),
        (999, 100, [], True, "container-lost", "Recreate", 1),
        (0, 802, [], False, "fabric", "nvidia-fabricmanager", 1),
        (0, 805, [], False, "mps", "mps-control", 1),
        (0, 3, [], False, "unexplained", "dmesg", 1),
        (0, 34, [], False, "no-library", "stubs", 3),
        (9, 100, ["dev/nvidiactl"], True, "not-in-container", "--gpus", 3),
        (9, 100, ["sys/module", "proc/driver"], False, "not-loaded", "modprobe nvidia", 3),
        (9, 100, ["sys/module", "proc/driver", PCI_DIRECTORY], False, "no-card", "seating", 3),
    ],
)
def test_diagnoses_cuda_initialization_failure(system, fake, nvml, cuda, removed, container, kind, remediation, code):
    system.write_file("nvml-init", nvml)
    system.write_file("cuda-init", cuda)
    for path in (system.root / name for name in removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if container:
        system.enter_container()
    assert system.get_status()[1]["obstacle"]["kind"] == kind
    result = fake.run_cuwarden("status")
    assert result.returncode == code and "CUDA cannot start" in result.stdout and remediation in result.stdout


def test_distinguishes_fatal_uvm_error_from_suspend(system):
    system.write_file("cuda-init", 999)
    system.log_driver_message(
        "nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring os reboot to recover."
    )
    assert system.get_status()[1]["obstacle"]["kind"] == "uvm-fatal"


def test_reports_corrupted_history_as_unknown(system, fake):
    (fake.state_directory / "gpus" / get_gpu_uuid(0)).mkdir(parents=True)
    (fake.state_directory / "gpus" / get_gpu_uuid(0) / "history.json").write_text("{")
    result = fake.run_cuwarden("status")
    assert result.returncode == 3 and "history.json is corrupted" in result.stdout


def test_rejects_invalid_timeout(fake):
    assert fake.run_cuwarden("status", "--timeout", "soon").returncode == 2
