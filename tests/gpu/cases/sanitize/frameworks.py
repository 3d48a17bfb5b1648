"""Overruns of a few bytes past a tensor, and uses of an unwritten one, inside a framework's pool."""

import test_case
from test_case import print_expected_fault_at


# expect out-of-bounds kernel=store_unmasked access=write block=3
def case_triton_store_one_past():
    import torch
    from triton_kernels import store_unmasked

    target = torch.empty(511, dtype=torch.int32, device="cuda")  # @allocated
    print_expected_fault_at(target.data_ptr(), target.nbytes, target.nbytes)
    store_unmasked[(4,)](target, BLOCK=128)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_unmasked access=read block=3 counts=load_unmasked:2
def case_triton_load_one_past_in_graph():
    import torch
    from triton_kernels import load_unmasked

    target = torch.ones(512, device="cuda")
    load_unmasked[(4,)](target, target, 0, BLOCK=128)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source = torch.ones(511, device="cuda")  # @allocated
        load_unmasked[(4,)](source, target, 0, BLOCK=128)  # @captured
    print_expected_fault_at(source.data_ptr(), source.nbytes, source.nbytes)
    for _ in range(2):
        graph.replay()  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_element access=read width=4 block=6 thread=9
def case_cupy_load_one_past():
    import cupy
    from cupy_kernels import load_element

    target = cupy.empty(1024, cupy.float32)  # the first array's size is rounded up
    source = cupy.empty(1001, cupy.float32)  # @allocated
    print_expected_fault_at(source.data.ptr, source.nbytes, source.nbytes)
    load_element((8,), (128,), (source, target, cupy.int64(1001)))  # @launched
    cupy.cuda.runtime.deviceSynchronize()


# The block that it reuses held valid data.
# expect uninitialized-read kernel=vectorized_elementwise_kernel access=read
def case_torch_adds_to_empty_tensor():
    import torch

    ones = torch.ones(5000, device="cuda")
    torch.zeros(5000, device="cuda")
    total = torch.empty(5000, device="cuda")  # @allocated
    total += ones  # @launched
    torch.cuda.synchronize()


# expect uninitialized-read kernel=reduce_kernel access=read
def case_torch_sums_partly_written_tensor():
    import torch

    rows = torch.empty(64, 1000, device="cuda", dtype=torch.bfloat16)  # @allocated
    rows[:63] = 1
    rows.sum(1)  # @launched
    torch.cuda.synchronize()


if __name__ == "__main__":
    test_case.main()
