"""Triton kernels for the correct and the faulty cases."""

import triton
import triton.language as tl


@triton.jit
def double_masked(source, target, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, 2 * tl.load(source + i, mask=i < count), mask=i < count)


@triton.jit
def load_unmasked(source, target, shift, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + shift + i)  # @load_unmasked
    tl.store(target + i, values + 1)


@triton.jit
def store_unmasked(target, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, i)  # @store_unmasked
