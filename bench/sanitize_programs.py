"""The whole programs of sanitize.py. Usage: sanitize_programs.py NAME

The protocol is sanitize_kernels.cu's, with steps for launches. The first request also initializes CUDA and the program.
Each program is a generator, which yields once after its imports and then the output of each step.
"""

import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

LLAMA_SIZES = dict(
    vocab_size=8000, hidden_size=1024, intermediate_size=2816, num_hidden_layers=6, num_attention_heads=8
)


def import_llama() -> Callable[[], Any]:
    """Returns a function that creates the model on the GPU."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    def create_model() -> Any:
        torch.manual_seed(0)
        with torch.device("cuda"):
            return LlamaForCausalLM(LlamaConfig(**LLAMA_SIZES, pad_token_id=0, eos_token_id=None))

    return create_model


def run_torch_train() -> Iterator[object]:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch
    import torch.utils.deterministic

    create_model = import_llama()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    yield None
    model = create_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    while True:
        tokens = torch.randint(1, 8000, (16, 512), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def run_torch_generate() -> Iterator[object]:
    import torch

    create_model = import_llama()
    yield None
    model = create_model().to(torch.bfloat16).eval()
    while True:
        prompts = torch.randint(1, 8000, (8, 128), device="cuda")
        yield model.generate(prompts, max_new_tokens=16, do_sample=False).tolist()


def run_cupy() -> Iterator[object]:
    """Heat diffusion, with a spectrum, a sort and a matrix product of each state."""
    import cupy
    import cupy.fft

    yield None
    field = (cupy.arange(4096 * 4096, dtype=cupy.float32) % 1009).reshape(4096, 4096) / 1009
    while True:
        for _ in range(10):
            field[1:-1, 1:-1] = 0.25 * (field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:])
        results = abs(cupy.fft.rfft2(field)).max(axis=0), cupy.sort(field.ravel())[::4096], field[:256] @ field
        yield [float(result.sum()) for result in results]


def run_jax_train() -> Iterator[object]:
    # Autotuning would select different kernels, with different rounding, in each process.
    os.environ.update(XLA_FLAGS="--xla_gpu_autotune_level=0", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import jax
    import numpy as np

    def compute_loss(layers: Any, x: Any) -> Any:
        for projection, expansion, contraction in layers:
            query, key, value = jax.numpy.split(jax.nn.standardize(x) @ projection, 3, axis=-1)
            x += jax.nn.softmax(query @ key.mT / 32) @ value
            x += jax.nn.gelu(jax.nn.standardize(x) @ expansion) @ contraction
        return (x * x).mean()

    @jax.jit  # type: ignore[untyped-decorator]
    def update_layers(layers: Any, x: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(compute_loss)(layers, x)
        return loss, jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, layers, gradients)

    random = np.random.default_rng(0)
    shapes = (1024, 3072), (1024, 4096), (4096, 1024)
    layers = [[random.standard_normal(shape, np.float32) / 64 for shape in shapes] for _ in range(2)]
    x = random.standard_normal((32, 512, 1024), np.float32)
    yield None
    layers, x = jax.device_put((layers, x), jax.devices("gpu")[0])
    while True:
        loss, layers = update_layers(layers, x)
        yield float(loss)


def main() -> None:
    program = globals()["run_" + sys.argv[1].replace("-", "_")]()
    next(program)
    print("result", flush=True)
    for _, step_count in map(str.split, sys.stdin):
        start = time.perf_counter()
        outputs = [next(program) for _ in range(int(step_count))]
        print("result", (time.perf_counter() - start) / len(outputs), zlib.crc32(repr(outputs).encode()), flush=True)


if __name__ == "__main__":
    main()
