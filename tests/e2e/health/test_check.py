"""`cuwarden check` on fake GPUs. tests/gpu/self_test.py does the same on a real one."""

import json
import os
import signal
from pathlib import Path

import pytest

MIB = 1 << 20


@pytest.fixture(autouse=True)
def small_machine(fake):
    fake.env.update(FAKE_SYSTEM=str(fake.directory), FAKE_MEMORY_MIB="96")


def run_check(fake, *options, status, **env):
    result = fake.run_cuwarden("check", "--json", *options, env=env)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)["gpus"]


def wait_for_cuda_child(fake, process):
    def find_cuda_child():
        for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            if Path(f"/proc/{pid}/maps").exists() and "libcuda" in Path(f"/proc/{pid}/maps").read_text():
                return int(pid)

    return fake.wait_until(find_cuda_child)


def test_pass_reports_coverage(fake):
    result = fake.run_cuwarden("check")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("GPU 0 (NVIDIA H100 80GB HBM3, 0000:3b:00): pass, quick test")
    assert "no GPU fault found (4 of 4 SMs)" in result.stdout


def test_faulty_gpu_does_not_fail_its_peers(fake):
    fake.write_file("defect-1", "wrong tensor-e4m3")
    gpus = run_check(fake, status=1, FAKE_GPUS=3)
    assert [(gpu["verdict"], gpu["coverage"]["peers"]) for gpu in gpus] == [("pass", 1), ("fail", 0), ("pass", 1)]
    assert [(failure["unit"], failure["sm"]) for failure in gpus[1]["failures"]] == [("tensor-e4m3", 2)]


def test_detects_faulty_peer_copy(fake):
    gpus = run_check(fake, status=1, FAKE_GPUS=2, FAKE_FAIL_cuCtxEnablePeerAccess=220)
    assert all("NVLINK_UNCORRECTABLE" in gpu["summary"] or "220" in gpu["summary"] for gpu in gpus)
    assert gpus[0]["failures"][0]["unit"] == "peer-copy"


def test_selects_gpus_by_option_or_environment(fake):
    def get_selected_indices(*options, **env):
        return [gpu["index"] for gpu in run_check(fake, *options, status=0, FAKE_GPUS=3, **env)]

    assert get_selected_indices(CUDA_VISIBLE_DEVICES=2) == [2]
    assert get_selected_indices("--gpu", "1,0000:3c:00.0", CUDA_VISIBLE_DEVICES=2) == [1]


@pytest.mark.parametrize(
    "options",
    [["--gpu", "7"], ["--level", "slow"], ["--duration", "soon"], ["--duration=0"], ["--level=quick", "--duration=1s"]],
)
def test_rejects_invalid_arguments(fake, options):
    result = fake.run_cuwarden("check", *options)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("cuwarden: ")


def test_memory_level_uses_all_or_half_of_free_memory(fake):
    def get_tested_mib(**env):
        [gpu] = run_check(fake, "--level", "memory", status=0, **env)
        assert gpu["coverage"]["memory_patterns"] == 14
        return gpu["coverage"]["memory_bytes"] / MIB

    assert get_tested_mib() > 48
    assert get_tested_mib(FAKE_WATCHDOG=1) <= 48
    fake.write_file("gpu-0/processes", f"{os.getpid()} {MIB}")
    assert get_tested_mib() <= 48


def test_bit_flip_quarantines_gpu_until_same_level_passes(fake):
    fake.write_file("defect-0", f"flip {16 * MIB}")
    [failure] = run_check(fake, "--level", "memory", status=1)[0]["failures"]
    assert int(failure["expected"], 16) ^ int(failure["found"], 16) == 1 << 41
    assert failure["summary"] == f"memory at {failure['address']}: bit 41 is wrong"
    assert run_check(fake, status=0)[0]["notes"] == ["it stays quarantined until it passes the memory test"]
    fake.write_file("defect-0", "")
    assert run_check(fake, "--level", "memory", status=0)[0]["notes"] == []


def test_reports_both_aliased_addresses(fake):
    fake.write_file("defect-0", f"alias {16 * MIB}")
    [failure] = run_check(fake, "--level", "memory", status=1)[0]["failures"]
    assert int(failure["aliases"], 16) - int(failure["address"], 16) == MIB


def test_fails_if_kernel_never_runs(fake):
    fake.write_file("defect-0", "idle special-functions")
    assert run_check(fake, status=1)[0]["summary"] == "every SM failed the special-functions test"


def test_reports_untested_if_sm_is_unreached(fake):
    fake.write_file("defect-0", "unscheduled fp16")
    assert run_check(fake, status=3)[0]["reason"] == "only 3 of 4 SMs could be reached"


