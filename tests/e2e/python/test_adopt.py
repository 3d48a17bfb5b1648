"""`cuwarden adopt`, which cuwarden.enable() runs to supervise its own process."""

import json
import os
import subprocess
import sys
from pathlib import Path

NOTEBOOK = """
import ctypes, json, os, subprocess, sys
monitor = subprocess.Popen([sys.argv[1], "adopt", str(os.getpid())], stdout=subprocess.PIPE, text=True)
os.environ.update(json.load(monitor.stdout))
session = os.environ["CUWARDEN_SESSION"]
print(session, flush=True)
ctypes.CDLL(session + "/lib/libcuwarden-driver.so")
cuda = ctypes.CDLL(session + "/lib/libcuda.so.1")
context, module, kernel = (ctypes.c_void_p() for _ in range(3))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuModuleLoadData(ctypes.byref(module), b"no code")
cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"failed_assert")
cuda.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, None, ctypes.pointer(ctypes.pointer(ctypes.c_int(777))), None)
cuda.cuCtxSynchronize()
input()
"""


def test_adopts_running_process(fake):
    notebook = fake.start_process(sys.executable, "-c", NOTEBOOK, fake.binary, stdin=subprocess.PIPE)
    session = Path(notebook.stdout.readline().strip())
    assert any(line.startswith("cuwarden: ") and "failed_assert" in line for line in notebook.stderr)
    assert notebook.poll() is None and session.exists()
    notebook.communicate("\n")
    assert not session.exists()


def test_adopt_writes_event_after_each_report_part(fake):
    script = NOTEBOOK.replace("str(os.getpid())]", 'str(os.getpid()), "--event-fd", sys.argv[2]], close_fds=False')
    event_path, text_path = fake.directory / "events", fake.directory / "text"
    with event_path.open("w") as events, text_path.open("w") as text:
        options = dict(stdin=subprocess.PIPE, stderr=text, pass_fds=[events.fileno()])
        fake.start_process(sys.executable, "-c", script, fake.binary, events.fileno(), **options)
    fake.wait_until(lambda: event_path.read_text().count("\n") == 2)
    assert [json.loads(line) for line in event_path.read_text().splitlines()] == [
        {"event": "report-pending", "has_error": True},
        {"event": "report-complete", "has_error": True},
    ]
    assert text_path.read_text().splitlines()[-1].startswith("  Next: ")


def test_adopt_rejects_closed_event_descriptor(fake):
    result = fake.run_cuwarden("adopt", os.getpid(), "--event-fd", 99)
    assert result.returncode == 125 and "--event-fd 99" in result.stderr
