"""PyTorch workloads of overhead.py: training steps of a 6-layer transformer. The protocol is workloads.cu's."""

import ctypes
import functools
import os
import sys
import time

import torch

NVML = ctypes.CDLL("libnvidia-ml.so.1")


@functools.cache
def get_nvml_device() -> ctypes.c_void_p:
    device = ctypes.c_void_p()
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
    if NVML.nvmlInit_v2() or NVML.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(device)):
        raise RuntimeError(f"NVML has no device with UUID {uuid!r}")
    return device


def get_used_gpu_bytes() -> int:
    """Counts all processes. It queries NVML, since cuwarden could affect what CUDA reports."""
    total_free_used = (ctypes.c_uint64 * 3)()
    NVML.nvmlDeviceGetMemoryInfo(get_nvml_device(), total_free_used)
    return int(total_free_used[2])


class Trainer:
    def __init__(self) -> None:
        layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, 6).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def compute_loss(self, batch: int) -> torch.Tensor:
        self.optimizer.zero_grad()
        return self.model(torch.randn(batch, 128, 512, device="cuda")).square().mean()

    def update_weights(self, loss: torch.Tensor) -> None:
        loss.backward()
        self.optimizer.step()

    def measure_step_seconds(self, batch: int) -> float:
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < 0.1:
            self.update_weights(self.compute_loss(batch))
            steps += 1
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    def measure_peak_bytes(self, batch: int) -> int:
        peak = 0
        for _ in range(3):
            loss = self.compute_loss(batch)
            peak = max(peak, get_used_gpu_bytes())
            self.update_weights(loss)
            peak = max(peak, get_used_gpu_bytes())
        torch.cuda.synchronize()
        return peak


def main() -> None:
    torch.ones(1, device="cuda").item()
    # Every mode gets the same cores, since cores differ by more than the overhead. Autograd's thread needs a second.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-3::2])
    print("result", flush=True)
    get_trainer = functools.cache(Trainer)
    held_bytes = 0  # other processes use the GPU between requests, so only changes during a request are counted
    for line in sys.stdin:
        task, batch = line.strip().split("-")
        before = get_used_gpu_bytes()
        if task == "memory":
            result: float = held_bytes + get_trainer().measure_peak_bytes(int(batch)) - before
        else:
            result = get_trainer().measure_step_seconds(int(batch))
        held_bytes += get_used_gpu_bytes() - before
        print("result", result, flush=True)


if __name__ == "__main__":
    main()
