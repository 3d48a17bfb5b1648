"""Every path by which a result could bypass a faulted kernel, including calls that cuda-script lacks."""

import sys

import pytest

# Lengthens the fake driver's race windows, so that a loaded machine cannot miss them.
SLOW = {"FAKE_SLOWDOWN": 6}

PRELUDE = """
import ctypes as c, os, time, fake_framework
from fake_framework import check_result
cuda, module = fake_framework.initialize_cuda()
def create_handle(function, *arguments, kind=c.c_void_p):
    handle = kind()
    check_result(function(c.byref(handle), *arguments))
    return handle
def launch_kernel(stream, name, *numbers):
    values = [c.c_longlong(number) for number in numbers]
    pointers = (c.c_void_p * len(values))(*map(c.addressof, values))
    kernel = create_handle(cuda.cuModuleGetFunction, module, name)
    check_result(cuda.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, pointers, None))
def inject_fault(stream):
    launch_kernel(stream, b"store_at", device.value, 0x400000000, 777)
def read_word(buffer):
    return c.c_uint32.from_address(buffer.value).value
context, stream = create_handle(cuda.cuCtxGetCurrent), create_handle(cuda.cuStreamCreate, 1)
device, pinned = create_handle(cuda.cuMemAlloc_v2, 1 << 18), create_handle(cuda.cuMemAllocHost_v2, 64)
event = create_handle(cuda.cuEventCreate, 0)
check_result(cuda.cuMemsetD32_v2(device, 42, 1)), check_result(cuda.cuCtxSynchronize())
print_callback = c.CFUNCTYPE(None, c.c_void_p)(lambda _: print("a host function ran", flush=True))
"""


def run_script(fake, script, *flags, env=SLOW):
    command = "run", "--out", fake.output_directory, *flags, "--", sys.executable, "-c", PRELUDE + script
    return fake.run_cuwarden(*command, env=env)


WRITES = {
    "copy": "cuda.cuMemcpyDtoHAsync_v2(target, device, 4, stream)",
    "unified copy": "cuda.cuMemcpyAsync(target, device, 4, stream)",
    "fill": "cuda.cuMemsetD32Async(target, 42, 1, stream)",
    "stream write": "cuda.cuStreamWriteValue32_v2(stream, target, 42, 0)",
    "host function": "cuda.cuLaunchHostFunc_v2(stream, print_callback, None, 0)",
}


@pytest.mark.parametrize(
    "target", ["pinned", "create_handle(cuda.cuMemAllocManaged, 64, 1)"], ids=["pinned", "managed"]
)
@pytest.mark.parametrize("in_graph", [False, True], ids=["stream", "graph"])
@pytest.mark.parametrize("write", WRITES)
def test_blocks_write_queued_after_fault(fake, python_path, write, in_graph, target):
    work = f"inject_fault(stream)\ncheck_result({WRITES[write]})"
    if in_graph:
        work = f"""
check_result(cuda.cuStreamBeginCapture_v2(stream, 0))\n{work}
graph = create_handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
check_result(cuda.cuGraphLaunch(create_handle(cuda.cuGraphInstantiateWithFlags, graph, 0), stream))"""
    script = (
        f"target = {target}\n{work}\nprint(cuda.cuStreamSynchronize(stream))\ntime.sleep(0.2)\nprint(read_word(target))"
    )
    assert run_script(fake, script).stdout == "700\n0\n"


RESTRICTED_GRAPHS = {
    "device launch": "body, flags = graph, 4",
    "conditional body": """
parameters = (c.c_uint64 * 32)(13, 0, graph.value, 1 << 32)
graph, flags = create_handle(cuda.cuGraphCreate, 0), 0
create_handle(cuda.cuGraphAddNode_v2, graph, None, None, c.c_size_t(0), parameters)
body = c.c_void_p.from_address(parameters[4])""",
}


