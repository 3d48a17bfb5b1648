"""`FakeMachine`, which runs the built command on fake GPUs (docs/testing.md)."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[2]
BUILD = Path(os.environ.get("CUWARDEN_BUILD", ROOT / "build")).resolve()
FAULT_STEPS = "fault far_read", "sync"


class FakeMachine:
    """Runs commands in a temporary directory, with the fake driver and a private state directory."""

    binary = str(BUILD / "bin/cuwarden")
    program = str(BUILD / "fake/cuda-script")
    dlopen_program = str(BUILD / "fake/cuda-script-dlopen")
    fixtures = ROOT / "tests/fixtures"

    def __init__(self, directory):
        self.directory = directory
        self.state_directory = directory / "state"
        self.output_directory = directory / "out"
        self.processes = []
        excluded_prefixes = ("CUDA_", "CUWARDEN_", "FAKE_", "SLURM_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
        libraries = f"{BUILD}/fake:{BUILD}/tests/fakes/nvml"
        self.env.update(
            LD_LIBRARY_PATH=libraries, CUWARDEN_STATE_DIR=str(self.state_directory), CUWARDEN_NO_RECOVERY="1"
        )

    def seed_sanitizer_validation(self):
        """Caches a pass for sm_90, since the fake driver cannot run the kernels that validate --sanitize."""
        statuses = [(BUILD / name).stat() for name in ("fake/libcuda.so.1", "lib/cuwarden/libcuwarden-agent.so")]
        key = "-".join(f"{status.st_size}.{status.st_ctime_ns}" for status in statuses)
        self.write_file(self.state_directory / "sanitizer-validation" / key / "sm_90", "pass")

    def start_process(self, *command, env=None, **options):
        """Starts a command in a new session, which is killed when the test ends. `env` adds variables."""
        pipes = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        process = subprocess.Popen(
            [str(argument) for argument in command],
            env={**self.env, **{name: str(value) for name, value in (env or {}).items()}},
            **{"cwd": self.directory, "start_new_session": True, **pipes, **options},
        )
        self.processes.append(process)
        return process

    def run_command(self, *command, input=None, timeout=60, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start_process(*command, **options)
        output = process.communicate(input, timeout)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def run_cuwarden(self, *arguments, **options):
        return self.run_command(self.binary, *arguments, **options)

    def run_native(self, *steps, **options):
        """Runs the test program without cuwarden."""
        return self.run_command(self.program, *steps, **options)

    def run_steps(self, *steps, flags=(), **options):
        """Runs the test program under `cuwarden run --out`."""
        return self.run_cuwarden("run", "--out", self.output_directory, *flags, "--", self.program, *steps, **options)

    def run_guarded(self, *steps, flags=(), **options):
        return self.run_steps(*steps, flags=["--guard", *flags], **options)

    def run_shell(self, script, **options):
        """Runs the shell script `script` under `cuwarden run`."""
        return self.run_cuwarden("run", "--", "sh", "-c", script, **options)

    def start_steps(self, *steps, flags=(), **options):
        """Starts the test program under `cuwarden run --out`."""
        arguments = "run", "--out", self.output_directory, *flags, "--", self.program, *steps
        return self.start_process(self.binary, *arguments, **options)

    def run_json(self, *arguments, **options):
        """Runs a cuwarden command with --json, and returns its parsed output."""
        result = self.run_cuwarden(*arguments, "--json", **options)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def run_explain(self, *arguments, **options):
        """Returns the parsed output of `cuwarden explain --json`, which must succeed."""
        result = self.run_cuwarden("explain", *arguments, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def read_history(self):
        return self.run_json("history")["runs"]

    def read_report(self):
        return json.loads((self.output_directory / "report.json").read_text())

    def read_findings(self):
        return self.read_report()["findings"]

    def read_error_finding(self):
        finding = self.read_findings()[0]
        assert finding["severity"] == "error"
        return finding

    def write_file(self, name, text=""):
        """Writes the file `name`, relative to the working directory, and returns its path."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def write_executable(self, name, text):
        path = self.write_file(name, text)
        path.chmod(0o755)
        return path

    @staticmethod
    def wait_until(condition, timeout=30):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
            time.sleep(0.02)
        return value

    def kill_processes(self):
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