def test_detects_gpu_hangs(fake):
    fake.write_file("defect-0", "hang fp64")
    fake.write_file("faulty-1", "")
    shared_gpu_check = fake.start_process(fake.binary, "check", "--gpu", "1", env={"FAKE_GPUS": 2, "FAKE_MPS": 1})
    assert [gpu["summary"] for gpu in run_check(fake, status=1, FAKE_GPUS=2)] == [
        "SM 2 hung for 5 s in the fp64 test",
        "the GPU hung for 5 s in the copy-to-gpu test",
    ]
    assert shared_gpu_check.wait(60) == 3


def test_detects_blocked_driver_call(fake):
    [gpu] = run_check(fake, status=1, FAKE_STUCK_cuLaunchKernel=120_000)
    assert gpu["summary"] == "the driver hung for 15 s in the copy-to-gpu test"


@pytest.mark.parametrize("neighbor", ["mps", "process"])
def test_blocked_call_on_shared_gpu_is_untested(fake, neighbor):
    if neighbor == "process":
        fake.write_file("gpu-0/processes", f"{os.getpid()} {MIB}")
    [gpu] = run_check(fake, status=3, FAKE_STUCK_cuLaunchKernel=120_000, FAKE_MPS=int(neighbor == "mps"))
    assert gpu["reason"].startswith("the driver hung for 15 s") and "another process" in gpu["reason"]
    assert fake.run_steps("say ran").stdout == "ran\n"


def test_preempted_kernel_on_shared_gpu_is_untested(fake):
    fake.write_file("defect-0", "hang fp64")
    fake.write_file("gpu-0/processes", f"{os.getpid()} {MIB}")
    assert run_check(fake, status=3)[0]["reason"].startswith("SM 2 hung for 5 s")


@pytest.mark.parametrize(
    "error, mps, status", [(700, 1, 3), (719, 1, 3), (214, 1, 1), (226, 0, 1), (810, 1, 3), (911, 0, 3)]
)
def test_sticky_error_fails_gpu_unless_other_client_can_cause_it(fake, error, mps, status):
    fake.write_file("faulty-0", str(error))
    run_check(fake, status=status, FAKE_MPS=mps)
    (fake.directory / "faulty-0").unlink()
    assert fake.run_steps("say ran").returncode == (125 if status == 1 else 0)


def test_wrong_result_fails_shared_gpu(fake):
    fake.write_file("defect-0", "wrong fp32")
    assert run_check(fake, status=1, FAKE_MPS=1)[0]["failures"][0]["unit"] == "fp32"


def test_only_hardware_errors_fail_gpu(fake):
    assert "cuInit gave" in run_check(fake, status=3, FAKE_FAIL_cuInit=999)[0]["reason"]
    assert "release 450" in run_check(fake, status=3, FAKE_FAIL_cuModuleLoadData=200)[0]["reason"]
    assert "OUT_OF_MEMORY" in run_check(fake, status=3, FAKE_MEMORY_MIB=1)[0]["reason"]
    assert run_check(fake, status=3, CUDA_VISIBLE_DEVICES="") == []
    fake.write_file("faulty-0", "700")
    assert "ILLEGAL_ADDRESS" in run_check(fake, status=1)[0]["summary"]


def test_fails_lost_gpu(fake):
    fake.write_file("gpu-0/status", "15")
    assert [gpu["verdict"] for gpu in run_check(fake, status=1, FAKE_GPUS=2)] == ["fail", "pass"]


def test_burn_records_sensors(fake):
    fake.write_file("gpu-0/temperature", "88")
    [gpu] = run_check(fake, "--duration", "200ms", status=0)
    assert (gpu["level"], gpu["measured"]["peak_celsius"]) == ("burn", 88)
    assert gpu["measured"]["burn_seconds"] >= 0.2


def test_burn_shows_progress_and_stops_at_late_fault(fake):
    master_fd, slave_fd = os.openpty()
    burn = fake.start_process(fake.binary, "check", "--duration", "50s", stderr=slave_fd)
    while b"burn test" not in os.read(master_fd, 4096):
        pass
    fake.write_file("defect-0", "wrong atomics")
    assert "SM 2 gave wrong atomics results" in burn.communicate(timeout=40)[0]
    assert burn.returncode == 1


def test_reports_untested_if_child_is_killed(fake):
    burn = fake.start_process(fake.binary, "check", "--duration", "50s")
    os.kill(wait_for_cuda_child(fake, burn), signal.SIGKILL)
    assert "could not test: the test's process was terminated by signal 9" in burn.communicate(timeout=40)[0]
    assert burn.returncode == 3


def test_passes_with_unwritable_state_directory(fake):
    fake.state_directory.write_text("a file")
    assert "not recorded" in run_check(fake, status=0)[0]["notes"][0]


def test_child_does_not_load_agent(fake):
    fake.write_file("session/libcuda.so.1", "no library at all")
    session = fake.directory / "session"
    libraries = f"{session}:{fake.env['LD_LIBRARY_PATH']}"
    run_check(fake, status=3, LD_LIBRARY_PATH=libraries)
    run_check(fake, status=0, LD_LIBRARY_PATH=libraries, CUWARDEN_SESSION=session)
