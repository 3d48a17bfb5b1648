"""The coverage of --guard, its message when coverage is incomplete, and how it releases memory."""

import pytest
from memory_calls import MIB, run_program
from requirements import get_unshare_command

LARGE_GPU = {"FAKE_MEMORY_MIB": 16 * 1024}
OVER_READ = "alloc a 1024", "launch load_at a small 256", "sync"


def allocate_small_buffers(count):
    return f"repeat {count}", "alloc small 4096", "end"


@pytest.fixture
def shared_gpu(fake):
    """Makes the fake driver's processes share one GPU's memory."""
    (fake.directory / "used").mkdir()
    fake.env["FAKE_SHARED_MEMORY"] = str(fake.directory / "used")


def test_detects_over_read_after_hundreds_of_small_buffers(fake):
    result = fake.run_guarded(*allocate_small_buffers(300), *OVER_READ, env=LARGE_GPU)
    assert "error 700" in result.stdout and fake.read_report()["guard"]["in_slabs"] == 0


def test_limits_budget_of_one_call_site(fake):
    steps = *allocate_small_buffers(1500), "alloc a 1024 async", "launch load_at a small 256", "sync"
    result = fake.run_guarded(*steps, env={"FAKE_MEMORY_MIB": 24 * 1024})
    assert "error 700" in result.stdout and fake.read_report()["guard"]["guarded"] == 513


def test_suggested_budget_gives_full_coverage(fake):
    steps = allocate_small_buffers(40)
    partial = fake.run_guarded(*steps, flags=["--guard-budget=20MiB"])
    assert (partial.returncode, partial.stderr) == (
        0,
        "cuwarden: --guard fully covered 10 of 40 buffers (25%): 30 had only canaries. "
        "To cover the rest, add --guard-budget=128MiB\n",
    )
    assert fake.run_guarded(*steps, flags=["--guard-budget=128MiB"]).stderr == ""


def test_suggests_unmap_all_after_sampling_frees(fake):
    steps = "repeat 1000", "alloc a 1024", "free a", "end"
    [line] = fake.run_guarded(*steps).stderr.splitlines()
    assert " of 1,000 frees (" in line and line.endswith("To cover the rest, add --guard-unmap-all")
    assert fake.run_guarded(*steps, flags=["--guard-unmap-all"]).stderr == ""


@pytest.mark.parametrize("kind", ["managed", "mapped"])
def test_counts_memory_that_cannot_be_guarded(fake, kind):
    assert fake.run_guarded("alloc a", f"alloc b {2 * MIB} {kind}").stderr == (
        "cuwarden: --guard fully covered 1 of 2 buffers (50%): 1 used managed, mapped, graph or special pool memory. "
        "No option covers the rest.\n"
    )


def test_includes_exited_processes_in_coverage(fake):
    child = "spawn", "alloc a 4096 managed", "end", "wait"
    result = fake.run_guarded(*child, "repeat 12", "spawn", "alloc a", "end", "wait", "end", "sleep 1500")
    assert "12 of 13 buffers (92%)" in result.stderr


def test_moves_small_buffers_to_host_for_large_allocation(fake):
    result = run_program(
        fake,
        """
        buffers = [allocate_buffer(4096) for _ in range(60)]
        for index, address in enumerate(buffers):
            write_word(address + 4092, index)
        allocate_buffer(240 * MIB)
        print([read_word(address + 4092) for address in buffers] == list(range(60)))
        for address in buffers:
            free_buffer(address)
        """,
    )
    assert (result.returncode, result.stdout) == (0, "True\n")
    assert 52 <= result.report["guard"]["moved_to_host"] <= 54 and "to host memory" in result.stderr


def test_moved_buffer_keeps_guard_page(fake):
    steps = *allocate_small_buffers(20), f"alloc large {254 * MIB}", "launch load_at small large 1024", "sync"
    result = fake.run_guarded(*steps)
    assert "error 700" in result.stdout and fake.read_report()["guard"]["moved_to_host"] == 20


