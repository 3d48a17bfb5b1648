"""The installed product as PID 1 of a minimal container: a read-only root with only glibc and the driver, an
unprivileged user without a name or home, no /sys, /tmp, kernel log or toolkit, and 64 MB of /dev/shm."""

import json
import re
import subprocess

import pytest
from fake_machine import BUILD
from large_inputs import write_large_dump

SANDBOX = ["bwrap", "--unshare-all", "--uid", "4242", "--gid", "4242", "--cap-drop", "ALL", "--proc", "/proc"]
PROGRAM = "/driver/cuda-script"


@pytest.fixture(scope="module")
def install_prefix(tmp_path_factory):
    probe = subprocess.run([*SANDBOX, "--ro-bind", "/", "/", "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"this machine allows no namespaces: {probe.stderr}")
    prefix = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, capture_output=True)
    return prefix


@pytest.fixture
def run_in_container(fake, install_prefix):
    ldd_output = subprocess.run(
        ["ldd", fake.binary, BUILD / "fake/libcuda.so.1"], capture_output=True, text=True
    ).stdout
    glibc = set(re.findall(r"/\S*/(?:ld-linux[\w-]*|libc|libm|libdl|librt|libpthread)\.so\S*", ldd_output))
    fake.output_directory.mkdir()

    def run_cuwarden(*arguments, shm_bytes=64 << 20, dump=None):
        command = [*SANDBOX, "--as-pid-1", "--clearenv", "--setenv", "LD_LIBRARY_PATH", "/driver"]
        command += ["--setenv", "CUWARDEN_NO_RECOVERY", "1", "--bind", fake.output_directory, "/out"]
        command += ["--ro-bind", dump, "/dump", "--setenv", "FAKE_DUMP", "/dump"] if dump else []
        for path in *glibc, fake.fixtures / "dumps":
            command += ["--ro-bind", path, path]
        command += ["--ro-bind", install_prefix, "/opt/moved", "--ro-bind", BUILD / "fake", "/driver"]
        command += ["--dev", "/dev", "--size", shm_bytes, "--tmpfs", "/dev/shm", "--remount-ro", "/", "--chdir", "/"]
        return fake.run_command(*command, "/opt/moved/bin/cuwarden", *arguments)

    return run_cuwarden


@pytest.mark.parametrize("flags", [[], ["--guard"]], ids=["plain", "guard"])
def test_runs_correct_program_unchanged(run_in_container, flags):
    result = run_in_container("run", *flags, "--", PROGRAM, "launch fill a 4", "sync", "print a", "exit 3")
    assert result.returncode == 3 and result.stdout.split()[-1] == "1"
    assert result.stderr.count("\n") == 1 and "CUWARDEN_STATE_DIR" in result.stderr


def test_explains_fault_without_writable_storage(run_in_container):
    result = run_in_container("run", "--", PROGRAM, "fault far_read", "sync")
    assert result.returncode == 1 and "in kernel load_at" in result.stderr and "faults.cu:" in result.stderr
    assert "not saved" in result.stderr and "no GPU fault" in result.stderr


def test_explains_incident_from_other_container(run_in_container):
    assert run_in_container("run", "--out", "/out", "--", PROGRAM, "fault far_write", "exit 0").returncode == 70
    finding = json.loads(run_in_container("explain", "/out", "--json").stdout)["findings"][0]
    assert finding["kernel"] == "store_at" and finding["line"] > 0


def test_reports_hang(run_in_container):
    result = run_in_container("run", "--hang-timeout", "300ms", "--", PROGRAM, "fault hang", "sync")
    assert result.returncode == 124 and "wait_for_flag" in result.stderr


def test_fits_64_processes_in_shared_memory(run_in_container, fake):
    busy = ["repeat 64", "spawn", "repeat 300", "launch empty", "end", "sync", "end", "end", "wait"]
    assert run_in_container("run", "--out", "/out", "--", PROGRAM, *busy, "fault far_read", "sync").returncode == 1
    assert fake.read_findings()[0]["line"] > 0


@pytest.mark.parametrize("shm_bytes", [4 << 10, 128 << 10, 256 << 10, 1 << 20])
def test_reports_fault_with_full_shared_memory(run_in_container, shm_bytes):
    steps = ["repeat 20000", "launch empty", "end", "sync", "say fine", "fault far_write", "sync", "say wrong"]
    result = run_in_container("run", "--", PROGRAM, *steps, shm_bytes=shm_bytes)
    assert (result.returncode, result.stdout) == (1, "fine\ncuCtxSynchronize: error 700\n")
    assert "cuwarden: " in result.stderr


@pytest.mark.parametrize("launch", [["fault far_read"], ["capture", "fault far_read", "instantiate", "replay"]])
def test_reports_dump_ten_times_larger_than_shared_memory(run_in_container, fake, launch):
    dump = write_large_dump(fake.directory / "large.core", 40 << 20)
    steps = ["alloc a", "alloc b", *launch, "sync"]
    assert run_in_container("run", "--out", "/out", "--", PROGRAM, *steps, shm_bytes=4 << 20, dump=dump).returncode == 1
    finding = fake.read_findings()[0]
    assert (finding["kernel"], finding["line"], finding["block"]) == ("load_at", 20, [6, 0, 0])


def test_reports_code_missing_from_truncated_dump(run_in_container, fake):
    dump = write_large_dump(fake.directory / "large.core", 40 << 20)
    steps = ["launch misaligned a 777", "sync"]  # not the dump's kernel, as if that launch were untraced
    result = run_in_container("run", "--", PROGRAM, *steps, shm_bytes=4 << 20, dump=dump)
    assert "lacks the code" in result.stderr and "-lineinfo" not in result.stderr


def test_runs_check_and_status(run_in_container):
    assert run_in_container("check").returncode == 0
    assert "H100" in run_in_container("status").stdout
