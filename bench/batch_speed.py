#!/usr/bin/env python3
"""Jobs per second on trivial jobs, against GNU parallel and task-spooler; then the cost of a long queue.
It needs `ninja -C build all fake_driver` and `apt-get install parallel task-spooler`, and no GPU."""

import argparse
import json
import os
import re
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SLOTS = 4
SPOOLER_LIMIT = 500  # task-spooler keeps a process and a socket for each queued job, and holds fewer than 1,000


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Bench:
    def __init__(self, directory: Path, build: Path) -> None:
        self.directory = directory
        self.env = {
            "PATH": f"{build}/bin:/usr/bin:/bin",
            "HOME": str(directory),
            "TMPDIR": str(directory),
            "SHELL": "/bin/sh",
            "PARALLEL_SHELL": "/bin/sh",
            "TS_SOCKET": str(directory / "socket"),
            "TS_SLOTS": str(SLOTS),
            "LD_LIBRARY_PATH": f"{build}/fake",
            "FAKE_GPUS": str(SLOTS),
            "CUWARDEN_NO_RECOVERY": "1",
        }

    def run_shell(self, command: str) -> str:
        return subprocess.check_output(command, shell=True, cwd=self.directory, env=self.env, text=True)

    def time_command(self, command: str) -> float:
        os.sync()
        start = time.perf_counter()
        self.run_shell(command)
        return time.perf_counter() - start

    def compare_runners(self, jobs: int, rounds: int) -> None:
        (self.directory / "jobs").write_text("".join(f"true {job}\n" for job in range(jobs)))
        # The quotes keep cuwarden from executing the program directly.
        (self.directory / "quoted").write_text("".join(f"true '{job}'\n" for job in range(jobs)))
        runners = {
            "cuwarden batch": "cuwarden batch jobs --state state$$",
            "cuwarden, through bash": "cuwarden batch quoted --state state$$",
            "cuwarden, /bin/sh": "cuwarden batch jobs --state state$$ --shell /bin/sh",
            "GNU parallel": f"parallel -j {SLOTS} <jobs",
            "GNU parallel --joblog": f"parallel -j {SLOTS} --joblog log$$ <jobs",
            "task-spooler": f"""n=0; while read -r job; do
                                  tsp sh -c "$job"; [ $((n += 1)) != {SPOOLER_LIMIT} ] || {{ tsp -w; tsp -C; n=0; }}
                                done <jobs; [ $n = 0 ] || tsp -w; tsp -K""",
        }
        rates: dict[str, list[float]] = {name: [] for name in runners}
        cpu_seconds: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(rounds):
            for name, command in runners.items():
                cpu_before = get_child_cpu_seconds()
                rates[name].append(jobs / self.time_command(command))
                cpu_seconds[name].append(get_child_cpu_seconds() - cpu_before)
        for name, rate in rates.items():
            ratio = statistics.median(measured / baseline for measured, baseline in zip(rate, rates["GNU parallel"]))
            spread = f"{min(rate):.0f} to {max(rate):.0f}"
            # task-spooler's jobs are orphans, whose CPU time is not counted.
            cpu = (
                ""
                if name == "task-spooler"
                else f", {statistics.median(cpu_seconds[name]) / jobs * 1e3:.2f} CPU ms/job"
            )
            print(f"{name:22} {statistics.median(rate):6.0f} jobs/s ({spread}), {ratio:.2f}x GNU parallel{cpu}")

    def time_status(self, state: str) -> str:
        times = [self.time_command(f"cuwarden batch status --state {state}") for _ in range(9)]
        return f"status takes {statistics.median(times):.3f} s (worst {max(times):.3f})"

    def measure_long_queue(self, jobs: int) -> None:
        line = "sleep 600 # python train.py --config configs/experiment.yaml --seed {0} --out results/{0}\n"
        (self.directory / "long").write_text("".join(map(line.format, range(jobs))))
        command = ["cuwarden", "batch", "long", "--state", "queue"]
        with subprocess.Popen(command, cwd=self.directory, env=self.env, stdout=subprocess.PIPE) as runner:
            try:
                assert runner.stdout and runner.stdout.readline()
                while len(json.loads(self.run_shell("cuwarden batch status --state queue --json"))["running"]) < SLOTS:
                    time.sleep(0.1)
                peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{runner.pid}/status").read_text())[0])
                print(f"{jobs:,} queued: the runner peaks at {peak * 1024 / 1e6:.0f} MB, {self.time_status('queue')}")
            finally:
                runner.send_signal(signal.SIGTERM)
                runner.communicate()

    def drain_queue(self, jobs: int) -> None:
        seconds = self.time_command(f"yes true | head -n {jobs} | cuwarden batch --state drained")
        print(f"{jobs:,} finished at {jobs / seconds:.0f} jobs/s: {self.time_status('drained')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--queue", type=int, default=100_000)
    parser.add_argument("--drain", action="store_true", help="also run a queue of that length to its end")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(Path(directory), options.build.resolve())
        bench.compare_runners(options.jobs, options.rounds)
        bench.measure_long_queue(options.queue)
        if options.drain:
            bench.drain_queue(options.queue)


if __name__ == "__main__":
    main()