@pytest.mark.parametrize("is_faulty", [True, False], ids=["faulty", "correct"])
@pytest.mark.parametrize("restriction", RESTRICTED_GRAPHS)
def test_fences_copy_in_graph_without_memory_operations(fake, python_path, restriction, is_faulty):
    script = f"""
check_result(cuda.cuStreamBeginCapture_v2(stream, 0))
inject_fault(stream) if {is_faulty} else launch_kernel(stream, b"empty")
check_result(cuda.cuMemcpyDtoHAsync_v2(pinned, device, 4, stream))
graph = create_handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
{RESTRICTED_GRAPHS[restriction]}
executable = create_handle(cuda.cuGraphInstantiateWithFlags, graph, c.c_uint64(flags))
check_result(cuda.cuGraphExecUpdate_v2(executable, graph, (c.c_uint64 * 3)()))
node_count = create_handle(lambda count: cuda.cuGraphGetNodes(body, None, count), kind=c.c_size_t).value
check_result(cuda.cuGraphLaunch(executable, stream))
print(node_count, cuda.cuStreamSynchronize(stream), read_word(pinned))"""
    assert run_script(fake, script).stdout == ("2 700 0\n" if is_faulty else "2 0 42\n")


GREEN = """
green = create_handle(cuda.cuGreenCtxCreate, None, 0, 1)
check_result(cuda.cuCtxPushCurrent_v2(create_handle(cuda.cuCtxFromGreenCtx, green)))
green_stream, green_buffer = create_handle(cuda.cuStreamCreate, 1), create_handle(cuda.cuMemAlloc_v2, 4096)
create_handle(cuda.cuCtxPopCurrent_v2)
"""
WAITS = {
    "context event": """
check_result(cuda.cuEventRecord(event, stream)), inject_fault(stream)
check_result(cuda.cuCtxRecordEvent(context, event))
print(cuda.cuEventSynchronize(event))""",
    "context waits for an event": """
other = create_handle(cuda.cuStreamCreate, 1)
inject_fault(stream), check_result(cuda.cuEventRecord(event, stream)), check_result(cuda.cuCtxWaitEvent(context, event))
print(cuda.cuStreamSynchronize(other))""",
    "behind an earlier launch of the legacy stream": """
blocking = create_handle(cuda.cuStreamCreate, 0)
inject_fault(None), check_result(cuda.cuEventRecord(event, blocking)), time.sleep(0.06), launch_kernel(None, b"empty")
print(cuda.cuStreamSynchronize(blocking))""",
    "green stream": GREEN + "inject_fault(green_stream)\nprint(cuda.cuCtxSynchronize())",
    "behind a fenced legacy stream": """
blocking = create_handle(cuda.cuStreamCreate, 0)
inject_fault(None), check_result(cuda.cuMemsetD32Async(device, 1, 1, blocking))
check_result(cuda.cuMemcpyAsync(pinned, device, 4, None))
print(cuda.cuStreamSynchronize(blocking))""",
}


@pytest.mark.parametrize("wait", WAITS)
def test_fails_wait_queued_after_fault(fake, python_path, wait):
    assert run_script(fake, WAITS[wait]).stdout == "700\n"


def test_blocks_peer_copy_after_fault(fake, python_path):
    script = """
other = create_handle(cuda.cuDevicePrimaryCtxRetain, 1)
check_result(cuda.cuCtxPushCurrent_v2(other))
target = create_handle(cuda.cuMemAlloc_v2, 4)
create_handle(cuda.cuCtxPopCurrent_v2)
inject_fault(stream), check_result(cuda.cuMemcpyAsync(target, device, 4, stream)), cuda.cuStreamSynchronize(stream)
print(read_word(target))"""
    assert run_script(fake, script, env={**SLOW, "FAKE_GPUS": 2}).stdout == "0\n"


def test_allows_freeing_graph_allocation_after_each_replay(fake, python_path):
    script = """
check_result(cuda.cuStreamBeginCapture_v2(stream, 0))
buffer = create_handle(cuda.cuMemAllocAsync, 64, stream)
launch_kernel(stream, b"wait_for_flag", buffer.value, 0)
graph = create_handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
executable = create_handle(cuda.cuGraphInstantiateWithFlags, graph, 0)
check_result(cuda.cuGraphLaunch(executable, stream)), check_result(cuda.cuMemFreeAsync(buffer, stream))
check_result(cuda.cuGraphLaunch(executable, stream)), check_result(cuda.cuStreamSynchronize(stream))"""
    result = run_script(fake, script)
    assert (result.returncode, result.stderr) == (0, "")


