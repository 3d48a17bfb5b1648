"""`Terminal`, for the tests of job control."""

import fcntl
import os
import pty
import re
import select
import shlex
import termios
import time


class Terminal:
    """An interactive shell on a real pseudo-terminal."""

    def __init__(self, fake):
        self.master, slave = pty.openpty()
        self.unread = ""
        fake.start_process(
            *["bash", "--norc", "--noediting", "-i"],
            env={"PS1": "[$?]$ ", "HISTFILE": "/dev/null"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
        )
        os.close(slave)
        self.read_exit_status()

    def send_keys(self, keys):
        os.write(self.master, keys.encode())

    def start_command(self, *command):
        """Enters `command`, and returns the PID that it prints."""
        self.send_keys(shlex.join(command) + "\n")
        return int(self.expect_output(r"pid (\d+)\r")[1])

    def send_interrupts(self, count):
        for _ in range(count):
            self.send_keys("\x03")
            time.sleep(0.25)

    def expect_output(self, pattern):
        while not (match := re.search(pattern, self.unread, re.DOTALL)):
            assert select.select([self.master], [], [], 20)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096).decode()
        self.unread = self.unread[match.end() :]
        return match

    def read_exit_status(self):
        return int(self.expect_output(r"\[(\d+)\]\$ ")[1])
