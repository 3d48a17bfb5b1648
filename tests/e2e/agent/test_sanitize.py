"""--sanitize on the fake driver, which runs no machine code: padding, the quarantine, and unchecked launches."""

import pytest
from fake_machine import BUILD
from memory_calls import MIB, run_program

PADDING = 256


def run_sanitized(fake, *steps, flags=(), **options):
    return fake.run_steps(*steps, flags=["--sanitize", *flags], **options)


def get_unchecked_launches(fake):
    return fake.read_report()["sanitize"]["unchecked_launches"]


@pytest.mark.parametrize(
    ("size", "expected_padding"),
    [(1000, PADDING), (2 * MIB, 0), (8 * MIB, PADDING)],
    ids=["small", "padding would add a page", "large"],
)
@pytest.mark.parametrize("kind", ["device", "async"])
def test_pads_allocation(fake, kind, size, expected_padding):
    result = run_sanitized(fake, "free-memory", f"alloc a {size} {kind}", "free-memory")
    free_before, free_after = map(int, result.stdout.split())
    assert free_before - free_after == size + expected_padding


@pytest.mark.parametrize("kind", ["device", "async", "managed", "pinned"])
def test_address_range_excludes_padding(fake, kind):
    assert run_sanitized(fake, f"alloc a 1000 {kind}", "range a+8").stdout == "offset 8 of 1000\n"


def test_omits_padding_that_does_not_fit(fake):
    free_size = int(run_sanitized(fake, "free-memory").stdout)
    assert run_sanitized(fake, f"alloc a {free_size}", "free-memory").stdout == "0\n"


def test_attaches_padded_managed_buffer_by_requested_size(fake):
    source = """
        address = c_uint64()
        call_driver("cuMemAllocManaged", byref(address), c_size_t(1000), 1)
        call_driver("cuStreamAttachMemAsync", None, address, c_size_t(1000), 1)
    """
    assert run_program(fake, source, flags=["--sanitize"]).returncode == 0


def get_fill_counts(fake):
    coverage = fake.read_report()["sanitize"]
    return coverage["filled_buffers"], coverage["unfilled_buffers"]


@pytest.mark.parametrize(
    ("kind", "checks", "expected"),
    [
        ("device", "uninit", "nan"),
        ("async", "uninit", "nan"),
        ("device", "memory", "0"),
        ("managed", "uninit", "0"),
        ("pinned", "uninit", "0"),
    ],
)
def test_fills_new_device_memory(fake, kind, checks, expected):
    result = fake.run_steps(f"alloc a 1000 {kind}", "print a", flags=[f"--sanitize={checks}"])
    assert result.stdout == f"a holds {expected}\n"


def test_fill_precedes_write_on_another_stream(fake):
    steps = "stream", "launch busy 300", "alloc a 1000", "stream", "set a 0 1000", "sync", "print a"
    assert run_sanitized(fake, *steps).stdout == "a holds 0\n"
    assert get_fill_counts(fake) == (1, 0)


def test_fill_of_tensor_precedes_write_on_another_stream(fake):
    source = f"""
        import fake_framework
        emit = ctypes.CDLL("{BUILD}/tests/fakes/torch/libc10_cuda.so").emit_trace_entry
        cuda, module = fake_framework.initialize_cuda()
        slab = allocate_mapped_slab()
        kernel, stream, words = ctypes.c_void_p(), ctypes.c_void_p(), (ctypes.c_uint32 * 2)()
        call_driver("cuStreamCreate", byref(stream), 1)
        call_driver("cuModuleGetFunction", byref(kernel), module, b"busy")
        duration = c_uint64(200)
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
        call_driver("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
        emit(0, c_size_t(slab), c_size_t(8), 0)
        call_driver("cuMemsetD32Async", c_uint64(slab), 42, c_size_t(1), stream)
        call_driver("cuCtxSynchronize")
        call_driver("cuMemcpyDtoH_v2", words, c_uint64(slab), c_size_t(8))
        print(words[0], hex(words[1]))
    """
    assert run_program(fake, source, flags=["--sanitize"]).stdout == "42 0x7ff57ff5\n"


def test_counts_guarded_buffer_as_unfilled(fake):
    run_sanitized(fake, "alloc a 1000", "alloc b 1000 pinned", flags=["--guard"])
    assert get_fill_counts(fake) == (0, 1)


def test_fills_only_first_buffers_under_budget(fake):
    run_sanitized(fake, "repeat 100", f"alloc a {63 * MIB}", "free a", "end", flags=["--sanitize-budget=5%"])
    assert get_fill_counts(fake) == (64, 36)


def test_counts_buffer_allocated_in_capture_as_unfilled(fake):
    run_sanitized(
        fake, "alloc a 1000", "stream", "capture", "alloc b 1000 async", "free b async", "instantiate", "replay", "sync"
    )
    assert get_fill_counts(fake) == (1, 1)