def test_blocks_dependent_work_on_other_gpu(fake, python_path):
    script = """
inject_fault(stream), check_result(cuda.cuEventRecord(event, stream))
check_result(cuda.cuCtxSetCurrent(create_handle(cuda.cuDevicePrimaryCtxRetain, 1)))
check_result(cuda.cuStreamWaitEvent(None, event, 0)), check_result(cuda.cuLaunchHostFunc(None, print_callback, None))
time.sleep(0.5)
os._exit(0)"""
    assert run_script(fake, script, env={"FAKE_GPUS": 2, "FAKE_SLOWDOWN": 40}).stdout == ""


@pytest.mark.parametrize("flags", [[], ["--guard"]], ids=str)
def test_keeps_memory_after_green_context_destruction(fake, python_path, flags):
    script = """
launch_kernel(green_stream, b"fill", green_buffer.value, 1), check_result(cuda.cuGreenCtxDestroy(green))
check_result(cuda.cuStreamBeginCapture_v2(stream, 0)), launch_kernel(stream, b"fill", green_buffer.value, 1024)
graph = create_handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
check_result(cuda.cuGraphLaunch(create_handle(cuda.cuGraphInstantiateWithFlags, graph, 0), stream))
print(cuda.cuCtxSynchronize(), cuda.cuMemFree_v2(green_buffer))"""
    result = run_script(fake, GREEN + script, *flags)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0 0\n", "")


@pytest.mark.parametrize("begin", ["cuStreamBeginRecaptureToGraph", "cuStreamBeginCaptureOfNewKind"])
def test_preserves_capture_begun_by_any_call(fake, python_path, begin):
    script = f"""
launch_kernel(stream, b"busy", 600)
check_result(cuda.{begin}(stream, 0, None, None, None))
launch_kernel(stream, b"empty"), time.sleep(0.3), launch_kernel(stream, b"empty")
graph = create_handle(lambda graph: cuda.cuStreamEndCapture(stream, graph))
print(create_handle(lambda count: cuda.cuGraphGetNodes(graph, None, count), kind=c.c_size_t).value)"""
    assert run_script(fake, script).stdout == "2\n"


def test_slow_host_function_is_not_hang(fake, python_path):
    script = """
sleep = c.CFUNCTYPE(None, c.c_void_p)(lambda _: time.sleep(2))
check_result(cuda.cuLaunchHostFunc_v2(stream, sleep, None, 0)), check_result(cuda.cuStreamSynchronize(stream))"""
    assert run_script(fake, script, "--hang-timeout", "1s").returncode == 0


def test_does_not_attribute_value_wait_to_next_kernel(fake, python_path):
    script = """
check_result(cuda.cuStreamWaitValue32_v2(stream, pinned, 1, 1))
launch_kernel(stream, b"empty"), cuda.cuStreamSynchronize(stream)"""
    result = run_script(fake, script, "--hang-timeout", "1s", "--no-dump")
    assert "a wait for a memory word or semaphore" in result.stderr and "kernel" not in fake.read_findings()[0]


def test_preserves_pinned_memory_reached_through_pointer(fake, python_path):
    script = """
c.c_uint32.from_address(pinned.value).value = 7
table = c.c_uint64(pinned.value)
check_result(cuda.cuMemcpyHtoD_v2(device, c.byref(table), 8))
inject_fault(stream), launch_kernel(stream, b"store_through", device.value)
time.sleep(1.5)
print(read_word(pinned), cuda.cuCtxSynchronize())"""
    assert run_script(fake, script).stdout == "7 700\n"


@pytest.mark.parametrize(
    "allocation",
    ["cuda.cuMemAllocManaged, 64, 1", "cuda.cuMemAllocHost_v2, 257 << 20"],
    ids=["managed", "too much pinned"],
)
def test_kills_process_that_polls_undetachable_memory(fake, python_path, allocation):
    script = f"""
polled = create_handle({allocation})
check_result(cuda.cuMemcpyHtoD_v2(device, c.byref(polled), 8))
inject_fault(stream), launch_kernel(stream, b"store_through", device.value)
while read_word(polled) == 0: time.sleep(0.001)
print("leaked")"""
    result = run_script(fake, script, env={"FAKE_SLOWDOWN": 40})
    assert (result.returncode, result.stdout) == (-9, "")


