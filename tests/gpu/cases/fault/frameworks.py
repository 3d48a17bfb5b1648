"""Faults under frameworks. A buffer may be named only as a pool's slab."""

from types import SimpleNamespace

import test_case
from test_case import FAR_INDEX, print_expected_fault


# expect assert
def case_torch_bad_index():
    import torch

    table = torch.ones(10, 8, device="cuda")
    torch.nn.functional.embedding(torch.tensor([3, 9], device="cuda"), table).sum().item()
    rows = torch.tensor([3, 10], device="cuda")
    print_expected_fault()
    torch.nn.functional.embedding(rows, table)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds|illegal-address access=read width=4
def case_torch_bad_view():
    import torch

    x = torch.ones(1024, device="cuda") + 1
    layout = {**x.__cuda_array_interface__, "shape": (2,), "strides": (4 * FAR_INDEX,)}
    view = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout))
    print_expected_fault(x.data_ptr() + 4 * FAR_INDEX)
    torch.add(view, 1)  # @launched
    torch.cuda.synchronize()


# The caching allocator gives the freed storage to `weights`, which the replay overwrites.
# expect use-after-free severity=warning status=0 evidence=record modes=run
def case_graph_workspace_tensor():
    import torch

    workspace = torch.zeros(1 << 16, device="cuda")
    graphs = [torch.cuda.CUDAGraph() for _ in range(8)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            workspace.fill_(-1.0)
        graph.replay()
    torch.cuda.synchronize()
    test_case.print_expected_fault_at(workspace.data_ptr(), workspace.nbytes, 0)
    workspace.resize_((1 << 16) + 64)  # @freed
    weights = torch.full((1 << 16,), 3.0, device="cuda")
    graphs[3].replay()  # @launched
    print(weights.min().item())


# expect out-of-bounds kernel=load_unmasked access=read width=4 spread=512
def case_triton_far_read():
    import torch
    from triton_kernels import load_unmasked

    source, target = torch.ones(2, 128, device="cuda")
    load_unmasked.warmup(source, target, FAR_INDEX, BLOCK=128, grid=(1,))
    print_expected_fault(source.data_ptr() + 4 * FAR_INDEX)
    load_unmasked[(1,)](source, target, FAR_INDEX, BLOCK=128)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_element access=read width=4 block=6 thread=9
def case_cupy_far_read():
    import cupy
    from cupy_kernels import load_element

    x = cupy.empty(1024, cupy.float32)
    print_expected_fault(x.data.ptr + 4 * FAR_INDEX)
    load_element((8,), (128,), (x, x, cupy.int64(FAR_INDEX)))  # @launched
    cupy.cuda.runtime.deviceSynchronize()


# JAX launches from threads of its own, so no Python line is expected. It reads by a bulk copy, which is not decoded.
# expect out-of-bounds|illegal-address access=read optional=access
def case_jax_short_buffer():
    import cupy
    import jax

    declared_count = 1 << 30
    memory = cupy.cuda.UnownedMemory(cupy.cuda.runtime.malloc(4096), 4 * declared_count, None, 0)
    x = jax.dlpack.from_dlpack(cupy.ndarray(declared_count, cupy.float32, cupy.cuda.MemoryPointer(memory, 0)))
    total = jax.jit(lambda values: values[-256:].sum()).lower(x).compile()
    print_expected_fault()
    print(total(x))


if __name__ == "__main__":
    test_case.main()
