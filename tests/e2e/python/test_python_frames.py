"""Python frames in reports. CUWARDEN_TEST_PYTHONS names further interpreters to test, separated by colons."""

import json
import os
import sys
from pathlib import Path

import pytest
from output import unwrap_text

INTERPRETERS = [sys.executable, *filter(None, os.environ.get("CUWARDEN_TEST_PYTHONS", "").split(":"))]
# Long jumps, a jump backward and a call over several lines use every form of the line table. The loop is hot, so that
# a free-threaded interpreter runs the thread's own specialized copy of the bytecode.
SCRIPT = """\
import json, threading, traceback, ctypes

cuda, context, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()

def launch_kernel(block_size):
    frames = [[frame.name, frame.lineno] for frame in traceback.extract_stack()]; cuda.cuLaunchKernel(kernel, 1, 1, 1, block_size, 1, 1, 0, None, None, None)
    return frames[::-1]

def generate_steps():
    for step in range(200):
        try:
            block_size = 1 if step < 199 else 2048
        finally:
{blank_lines}
            yield launch_kernel(
                block_size,
            )

def run_training():
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuModuleLoadData(ctypes.byref(module), b"no code")
    cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"empty")
    print(json.dumps(list(generate_steps())[-1]))

threading.Thread(target=run_training).start()
""".format(blank_lines="\n" * 5000)  # noqa: E501


@pytest.mark.parametrize("interpreter", INTERPRETERS)
def test_frames_match_interpreter_traceback(fake, interpreter):
    (fake.directory / "train.py").write_text(SCRIPT)
    result = fake.run_cuwarden("run", "--out", fake.output_directory, interpreter, "train.py")
    [finding] = fake.read_findings()
    frames = [[frame["function"], frame["line"]] for frame in finding["launched_at"] if "language" in frame]
    assert frames == json.loads(result.stdout)
    assert "Python frames" not in result.stderr


def test_explains_missing_frames(fake):
    incident = json.loads((fake.fixtures / "formats/v1/incidents/python/incident.json").read_text())
    for stack in incident["processes"][0]["host_stacks"].values():
        stack.pop("python", None)
    (fake.directory / "incident.json").write_text(json.dumps(incident))
    assert "Python frames are missing" in unwrap_text(fake.run_cuwarden("explain", "incident.json").stdout)


LAUNCH_FROM_PYTHON = """\
import ctypes as c
cuda = c.CDLL("libcuda.so.1")
context, module, kernel = c.c_void_p(), c.c_void_p(), c.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuModuleLoadData(c.byref(module), b"no code")
values = [c.c_uint64(777) for _ in range(3)]
def launch_kérnel(name):
    cuda.cuModuleGetFunction(c.byref(kernel), module, name)
    arguments = (c.c_void_p * 3)(*map(c.addressof, values))
    cuda.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, None, arguments, None)
launch_kérnel(b"empty")
launch_kérnel(b"chase")
cuda.cuCtxSynchronize()
"""


@pytest.mark.parametrize("python", INTERPRETERS)
def test_records_python_frames_of_launch(fake, python):
    script = fake.directory / "naïve.py"
    script.write_text(LAUNCH_FROM_PYTHON)
    fake.run_cuwarden("run", "--out", fake.output_directory, "--", python, script)
    frames = [
        (frame["function"], Path(frame["file"]).name, frame["line"])
        for frame in fake.read_error_finding()["launched_at"][:2]
    ]
    assert frames == [("launch_kérnel", "naïve.py", 10), ("<module>", "naïve.py", 12)]