@pytest.mark.parametrize("rank", [{"OMPI_COMM_WORLD_SIZE": 2}, {"PMIX_RANK": 0}], ids=lambda env: next(iter(env)))
def test_kills_rank_only_if_kernel_is_queued_after_fault(fake, rank):
    env = {**rank, "FAKE_SLOWDOWN": 20}
    assert "saved" in fake.run_steps("ignore-errors", "fault far_read", "sync", "say saved", env=env).stdout
    result = fake.run_steps("ignore-errors", "fault far_read", "launch announce", "sync", "say saved", env=env)
    assert (result.returncode, result.stdout) == (-9, "")


def test_restores_driver_defaults_if_program_configures_dumps(fake, python_path):
    script = """
import ctypes as c, fake_framework
cuda, size, enabled = fake_framework.driver, c.c_size_t(5), c.c_bool(True)
cuda.cuInit(0), cuda.cuCoredumpSetAttributeGlobal(5, b"mine", c.byref(size))
size.value = 1
cuda.cuCoredumpGetAttributeGlobal(1, c.byref(enabled), c.byref(size))
print(enabled.value)"""
    assert fake.run_cuwarden("run", "--", sys.executable, "-c", script).stdout == "False\n"


# The agent predicts a long wait in the second iteration. Another thread's free is already blocked when it starts.
WAIT_DURING_FREE = """
import ctypes as c, threading, time, fake_framework
cuda, _ = fake_framework.initialize_cuda()
context, out, unused = c.c_void_p(), c.c_uint64(), c.c_uint64()
cuda.cuCtxGetCurrent(c.byref(context))
cuda.cuMemAlloc_v2(c.byref(out), 1 << 18), cuda.cuMemAlloc_v2(c.byref(unused), 1 << 18)
def free_buffer():
    cuda.cuCtxSetCurrent(context)
    print("free", cuda.cuMemFree_v2(unused))
for offset in 0, 0x400000000:
    fake_framework.launch_kernel("busy", 300)
    fake_framework.launch_kernel("store_at", out.value, offset, 777)
    if offset:
        threading.Thread(target=free_buffer).start()
        time.sleep(0.1)
    cuda.cuStreamSynchronize(None)
"""


@pytest.mark.parametrize("queues", ["8", "1"])
def test_long_wait_does_not_mask_fault_from_other_thread(fake, python_path, queues):
    env = {"FAKE_SLOWDOWN": 4, "CUDA_DEVICE_MAX_CONNECTIONS": queues}
    result = fake.run_cuwarden("run", "--", sys.executable, "-c", WAIT_DURING_FREE, env=env)
    assert result.stdout == "free 700\n"


WAIT_BEFORE_LEGACY_STREAM = """
import ctypes as c, sys, fake_framework
cuda, module = fake_framework.initialize_cuda()
stream, kernel = c.c_void_p(), c.c_void_p()
cuda.cuStreamCreate(c.byref(stream), int(sys.argv[1])), cuda.cuModuleGetFunction(c.byref(kernel), module, b"busy")
length = c.c_int(100)
for _ in range(2):
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (c.c_void_p * 1)(c.addressof(length)), None)
    fake_framework.launch_kernel("busy", 100)
    cuda.cuStreamSynchronize(stream)
"""


@pytest.mark.parametrize("non_blocking", [0, 1])
def test_fence_adds_no_dependency_on_legacy_stream(fake, python_path, non_blocking):
    command = sys.executable, "-c", WAIT_BEFORE_LEGACY_STREAM, non_blocking
    assert (
        fake.run_cuwarden("run", "--wait=spin", "--", *command, env={"FAKE_LOG": fake.directory / "calls"}).returncode
        == 0
    )
    last_iteration = (fake.directory / "calls").read_text().rpartition("cuLaunchKernel")[2]
    assert ("cuStreamBatchMemOp" in last_iteration.partition("cuStreamSynchronize")[0]) == bool(non_blocking)