def build_reallocation_steps(kind, size=MIB):
    """Frees `a` and allocates `b`, which natively gets the same address."""
    allocate_first = "launch empty", "sync", f"alloc a {size} {kind}"
    return *allocate_first, f"free a {kind}", "sync", f"alloc b {size} {kind}"


@pytest.mark.parametrize("kind", ["device", "async"])
def test_does_not_reuse_freed_address(fake, kind):
    steps = *build_reallocation_steps(kind), "address a", "address b"
    assert len(set(fake.run_native(*steps).stdout.split())) == 1
    assert len(set(run_sanitized(fake, *steps).stdout.split())) == 2


@pytest.mark.parametrize("kind", ["device", "async"])
def test_reports_double_free_of_held_block(fake, kind):
    result = run_sanitized(fake, *build_reallocation_steps(kind), "ignore-errors", f"free a {kind}", "print b")
    assert "error 1\n" in result.stdout and "b holds nan" in result.stdout
    assert [finding["kind"] for finding in fake.read_findings()] == ["double-free"]


@pytest.mark.parametrize("kind", ["device", "async"])
def test_releases_held_blocks_when_out_of_memory(fake, kind):
    steps = *build_reallocation_steps(kind, 16 * MIB), "free-memory", f"alloc c {40 * MIB}"
    result = run_sanitized(fake, *steps, env={"FAKE_MEMORY_MIB": 64})
    assert result.returncode == 0 and int(result.stdout) < 40 * MIB


@pytest.mark.parametrize("kind", ["device", "async"])
def test_limits_held_memory(fake, kind):
    loop = "repeat 100", f"alloc a {MIB} {kind}", f"free a {kind}", "sync", "end"
    free_before, free_after = map(int, run_sanitized(fake, "free-memory", *loop, "free-memory").stdout.split())
    assert MIB <= free_before - free_after <= 32 * MIB


@pytest.mark.parametrize("last_step", ["destroy-stream", "reset"])
def test_releases_held_pool_block_with_its_stream(fake, last_step):
    steps = "free-memory", "stream", *build_reallocation_steps("async"), "free b async", "sync", last_step
    free_before, free_after = map(int, run_sanitized(fake, *steps, "sync", "free-memory").stdout.split())
    assert free_after == free_before


def test_counts_launches_without_code(fake):
    graph = "capture", "launch fill a 1", "launch empty", "instantiate", "replay", "replay"
    result = run_sanitized(fake, "launch fill a 1", "launch-ex fill a 1", *graph, "sync")
    assert result.returncode == 0 and "checked 0 of 6 launches" in result.stderr
    assert get_unchecked_launches(fake) == {"no-code": 6}
    kernels = fake.read_report()["sanitize"]["unchecked_kernels"]
    assert {(kernel["kernel"], kernel["reason"]) for kernel in kernels} == {("fill", "no-code"), ("empty", "no-code")}


def test_counts_launches_outside_kernel_filter(fake):
    fake.run_steps("launch fill a 1", "repeat 3", "launch empty", "end", "sync", flags=["--sanitize-kernels=^fi"])
    assert get_unchecked_launches(fake) == {"no-code": 1, "not-selected": 3}


def test_samples_launches_within_budget(fake):
    fake.run_steps("repeat 2000", "launch empty", "end", "sync", flags=["--sanitize-budget=10%"])
    launches = get_unchecked_launches(fake)
    assert 100 <= launches["no-code"] <= 201 and launches["no-code"] + launches["over-budget"] == 2000


def test_samples_first_launch_of_each_shape(fake):
    steps = "launch empty", "launch empty", "shape 2 64", "launch empty", "launch fill a 1", "sync"
    fake.run_steps(*steps, flags=["--sanitize-budget=1%"])
    assert get_unchecked_launches(fake) == {"no-code": 3, "over-budget": 1}


@pytest.mark.parametrize("flags", [[], ["--guard"]], ids=["alone", "with guard"])
def test_preserves_output_and_exit_status(fake, flags):
    churn = "threads 3", "stream", "repeat 50", "launch empty", "end", "sync stream", "destroy-stream", "end"
    graph = "capture", "launch fill b 1", "instantiate", "replay", "sync", "print b"
    after_reset = "reset", "alloc a", "launch fill a 1", "print a", "fork", "say child", "end", "wait"
    steps = *build_reallocation_steps("async"), *churn, *graph, *after_reset, "exit 3"
    native, sanitized = fake.run_native(*steps), run_sanitized(fake, *steps, flags=flags)
    assert (sanitized.returncode, sanitized.stdout) == (3, native.stdout)
    assert all(finding["severity"] != "error" for finding in fake.read_findings())
