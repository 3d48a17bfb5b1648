"""The Xids that a run's report includes, from NVML and from the kernel log."""

import shlex
import time

import pytest
from processes import read_pid


def collect_reported_xids(system, inject_xids):
    """Calls `inject_xids` with a job's PID, lets the job fault on GPU 0, and returns the reported Xids."""
    fake = system.fake
    steps = ["launch empty", "sync", "pid", "await go", "sleep 500", "fault far_read", "sync"]
    process = fake.start_steps(*steps)
    pid = read_pid(process)
    fake.wait_until(lambda: system.has_file("watched"))
    inject_xids(pid)
    (fake.directory / "go").touch()
    process.communicate(timeout=60)
    return sorted(finding["xid"] for finding in fake.read_findings() if finding["kind"] == "xid")


def test_reports_xids_from_nvml_alone(system):
    (system.root / "dev/kmsg").unlink()
    assert collect_reported_xids(system, lambda pid: system.write_file("xids", "0 48\n1 119\n")) == [48]


def test_deduplicates_sources_and_ignores_earlier_xids(system):
    system.log_xid(0, 92)

    def inject_xids(pid):
        system.write_file("xids", "0 48\n")
        system.log_xid(0, 48)

    assert collect_reported_xids(system, inject_xids) == [48]


def test_ignores_xid_of_other_process(system):
    def inject_xids(pid):
        system.write_file("xids", "0 13\n0 43\n")
        system.log_xid(0, 13, "Graphics SM Warp Exception on (GPC 1, TPC 5, SM 0): Misaligned Address")
        system.log_xid(0, 43, f"pid={pid + 100_000}, name=neighbour, channel 0x0000000a")
        system.log_xid(0, 8, f"pid={pid}, name=cuda-script, Channel 00000003")

    assert collect_reported_xids(system, inject_xids) == [8]


def start_correct_job(system, command):
    """Starts a job on GPU 0 that waits for the file `go`, and returns once its Xid monitor is running."""
    fake = system.fake
    steps = ["launch empty", "sync", "await go", "launch empty", "sync", "touch finished"]
    if command == "batch":
        (fake.directory / "jobs").write_text(f"{shlex.join([fake.program, *steps])}\ntrue\n")
        process = fake.start_process(fake.binary, "batch", "jobs", "--gpus", "0")
    else:
        process = fake.start_steps(*steps, flags=["--stop-on-fault"])
    fake.wait_until(lambda: system.has_file("watched"))
    return process


def finish_job(fake, process):
    time.sleep(1.5)  # longer than the supervisor waits for a CUDA error to follow an Xid
    (fake.directory / "go").touch()
    output = "".join(process.communicate(timeout=60))
    assert (fake.directory / "finished").exists(), output
    return output


def request_drain_and_reset(system):
    system.write_file("gpu-0/recovery", 4)
    system.log_xid(0, 154, "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)")


def report_through_nvml(system, code, recovery_action=0):
    system.write_file("gpu-0/recovery", recovery_action)
    system.write_file("xids", f"0 {code}\n")


NEIGHBOR_FAULTS = {
    "drain-and-reset": request_drain_and_reset,
    "xid-109": lambda system: system.log_xid(0, 109, "pid=4000000, name=neighbor, channel 0x0000000a"),
    "nvml-109": lambda system: report_through_nvml(system, 109),
    "nvml-74": lambda system: report_through_nvml(system, 74, recovery_action=1),
}


@pytest.mark.parametrize("command", ["run", "batch"])
def test_initialization_failure_does_not_affect_other_gpu(system, fake, command):
    process = start_correct_job(system, command)
    system.log_driver_message("GPU1 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP")
    output = finish_job(fake, process)
    assert process.returncode == 0 and "firmware" not in output


@pytest.mark.parametrize("fault", NEIGHBOR_FAULTS)
def test_run_warns_of_neighbor_fault_and_rejects_next_job(system, fake, fault):
    process = start_correct_job(system, "run")
    NEIGHBOR_FAULTS[fault](system)
    output = finish_job(fake, process)
    assert process.returncode == 0 and "needs a reset" in output
    assert {finding["severity"] for finding in fake.read_findings()} == {"warning"}
    gpu = system.get_status()[1]["gpus"][0]
    assert (gpu["health"], gpu["crashes"]) == ("faulty", [])
    assert fake.run_steps("say ran").returncode == 125


@pytest.mark.parametrize("fault", NEIGHBOR_FAULTS)
def test_batch_finishes_job_and_starts_no_other_after_neighbor_fault(system, fake, fault):
    process = start_correct_job(system, "batch")
    NEIGHBOR_FAULTS[fault](system)
    fake.wait_until(lambda: "quarantined" in fake.run_cuwarden("batch", "status").stdout)
    finish_job(fake, process)
    status = fake.run_json("batch", "status", "--jobs")
    assert [(job["state"], job["attempts"]) for job in status["jobs"]] == [("succeeded", 1), ("queued", 0)]
    assert (process.returncode, status["suspect"], status["bugs"]) == (3, [1], [])


def test_uncontained_memory_error_fails_finished_job(system, fake):
    process = start_correct_job(system, "run")
    report_through_nvml(system, 95)
    finish_job(fake, process)
    assert (process.returncode, fake.read_findings()[0]["xid"], system.get_status()[0]) == (70, 95, 1)


@pytest.mark.parametrize("code", [74, 149, 999])
def test_warns_of_xid_without_known_action(system, fake, code):
    process = start_correct_job(system, "run")
    report_through_nvml(system, code)
    output = finish_job(fake, process)
    assert (process.returncode, f"Xid {code}" in output, system.get_status()[0]) == (0, True, 0)


def test_stop_on_fault_terminates_job_stalled_on_faulty_gpu(system, fake):
    system.write_file("xids", "0 119\n")
    result = fake.run_steps("fault hang", "sync", flags=["--stop-on-fault", "--stall-notice", "1s"])
    assert (result.returncode, fake.read_findings()[0]["xid"]) == (124, 119)
