#!/usr/bin/env python3
"""Measures the time and memory of `cuwarden explain` on 1 GB of kernel log. It needs no GPU."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
XIDS = (ROOT / "tests/fixtures/kernel-logs/real-h100-dmesg.txt").read_bytes()
UNRELATED_LINES = (
    b"Mar  4 09:12:09 box kernel: [UFW BLOCK] IN=eth0 OUT= SRC=192.0.2.7 DST=192.0.2.1 LEN=40 TTL=243 PROTO=TCP\n"
    b'Mar  4 09:12:10 box kernel: audit: type=1400 apparmor="ALLOWED" operation="open" pid=4410 comm="python3"\n'
    b"Mar  4 09:12:11 box kernel: 8021q: adding VLAN 0 to HW filter on device eth0\n"
)
ASSERTS = b"[  611.204417] NVRM: nvAssertFailedNoLog: Assertion failed: status == NV_OK @ rs_client.c:843\n"
LOGS = {
    "ordinary": XIDS + UNRELATED_LINES * 10_000,
    "only driver asserts": XIDS + ASSERTS * 10_000,
    "only Xids": XIDS * 300,
}


def time_explain(command: Path, log: str) -> tuple[float, float, int]:
    start = time.perf_counter()
    process = subprocess.Popen([command, "explain", log], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command} explain failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=ROOT / "build/bin/cuwarden")
    parser.add_argument("--bytes", type=int, default=10**9)
    arguments = parser.parse_args()
    for name, chunk in LOGS.items():
        with tempfile.NamedTemporaryFile() as log:
            while log.tell() < arguments.bytes:
                log.write(chunk)
            log.flush()
            seconds, cpu, kibibytes = zip(*(time_explain(arguments.command, log.name) for _ in range(3)), strict=True)
        # Linux counts this script's own memory into a child's peak, so that figure is an upper bound.
        print(
            f"{name:<20} {median(seconds):5.2f} s ({median(cpu):.2f} s of CPU), at most {max(kibibytes) / 1024:.0f} MiB"
        )


if __name__ == "__main__":
    main()
