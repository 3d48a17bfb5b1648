"""Driver misuse that never faults: rejected launches, double frees, and graphs that reference freed memory."""

import sys
import textwrap

import pytest
from fake_machine import BUILD
from output import unwrap_text

PRELUDE = f"""
import ctypes, mmap
from ctypes import byref, c_size_t, c_uint64, c_void_p
from fake_framework import check_result, initialize_cuda

cuda, module = initialize_cuda()
stream, graph, executable = c_void_p(), c_void_p(), c_void_p()
check_result(cuda.cuStreamCreate(byref(stream), 1))

def allocate_buffer(size=4096):
    address = c_uint64()
    check_result(cuda.cuMemAlloc_v2(byref(address), c_size_t(size)))
    return address

def launch_kernel(name, grid, *arguments):
    kernel = c_void_p()
    check_result(cuda.cuModuleGetFunction(byref(kernel), module, name))
    pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    return cuda.cuLaunchKernel(kernel, *grid, 1, 1, 1, 1, 0, stream, pointers, None)

def capture_graph(enqueue):
    check_result(cuda.cuStreamBeginCapture_v2(stream, 0))
    check_result(enqueue())
    check_result(cuda.cuStreamEndCapture(stream, byref(graph)))

def instantiate_graph():
    check_result(cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0)))

def get_node():
    node = c_void_p()
    check_result(cuda.cuGraphGetNodes(graph, byref(node), byref(c_size_t(1))))
    return node

def replay_graph():
    cuda.cuGraphLaunch(executable, stream)
    cuda.cuCtxSynchronize()

def load_torch_allocator():
    emit = ctypes.CDLL("{BUILD}/tests/fakes/torch/libc10_cuda.so").emit_trace_entry
    return lambda action, address, size, pool=0: emit(action, c_size_t(address), c_size_t(size), pool)
"""
ALLOCATION, FREE = 0, 1


@pytest.fixture
def run_script(fake, python_path):
    """Runs PRELUDE and then `body`, and returns the findings."""

    def run_body(body, name="script.py"):
        script = fake.directory / name
        script.parent.mkdir(exist_ok=True)
        script.write_text(PRELUDE + textwrap.dedent(body))
        result = fake.run_cuwarden("run", "--out", fake.output_directory, "--", sys.executable, script)
        assert fake.read_findings() or (result.returncode, result.stderr) == (0, "")
        return fake.read_findings()

    return run_body


@pytest.mark.parametrize("later_launch_count", [0, 20_000])
def test_reports_rejected_launch_of_kernel_that_has_run(fake, later_launch_count):
    rejected_launch = "shape 1 2048", "launch fill a 2", "shape 1 1"
    later_launches = f"repeat {later_launch_count}", "launch fill a 1", "end"
    result = fake.run_steps("ignore-errors", "launch fill a 1", *rejected_launch, *later_launches, "sync")
    [finding] = fake.read_findings()
    assert (result.returncode, finding["kind"], finding["severity"]) == (0, "launch-failed", "warning")
    assert (finding["kernel"], finding["launch"], finding["block_size"]) == ("fill", 2, [2048, 1, 1])
    assert finding["launched_at"][0]["file"].endswith("cuda_steps.cpp")
    assert "2,048 threads" in unwrap_text(result.stderr)
    assert f"rejected 1 of its {2 + later_launch_count:,} launches" in unwrap_text(result.stderr)
    assert fake.run_json("explain")["findings"] == [finding]


@pytest.mark.parametrize("shapes", [["1 2048", "2 1024"], ["1 4096", "1 2048", "4 256"], ["1 1", "0 1"]])
def test_ignores_rejected_launch_that_loses_no_work(fake, shapes):
    launches = [step for shape in shapes for step in (f"shape {shape}", "launch fill a 1")]
    result = fake.run_steps("ignore-errors", *launches, "sync")
    assert "error 1" in result.stdout
    assert (result.stderr, fake.read_findings()) == ("", [])


@pytest.mark.parametrize(("last_height", "expected_count"), [(1000, 1), (65_535, 0)])
def test_accepts_only_full_grid_as_retry_of_oversized_grid(run_script, last_height, expected_count):
    findings = run_script(f"for height in (1000, 70_000, {last_height}): launch_kernel(b'empty', (1, height))")
    assert [finding["grid_size"] for finding in findings] == [[1, 70_000, 1]] * expected_count


@pytest.mark.parametrize("flags", [[], ["--guard"]])
@pytest.mark.parametrize("kind", ["device", "pinned", "async"])
def test_reports_double_free_once(fake, kind, flags):
    free = f"free a {kind}"
    result = fake.run_steps("ignore-errors", f"alloc a 4096 {kind}", free, "sync", "repeat 3", free, "end", flags=flags)
    [finding] = fake.read_findings()
    assert (result.returncode, finding["kind"], finding["severity"]) == (0, "double-free", "warning")
    assert (finding["buffer"]["size"], finding["buffer"]["freed"]) == (4096, True)


def test_reports_both_call_sites_of_double_free(run_script):
    [finding] = run_script("""
        buffer = allocate_buffer()
        cuda.cuMemFree_v2(buffer)  # first
        check_result(cuda.cuMemFree_v2(buffer))  # second
    """)
    assert finding["summary"] == "double free of a buffer of 4 KiB"
    assert finding["buffer"]["freed_at"][0]["source"].endswith("# first")
    assert finding["called_at"][0]["source"].endswith("# second")


@pytest.mark.parametrize(
    "steps",
    [
        ["alloc a", "free a", "alloc a", "free a"],
        ["alloc a 4096 host", "free a"],
        ["alloc a 4096 pinned", "free a pinned", "alloc a 4096 pinned", "free a", "free a pinned"],
    ],
)
def test_does_not_report_other_frees_as_double_frees(fake, steps):
    assert (fake.run_steps("ignore-errors", *steps).stderr, fake.read_findings()) == ("", [])