def test_moves_no_buffer_if_allocation_fails_natively(fake):
    steps = f"alloc a {100 * MIB}", *allocate_small_buffers(20), f"alloc b {200 * MIB}"
    result = fake.run_guarded(*steps)
    assert "error 2" in result.stdout and (
        fake.read_report()["guard"]["moved_to_host"],
        fake.read_report()["guard"]["unguarded"],
    ) == (0, 0)


def test_moves_buffers_during_concurrent_launches(fake):
    result = run_program(
        fake,
        """
        import struct, threading, fake_framework
        buffers = [allocate_buffer(4096) for _ in range(40)]
        context = ctypes.c_void_p()
        call_driver("cuCtxGetCurrent", byref(context))
        has_started, has_moved, counts = threading.Barrier(4), threading.Event(), {}

        def increment_counter(address):
            call_driver("cuCtxSetCurrent", context)
            write_word(address, 0)
            counts[address] = 0
            has_started.wait()
            while not has_moved.is_set():
                fake_framework.launch_kernel("add_one", address)
                fake_framework.wait_for_gpu()
                counts[address] += 1

        threads = [threading.Thread(target=increment_counter, args=[address]) for address in buffers[:3]]
        [thread.start() for thread in threads]
        has_started.wait()
        try:
            allocate_buffer(254 * MIB)
        finally:
            has_moved.set()
        [thread.join() for thread in threads]
        print(all(struct.pack("I", read_word(at)) == struct.pack("f", count) for at, count in counts.items()))
        """,
    )
    assert (result.returncode, result.stdout, result.report["guard"]["moved_to_host"]) == (0, "True\n", 40)


def test_counts_releasable_memory_as_free(fake):
    before, after = map(int, fake.run_guarded("free-memory", *allocate_small_buffers(40), "free-memory").stdout.split())
    assert before - after == 40 * 4096


def test_reduces_budget_without_host_vmm(fake):
    fake.run_guarded(*allocate_small_buffers(300), env={**LARGE_GPU, "FAKE_HOST_VMM": 0})
    assert fake.read_report()["guard"]["guarded"] == 128


def test_releases_memory_to_other_process_of_job(fake, shared_gpu):
    child = "spawn", f"alloc large {240 * MIB}", "say allocated", "end", "wait"
    result = fake.run_guarded(*allocate_small_buffers(50), "launch fill small 1", "sleep 500", *child, "print small")
    assert (result.returncode, result.stdout) == (0, "allocated\nsmall holds 1\n")


@pytest.mark.parametrize(("threshold", "is_released"), [(0, True), (1 << 40, False)])
def test_wait_releases_pool_memory_above_threshold(fake, shared_gpu, threshold, is_released):
    result = run_program(
        fake,
        f"""
        import os
        call_driver("cuMemPoolSetAttribute", get_default_pool(), 4, byref(c_uint64({threshold})))
        for _ in range(2):
            for address in [allocate_buffer(MIB * 16, True) for _ in range(150)]:
                free_buffer(address, True)
        call_driver("cuCtxSynchronize")
        print(int.from_bytes(Path("used", str(os.getpid())).read_bytes(), "little") // MIB)
        """,
        env={"FAKE_MEMORY_MIB": 4096},
    )
    assert (int(result.stdout) <= 64) == is_released


def test_releases_idle_regions_on_full_gpu(fake, shared_gpu):
    churn = "repeat 300", "alloc a 4096", "free a", "end"
    small = [f"alloc b{index} 4096" for index in range(60)], [f"free b{index}" for index in range(60)]
    steps = *churn, *small[0], f"alloc large {126 * MIB}", *small[1], "touch freed", "await done"
    job = fake.start_process(fake.binary, "run", "--guard", "--", fake.program, *steps)
    fake.wait_until((fake.directory / "freed").exists)
    [counter] = (fake.directory / "used").iterdir()
    fake.wait_until(lambda: int.from_bytes(counter.read_bytes(), "little") <= 190 * MIB)
    (fake.directory / "done").touch()
    assert job.wait() == 0


