"""--guard on the fake driver. Its kernels fault with a recorded dump, so only the error code identifies a fault."""

import pytest
from memory_calls import MIB


def has_fault(result):
    return "error 700" in result.stdout + result.stderr


@pytest.mark.parametrize("kind", ["device", "async"])
@pytest.mark.parametrize("size", [512, 4096, 3 * MIB])
def test_places_buffer_end_at_guard_page(fake, kind, size):
    def run_store(index):
        return fake.run_guarded(f"alloc a {size} {kind}", "alloc b", f"launch store_at a {index}", "sync")

    assert run_store(size // 4 - 1).returncode == 0
    assert has_fault(run_store(size // 4))


def test_front_mode_places_buffer_start_at_guard_page(fake):
    assert has_fault(fake.run_steps("alloc a 1000", "launch store_at a -1", "sync", flags=["--guard=front"]))


def test_preserves_alignment_unless_guard_align_is_set(fake):
    steps = "alloc a 1000", "alloc b", "address a", "launch load_at a b 250", "sync"
    aligned = fake.run_guarded(*steps)
    assert aligned.returncode == 0 and int(aligned.stdout, 16) % 512 == 0
    assert has_fault(fake.run_guarded(*steps, flags=["--guard-align=4"]))


@pytest.mark.parametrize("flags", [[], ["--guard-budget=0"]], ids=["own region", "slab"])
@pytest.mark.parametrize("index", [-1, 250])
@pytest.mark.parametrize("next_step", ["sync", "free a"])
def test_detects_write_into_padding(fake, flags, index, next_step):
    result = fake.run_guarded("alloc b 1000", "alloc a 1000", f"launch store_at a {index}", next_step, flags=flags)
    [finding] = fake.read_findings()
    assert result.returncode == 70 and (finding["kind"], finding["kernel"]) == ("out-of-bounds", "store_at")
    assert (finding["buffer"]["size"], finding["buffer"]["offset"]) == (1000, 4 * index)


@pytest.mark.parametrize("call_count", range(24, 32))
def test_does_not_blame_launch_after_canary_check(fake, call_count):
    # A wait before the allocation warms up the code without consuming the time budget for canary checks.
    overflow = "launch empty", "sync stream", "alloc a 1024", "launch store_at a -1", "sleep 20"
    clock_cache_steps = f"repeat {call_count}", "free-memory", "end"  # so that the next calls do not read the clock
    fake.run_guarded(*overflow, *clock_cache_steps, "sync stream", "launch fill a 1", "sync", flags=["--wait=spin"])
    assert fake.read_findings()[0].get("kernel") == "store_at"


@pytest.mark.parametrize("kind", ["device", "async"])
def test_faults_on_stale_pointer_after_reallocation(fake, kind):
    steps = f"alloc a 1024 {kind}", "launch busy 30", f"free a {kind}", f"alloc b 1024 {kind}", "launch fill a 1"
    assert has_fault(fake.run_guarded(*steps, "sync"))


def test_defers_unmap_until_stream_completes(fake):
    work = "alloc a 1024 async", "launch busy 2", "launch fill a 256", "free a async"
    steps = "gpu 0", "threads 3", "stream", "sleep 1", "end", "stream", "repeat 100", *work, "end", "sync"
    assert fake.run_guarded(*steps, flags=["--guard-unmap-all"]).returncode == 0


def test_does_not_reuse_busy_memory_on_other_stream(fake):
    churn = "repeat 300", "alloc a 1024 async", "free a async", "end"
    steps = "stream", *churn, "launch busy 3000", *churn, "address a", "stream", "alloc b 1024 async", "address b"
    first, second = fake.run_guarded(*steps, "_exit 0").stdout.split()
    assert first != second


def test_samples_frequent_frees_unless_unmap_all_is_set(fake):
    def count_unmaps(*flags):
        log = fake.directory / f"calls{len(flags)}"
        fake.run_guarded("repeat 3000", "alloc a 1024", "free a", "end", flags=flags, env={"FAKE_LOG": log})
        return log.read_text().count("cuMemUnmap")

    assert 2 <= count_unmaps() < 1500 and count_unmaps("--guard-unmap-all") == 3000


def test_packs_many_small_buffers(fake):
    result = fake.run_guarded("repeat 20000", "alloc a 100", "end", "launch fill a 25", "print a")
    assert (result.returncode, result.stdout, fake.read_findings()) == (0, "a holds 1\n", [])


def test_releases_cached_memory_before_failing_allocation(fake):
    churn = "repeat 300", f"alloc a {100 * MIB} async", "free a async", "end"
    assert fake.run_guarded(*churn, f"alloc b {200 * MIB}", "launch fill b 1", "sync").returncode == 0


@pytest.mark.parametrize("call", ["cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"])
def test_falls_back_to_driver_allocation(fake, call):
    result = fake.run_guarded("alloc a", "launch fill a 1", "print a", "free a", env={f"FAKE_FAIL_{call}": 801})
    assert (result.returncode, result.stdout) == (0, "a holds 1\n")


@pytest.mark.parametrize("steps", [["free a", "free a"], ["free a+8"], ["set a 0 1001"]], ids=str)
def test_returns_driver_error_for_misuse(fake, steps):
    native, guarded = fake.run_native("alloc a 1000", *steps), fake.run_guarded("alloc a 1000", *steps)
    assert native.returncode == guarded.returncode == 1 and native.stdout == guarded.stdout


@pytest.mark.parametrize("flags", [[], ["--guard-budget=0"]], ids=["own region", "slab"])
def test_shares_buffer_with_other_process(fake, flags):
    child = "spawn", "import b handle", "launch fill b 250", "sync", "end", "wait"
    result = fake.run_guarded("alloc a 1000", "set a 0 1000", "sync", "export a handle", *child, "print a", flags=flags)
    assert (result.returncode, result.stdout) == (0, "a holds 1\n")


@pytest.mark.parametrize("side", ["end", "front"])
def test_reuses_region_for_larger_buffer_without_false_positive(fake, side):
    def make_buffer_steps(size):
        return f"alloc a {size} async", f"launch fill a {size // 4}", "free a async"

    steps = (
        "repeat 200",
        *make_buffer_steps(1000),
        "end",
        *make_buffer_steps(MIB // 2),
        *make_buffer_steps(1000),
        *make_buffer_steps(MIB),
        "sync",
    )
    result = fake.run_steps(*steps, flags=[f"--guard={side}"])
    assert (result.returncode, fake.read_findings()) == (0, [])


def test_writes_canary_for_larger_buffer_in_reused_region(fake):
    churn = "repeat 1000", "alloc a 1024", "free a", "end"
    assert fake.run_guarded(*churn, "alloc b 102400", "launch store_at b -1", "sync").returncode == 70
    assert [finding["buffer"]["offset"] for finding in fake.read_findings()] == [-4]


def test_free_on_destroyed_stream_keeps_its_dependencies(fake):
    churn = "repeat 1000", "alloc a 1024 async", "free a async", "end"
    # All frees come from one call site, whose share of unmapping is used up.
    free_steps = "stream", "wait-event", *churn, "address a", "destroy-stream"
    steps = "stream", "launch busy 5000", "record", *free_steps, "repeat 300", "alloc b 1024", "address b", "end"
    first, *later = fake.run_guarded(*steps, "_exit 0").stdout.split()
    assert first not in later


def test_free_during_capture_waits_for_earlier_work(fake):
    steps = f"alloc a {4 * MIB}", "stream", "launch busy 300", "launch fill a 1", "capture", "free a", "instantiate"
    assert fake.run_guarded(*steps, "sync").returncode == 0


def test_counts_cached_memory_as_free(fake):
    churn = "repeat 300", f"alloc a {100 * MIB} async", "free a async", "end"
    before, after = map(int, fake.run_guarded("free-memory", *churn, "sync", "free-memory").stdout.split())
    assert before - after < 10 * MIB


def test_guards_other_gpu_after_fault(fake):
    steps = "ignore-errors", "gpu 1", "fault far_read", "sync", "gpu 0", "alloc c 1024", "address c"
    address = fake.run_guarded(*steps, env={"FAKE_GPUS": 2}).stdout.split()[-1]
    assert (int(address, 16) + 1024) % (2 * MIB) == 0
