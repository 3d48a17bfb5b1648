"""Overruns that stay inside a framework's pool, where compute-sanitizer sees one large allocation."""

import os
from types import SimpleNamespace

import test_case
from test_case import print_expected_fault_at


# expect out-of-bounds kernel=load_unmasked access=read spread=512
def case_triton_load_without_mask():
    import torch
    from triton_kernels import load_unmasked

    source = torch.ones(896, device="cuda")  # @allocated
    target = torch.empty(1024, device="cuda")
    load_unmasked.warmup(source, target, 0, BLOCK=256, grid=(4,))
    print_expected_fault_at(source.data_ptr(), source.nbytes, source.nbytes)
    load_unmasked[(4,)](source, target, 0, BLOCK=256)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_unmasked access=read spread=512
def case_triton_load_beside_model():
    import torch
    from triton_kernels import load_unmasked

    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 16, 512, device="cuda")).sum().backward()
    optimizer.step()
    source = torch.ones(896, device="cuda")  # @allocated
    target = torch.empty(1024, device="cuda")
    load_unmasked.warmup(source, target, 0, BLOCK=256, grid=(4,))
    print_expected_fault_at(source.data_ptr(), source.nbytes, source.nbytes)
    load_unmasked[(4,)](source, target, 0, BLOCK=256)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_element access=read width=4 block=6 thread=9
def case_read_past_under_mpi():
    test_case.import_or_skip("mpi4py.MPI")
    import cupy
    from cupy_kernels import load_element

    x = cupy.empty(1024, cupy.float32)  # @allocated
    print_expected_fault_at(x.data.ptr, x.nbytes, x.nbytes)
    load_element((8,), (128,), (x, x, cupy.int64(1024)))  # @launched
    cupy.cuda.runtime.deviceSynchronize()


# expect out-of-bounds kernel=store_unmasked access=write spread=512
def case_triton_store_without_mask():
    import torch
    from triton_kernels import store_unmasked

    target = torch.empty(896, dtype=torch.int32, device="cuda")  # @allocated
    store_unmasked.warmup(target, BLOCK=256, grid=(4,))
    print_expected_fault_at(target.data_ptr(), target.nbytes, target.nbytes)
    store_unmasked[(4,)](target, BLOCK=256)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=store_unmasked access=write spread=512
def case_triton_store_in_expandable_segment():
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
    import torch
    from triton_kernels import store_unmasked

    target = torch.empty(1920, dtype=torch.int32, device="cuda")  # @allocated
    store_unmasked.warmup(target, BLOCK=256, grid=(8,))
    print_expected_fault_at(target.data_ptr(), target.nbytes, target.nbytes)
    store_unmasked[(8,)](target, BLOCK=256)  # @launched
    torch.cuda.synchronize()


# expect use-after-free access=read spread=4096
def case_torch_view_outlives_tensor():
    import torch

    result = torch.ones(1024, device="cuda") + 1
    x = torch.ones(1024, device="cuda")  # @allocated
    view = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    del x  # @freed
    torch.cuda.synchronize()
    print_expected_fault_at(view.data_ptr(), view.nbytes, 0)
    torch.add(view, 1, out=result)  # @launched
    torch.cuda.synchronize()


# expect out-of-bounds kernel=load_element access=read width=4 block=6 thread=9
def case_cupy_read_past():
    import cupy
    from cupy_kernels import load_element

    x = cupy.empty(1024, cupy.float32)  # @allocated
    print_expected_fault_at(x.data.ptr, x.nbytes, x.nbytes)
    load_element((8,), (128,), (x, x, cupy.int64(1024)))  # @launched
    cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    test_case.main()
