"""A program that writes a checkpoint when it is signaled, for the termination tests."""

import sys

# Usage: trainer.py NAME SECONDS [cuda]. After the first SIGTERM or SIGINT it writes NAME.checkpoint for SECONDS, and
# ends that file with the number of signals received. It exits when the file "go" appears.
TRAINER = """
import os, signal, sys, time
name, seconds = sys.argv[1], float(sys.argv[2])
handled = {signal.SIGTERM, signal.SIGINT}
signal.pthread_sigmask(signal.SIG_BLOCK, handled)
if "cuda" in sys.argv:
    import fake_framework
    fake_framework.run_kernel()
with open(name + ".tmp", "w") as pid_file:
    pid_file.write(str(os.getpid()))
os.rename(name + ".tmp", name + ".pid")
while not signal.sigtimedwait(handled, 0.05):
    if os.path.exists("go"):
        sys.exit()
signal_count = 1
with open(name + ".checkpoint", "w", buffering=1) as checkpoint:
    end_time = time.monotonic() + seconds
    while time.monotonic() < end_time and not os.path.exists("go"):
        checkpoint.write("data\\n")
        signal_count += signal.sigtimedwait(handled, 0.05) is not None
    checkpoint.write(f"complete after {signal_count} signals")
"""
COMPLETE = "complete after 1 signals"


class Trainer:
    def __init__(self, fake):
        self.fake = fake
        (fake.directory / "trainer.py").write_text(TRAINER)

    def get_command(self, name="trainer", seconds=2, cuda=True):
        return f"{sys.executable} trainer.py {name} {seconds} {'cuda' if cuda else ''}"

    def get_background_command(self, name="trainer", **options):
        return f"{self.get_command(name, **options)} >&- 2>&- & until [ -e {name}.pid ]; do sleep 0.05; done"

    def wait_for_pid(self, name="trainer"):
        path = self.fake.directory / f"{name}.pid"
        self.fake.wait_until(path.exists)
        return int(path.read_text())

    def read_last_line(self, name="trainer"):
        path = self.fake.directory / f"{name}.checkpoint"
        return path.read_text().rpartition("\n")[2] if path.exists() else None