def test_counts_guarded_buffers_in_pool_statistics(fake):
    result = run_program(
        fake,
        """
        def print_statistics():
            values = [c_uint64() for _ in range(4)]
            for attribute, value in zip((7, 8, 5, 6), values):
                call_driver("cuMemPoolGetAttribute", get_default_pool(), attribute, byref(value))
            print(*(value.value // MIB for value in values))

        first, second = allocate_buffer(4 * MIB, True), allocate_buffer(6 * MIB, True)
        free_buffer(second, True)
        print_statistics()
        call_driver("cuCtxSynchronize")
        call_driver("cuMemPoolSetAttribute", get_default_pool(), 8, byref(c_uint64(0)))
        print_statistics()
        """,
    )
    assert result.stdout == "4 10 10 10\n4 4 4 10\n"  # used, its peak, reserved, its peak


def test_guards_process_with_mpi(fake):
    result = run_program(
        fake,
        """
        import fake_framework
        load_mpi()
        fake_framework.launch_kernel("store_at", allocate_buffer(1024), 256, 0)
        fake_framework.wait_for_gpu()
        """,
    )
    assert "CUDA error 700" in result.stderr and result.report["guard"]["guarded"] == 1


def test_mpi_shares_buffer_guarded_before_it_loaded(fake):
    result = run_program(
        fake,
        """
        import subprocess
        key = ctypes.create_string_buffer(72)
        if sys.argv[1:]:
            key.raw, address = bytes.fromhex(sys.argv[1]), c_uint64()
            call_driver("open_remote_key", byref(address), key, library=load_mpi())
            write_word(address.value, 42)
        else:
            address = allocate_buffer(1000)
            call_driver("pack_remote_key", key, c_uint64(address + 400), library=load_mpi())
            subprocess.run([sys.executable, __file__, key.raw.hex()], check=True)
            print(read_word(address + 400))
        """,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "42\n", "")


def test_does_not_move_buffer_registered_with_mpi(fake):
    result = run_program(
        fake,
        """
        addresses = [allocate_buffer(4096) for _ in range(20)]
        call_driver("query_buffer", c_uint64(addresses[0]), library=load_mpi())
        allocate_buffer(252 * MIB)
        free_buffer(addresses[0])
        print(allocate_buffer(2 * MIB) + 2 * MIB == addresses[0] + 4096)
        """,
    )
    assert (result.stdout, result.report["guard"]["moved_to_host"]) == ("True\n", 19)


@pytest.mark.parametrize(
    ("source", "env"),
    [
        ("call_driver('allocate_staging_buffer', byref(c_uint64()), c_size_t(4096), library=load_mpi())", {}),
        ("load_mpi(); allocate_buffer(4096)", {"FAKE_VMM_RDMA": 0}),
    ],
    ids=["its own buffer", "no RDMA to mapped memory"],
)
def test_reports_buffers_left_unguarded_for_mpi(fake, source, env):
    assert (
        "0 of 1 buffer (0%): 1 went unguarded for a communication library" in run_program(fake, source, env=env).stderr
    )


def test_guarded_buffer_has_no_allocation_handle(fake):
    source = "call_driver('cuMemRetainAllocationHandle', byref(c_uint64()), c_uint64(allocate_buffer(4096)))"
    assert "CUDA error 1\n" in run_program(fake, source).stderr


@pytest.mark.parametrize("has_own_network", [False, True])
def test_opens_ipc_handle_without_guard(fake, has_own_network):
    prefix = get_unshare_command("--user", "--map-current-user", "--net") if has_own_network else []
    steps = "alloc a 1000", "set a 0 1000", "sync", "export a handle", "touch exported", "await done", "print a"
    owner = fake.start_process(fake.binary, "run", "--guard", "--", fake.program, *steps)
    fake.wait_until((fake.directory / "exported").exists)
    importer = fake.run_cuwarden("run", "--", *prefix, fake.program, "import b handle", "launch fill b 250", "sync")
    (fake.directory / "done").touch()
    assert (importer.returncode, owner.communicate()) == (0, ("a holds 1\n", ""))


def test_reports_unopened_ipc_handle(fake):
    result = fake.run_guarded("alloc a", "export a handle")
    assert "no process opened the IPC handles of 1 buffer" in result.stderr
