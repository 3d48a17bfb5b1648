"""The library kernels of sanitize.py. The protocol is sanitize_kernels.cu's."""

import functools
import sys
import zlib
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Launch = Callable[[], torch.Tensor]  # returns the output
QUEUEING_CYCLES = 6_000_000  # the GPU is busy for this long while the timed launches are queued


# Triton gives annotations a meaning of its own.
@triton.jit  # type: ignore[untyped-decorator]
def multiply_tiles(a, b, out, side, TILE: tl.constexpr, STEP: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, side, STEP):
        inner = start + tl.arange(0, STEP)
        total += tl.dot(tl.load(a + rows * side + inner[None, :]), tl.load(b + inner[:, None] * side + columns))
    tl.store(out + rows * side + columns, total.to(tl.float16))


@triton.jit  # type: ignore[untyped-decorator]
def normalize_rows(source, out, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    values = tl.load(source + offsets, mask=columns < width, other=0.0)
    tl.store(out + offsets, values / tl.sqrt(tl.sum(values * values, 0) / width), mask=columns < width)


def create_random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def bind_inputs(
    function: Callable[..., torch.Tensor], *shapes: tuple[int, ...], dtype: torch.dtype = torch.float32
) -> Launch:
    return functools.partial(function, *(create_random(*shape, dtype=dtype) for shape in shapes))


def prepare_convolution() -> Launch:
    images, filters = (
        create_random(*shape, dtype=torch.float16).contiguous(memory_format=torch.channels_last)
        for shape in ((64, 128, 56, 56), (128, 128, 3, 3))
    )
    return lambda: functional.conv2d(images, filters, padding=1)


def prepare_adam() -> Launch:
    parameters = [create_random(4 << 20) for _ in range(8)]
    for parameter in parameters:
        parameter.grad = create_random(4 << 20)
    optimizer = torch.optim.Adam(parameters, fused=True)

    def update_parameters() -> torch.Tensor:
        optimizer.step()
        return parameters[-1]

    return update_parameters


def run_flash_attention(*query_key_value: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return functional.scaled_dot_product_attention(*query_key_value)


def run_triton_gemm(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    multiply_tiles[(len(a) // 128, len(a) // 128)](a, b, out, len(a), TILE=128, STEP=64, num_warps=8)
    return out


def run_triton_norm(source: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    normalize_rows[(len(source),)](source, out, source.shape[1], BLOCK=4096, num_warps=8)
    return out


SQUARE, ROWS = (4096, 4096), (8192, 4096)
KERNELS: dict[str, Callable[[], Launch]] = {
    "gemm-fp16": lambda: bind_inputs(torch.mm, SQUARE, SQUARE, dtype=torch.float16),
    "gemm-bf16": lambda: bind_inputs(torch.mm, SQUARE, SQUARE, dtype=torch.bfloat16),
    "gemm-fp32": lambda: bind_inputs(torch.mm, (2048, 2048), (2048, 2048)),
    "gemv": lambda: bind_inputs(torch.mv, (8192, 8192), (8192,)),
    "add": lambda: bind_inputs(torch.add, ROWS, ROWS),
    "layer-norm": lambda: bind_inputs(
        lambda x, *affine: functional.layer_norm(x, (4096,), *affine), ROWS, (4096,), (4096,)
    ),
    "softmax": lambda: bind_inputs(lambda x: x.softmax(-1), ROWS),
    "sum": lambda: bind_inputs(torch.sum, (8192, 8192)),
    "flash-attention": lambda: bind_inputs(run_flash_attention, *[(4, 16, 2048, 64)] * 3, dtype=torch.float16),
    "fused-adam": prepare_adam,
    "triton-gemm": lambda: bind_inputs(run_triton_gemm, SQUARE, SQUARE, SQUARE, dtype=torch.float16),
    "triton-norm": lambda: bind_inputs(run_triton_norm, ROWS, ROWS),
    "cudnn-convolution": prepare_convolution,
}


@functools.lru_cache(maxsize=1)
def prepare_kernel(name: str) -> tuple[Launch, int]:
    """Returns the launch, and the checksum of its first output."""
    torch.manual_seed(0)
    launch = KERNELS[name]()
    return launch, zlib.crc32(launch().reshape(-1).view(torch.uint8).cpu().numpy())


def measure_launch_seconds(launch: Launch, launch_count: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(QUEUEING_CYCLES)
    start.record()
    for _ in range(launch_count):
        launch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / launch_count


def main() -> None:
    print("result", flush=True)
    for name, launch_count in map(str.split, sys.stdin):
        launch, checksum = prepare_kernel(name)
        print("result", measure_launch_seconds(launch, int(launch_count)), checksum, flush=True)


if __name__ == "__main__":
    main()