@pytest.mark.parametrize(
    ("node", "operation", "side"),
    [("copy d p", "copy", "source"), ("copy p d", "copy", "destination"), ("set p 0", "memset", "destination")],
)
def test_reports_freed_pinned_memory_in_graph_node(fake, node, operation, side):
    graph = "alloc d", "alloc p 4096 pinned", "capture", node, "instantiate", "replay", "sync"
    result = fake.run_steps("ignore-errors", *graph, "free p pinned", "alloc q 4096 pinned", "replay", "sync")
    finding = fake.read_findings()[0]
    assert (finding["kind"], finding["graph"], finding["replay"]) == ("use-after-free", 1, 2)
    assert finding["buffer"]["freed_at"] and finding["launched_at"]
    assert finding["summary"].endswith(f"in a {operation} of 4 bytes")
    assert f"Its {side} points into a freed pinned buffer" in unwrap_text(result.stderr)


@pytest.mark.parametrize("is_unmapped", [True, False])
def test_reports_unmapped_pageable_source_of_graph_copy(run_script, is_unmapped):
    findings = run_script(f"""
        device, host = allocate_buffer(), mmap.mmap(-1, 1 << 20)
        source = c_uint64(ctypes.addressof(ctypes.c_char.from_buffer(host)))
        capture_graph(lambda: cuda.cuMemcpyAsync(device, source, c_size_t(4096), stream))
        instantiate_graph()
        replay_graph()
        if {is_unmapped}: host.close()
        replay_graph()
    """)
    warnings = [finding["buffer"]["memory"] for finding in findings if finding["kind"] == "use-after-free"]
    assert warnings == ["pageable"] * is_unmapped


def test_ignores_old_pointer_of_updated_copy_node(run_script):
    assert not run_script("""
        old, new, destination = allocate_buffer(), allocate_buffer(), allocate_buffer()
        capture_graph(lambda: cuda.cuMemcpyAsync(destination, old, c_size_t(4), stream))
        instantiate_graph()
        node = get_node()
        capture_graph(lambda: cuda.cuMemcpyAsync(destination, new, c_size_t(4), stream))
        parameters = ctypes.create_string_buffer(256)
        check_result(cuda.cuGraphMemcpyNodeGetParams(get_node(), parameters))
        check_result(cuda.cuMemFree_v2(old))
        check_result(cuda.cuGraphExecMemcpyNodeSetParams(executable, node, parameters, None))
        replay_graph()
    """)


@pytest.mark.parametrize("is_updatable", [True, False])
def test_ignores_pointers_of_device_updatable_node(run_script, is_updatable):
    findings = run_script(f"""
        buffer = allocate_buffer()
        capture_graph(lambda: launch_kernel(b"fill", (1, 1), buffer, c_uint64(0)))
        check_result(cuda.cuGraphKernelNodeSetAttribute(get_node(), 13, (ctypes.c_int * 16)({is_updatable})))
        instantiate_graph()
        check_result(cuda.cuMemFree_v2(buffer))
        replay_graph()
    """)
    assert [finding["kind"] for finding in findings] == ([] if is_updatable else ["use-after-free"])


def get_tensor_script(events):
    """A graph points 512 bytes into a slab, and the allocator then emits `events`, whose addresses are offsets."""
    return f"""
        emit, slab = load_torch_allocator(), allocate_buffer(2 << 20).value
        capture_graph(lambda: launch_kernel(b"fill", (1, 1), c_uint64(slab + 512), c_uint64(0)))
        instantiate_graph()
        replay_graph()
        for action, offset, size, pool in {events}: emit(action, slab + offset, size, pool)  # freed
        replay_graph()
    """


def test_reports_freed_tensor_in_graph(run_script):
    [finding] = run_script(get_tensor_script([(FREE, 512, 1000, 0), (ALLOCATION, 512, 1000, 0)]))
    assert (finding["kind"], finding["severity"], finding["replay"]) == ("use-after-free", "warning", 2)
    assert (finding["buffer"]["memory"], finding["buffer"]["size"]) == ("tensor", 1000)
    assert any(frame.get("source", "").endswith("# freed") for frame in finding["buffer"]["freed_at"])


@pytest.mark.parametrize(
    "events",
    [
        [(FREE, 512, 1000, 7)],
        [(FREE, 0, 512, 0), (FREE, 1024, 512, 0)],
        [(ALLOCATION, 512, 512, 0), (FREE, 512, 512, 0)],
    ],
    ids=["private pool", "neighbors", "allocated after the capture"],
)
def test_ignores_unrelated_tensor_frees(run_script, events):
    assert not run_script(get_tensor_script(events))


def test_ignores_graphs_managed_by_torch_compile(run_script):
    assert not run_script(get_tensor_script([(FREE, 512, 1000, 0)]), name="_inductor/cudagraph_trees.py")


def test_does_not_round_offset_up_to_buffer_size(fake):
    result = fake.run_steps("ignore-errors", "alloc a 2097152", "shape 1 2048", "launch fill a+2097148 1")
    assert "2,097,148 bytes into buffer of 2 MiB" in result.stderr


def test_warns_of_freed_pointer_in_graph(fake):
    steps = "alloc a", "capture", "launch fill a 1", "instantiate", "replay", "sync", "free a", "alloc b", "replay"
    fake.run_steps(*steps, "ignore-errors", "sync", env={"FAKE_FIRST_ADDRESS": "0x7f0000000000"})
    assert any(finding["kind"] == "use-after-free" for finding in fake.read_findings())
