"""Triton, JAX and CuPy. Each case imports only its own framework."""

import numpy as np
import test_case
from test_case import print_digest

VALUES = (np.arange(127 * 33, dtype=np.float32) % 5).reshape(127, 33)


# expect nothing
def case_triton_masked():
    import torch
    from triton_kernels import double_masked

    source = torch.from_numpy(VALUES).cuda()
    target = torch.empty_like(source)
    double_masked[(5,)](source, target, source.numel(), BLOCK=1024)
    print_digest("triton", target.cpu().numpy())


# expect nothing
def case_jax():
    import jax

    assert jax.default_backend() == "gpu"
    gradient = jax.jit(jax.grad(lambda weight, x: jax.nn.relu(x @ weight).sum()))
    for _ in range(3):
        print_digest("gradient", np.asarray(gradient(VALUES[:33, :7], VALUES)))
    print_digest("scan", np.asarray(jax.lax.scan(lambda total, row: (total + row, total), VALUES[0], VALUES)[1]))


# expect nothing
def case_cupy():
    import cupy

    x = cupy.asarray(VALUES)
    print_digest("product", (x @ x.T).get())
    with cupy.cuda.Stream():
        print_digest("sorted", cupy.sort(x.ravel() * 3).get())
    print_digest("sums", x.sum(0).get())
    cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    test_case.main()
