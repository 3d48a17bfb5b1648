"""Trains the benchmark's transformer for the seconds given on each input line, and prints steps and seconds."""

import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "bench"))
from training import Trainer  # noqa: E402

torch.ones(1, device="cuda").item()
trainer = Trainer()
print("ready", flush=True)
for line in sys.stdin:
    start, steps = time.perf_counter(), 0
    while steps == 0 or time.perf_counter() - start < float(line):
        trainer.update_weights(trainer.compute_loss(int(sys.argv[1])))
        steps += 1
    torch.cuda.synchronize()
    print(steps, time.perf_counter() - start, flush=True)
