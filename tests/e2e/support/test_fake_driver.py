"""The fake driver reproduces the hazards measured on a real driver. The other tests depend on them."""

import pytest

pytestmark = pytest.mark.usefixtures("each_link_mode")

DUMPS_ENABLED = {
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": 1,
    "CUDA_COREDUMP_GENERATION_FLAGS": "skip_abort",
    "CUDA_COREDUMP_FILE": "dump",
}


def matches_recorded_dump(fake, name):
    return (fake.directory / "dump").read_bytes() == (fake.fixtures / f"dumps/{name}.core").read_bytes()


def test_executes_work_in_order(fake):
    steps = ["alloc b 8 async", "capture", "launch-ex fill a 4", "copy b a", "instantiate", "print b", "replay"]
    result = fake.run_native("alloc a 2097152 mapped", *steps, "host-function", "query event", "print b")
    assert result.stdout == "b holds 0\na host function ran\nb holds 1\n"


def test_illegal_query_invalidates_capture(fake):
    result = fake.run_native("capture", "ignore-errors", "query", "instantiate")
    assert result.stdout.startswith("cuStreamQuery: error 900\ncuStreamEndCapture: error 901\n")


def test_selects_visible_devices_by_index_or_uuid(fake):
    env = {"FAKE_GPUS": 3, "CUDA_VISIBLE_DEVICES": "2,GPU-01"}
    result = fake.run_native("launch announce", "sync", "gpu 1", "launch announce", "sync", env=env)
    assert result.stdout == "a kernel ran on GPU 2\na kernel ran on GPU 1\n"


def test_shares_memory_between_processes(fake):
    child = ["spawn", "import b handle", "per-thread", "launch fill b 1", "sync stream", "end"]
    assert fake.run_native("export a handle", *child, "wait", "print a").stdout == "a holds 1\n"


def test_fails_wait_and_drops_queued_work_without_dumps(fake):
    result = fake.run_native("launch busy 500", "fault far_write", "launch announce", "sync")
    assert result.stdout == "cuCtxSynchronize: error 700\n"


def test_completes_wait_and_queued_kernels_with_dumps(fake):
    steps = ["fault far_read", "launch announce", "sync", "say passed", "sleep 1500", "print a"]
    lines = fake.run_native(*steps, env={**DUMPS_ENABLED, "FAKE_SLOWDOWN": 20}).stdout.splitlines()
    assert sorted(lines) == ["a kernel ran on GPU 0", "cuMemcpyDtoH: error 700", "passed"]
    assert matches_recorded_dump(fake, "far_read")


def test_masks_last_store_fault_with_dumps(fake):
    result = fake.run_native("fault far_write", "sync event", "print a", env={**DUMPS_ENABLED, "FAKE_SLOWDOWN": 50})
    assert (result.returncode, result.stdout) == (0, "a holds 0\n")
    assert not (fake.directory / "dump").exists()


def test_blocks_kernels_on_all_streams_during_dump(fake):
    fake.run_native("fault far_write", "sync", "stream", "launch empty", "sync stream", env=DUMPS_ENABLED)
    assert matches_recorded_dump(fake, "far_write")


def test_trigger_dumps_running_kernel(fake):
    env = {**DUMPS_ENABLED, "CUDA_ENABLE_USER_TRIGGERED_COREDUMP": 1, "CUDA_COREDUMP_PIPE": "pipe"}
    process = fake.start_process(fake.program, "fault hang", "say running", "sync", "sleep 1000", "sync", env=env)
    assert process.stdout.readline() == "running\n"
    (fake.directory / "pipe").write_text("1")
    assert process.stdout.read() == "cuCtxSynchronize: error 719\n"
    assert matches_recorded_dump(fake, "hang")
