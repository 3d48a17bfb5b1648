"""cuwarden.enable(), in a script and in a real notebook kernel."""

import json
import sys
from pathlib import Path

import pytest
from fake_machine import BUILD
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.usefixtures("python_path")

FAULT = "in kernel misaligned"
CRASH = "fake_framework.inject_fault(); fake_framework.wait_for_gpu()"


def run_python(fake, code, **options):
    return fake.run_command(sys.executable, "-c", code, **options)


def test_clean_script_prints_nothing_and_removes_session(fake):
    code = "cuwarden.enable(); fake_framework.run_kernel(); print(os.environ['CUWARDEN_SESSION'])"
    result = run_python(fake, f"import cuwarden, os, fake_framework; {code}")
    assert (result.returncode, result.stderr) == (0, "")
    fake.wait_until(lambda: not Path(result.stdout.strip()).exists())


@pytest.mark.parametrize(
    "preamble",
    ["cuwarden.enable(out='out'); import fake_framework", "import fake_framework; cuwarden.enable(out='out')"],
)
def test_reports_fault_before_script_exits(fake, preamble):
    process = fake.start_process(sys.executable, "-c", f"import cuwarden; {preamble}; {CRASH}")
    assert process.wait(30) == 1
    (finding,) = fake.read_findings()
    assert finding["kind"] == "misaligned" and "inject_fault" in [frame["function"] for frame in finding["launched_at"]]
    assert FAULT in process.stderr.read()


def test_redirects_previously_bound_pointers_to_agent(fake):
    code = f"""
import ctypes, cuwarden, os
library = ctypes.CDLL("{BUILD}/fake/libload-time-binding.so")
real = ctypes.c_void_p.in_dll(library, "linked").value
cuwarden.enable()
agent = ctypes.CDLL(os.environ["CUWARDEN_SESSION"] + "/lib/libcuda.so.1")
for name in "linked", "looked_up":
    pointer = ctypes.c_void_p.in_dll(library, name).value
    print(pointer != real, pointer == ctypes.cast(agent.cuInit, ctypes.c_void_p).value)
"""
    assert run_python(fake, code).stdout == "True True\nTrue True\n"


def test_traces_child_processes(fake):
    child = f"subprocess.run(['{fake.program}', 'fault far_read', 'sync'])"
    assert "in kernel load_at" in run_python(fake, f"import cuwarden, subprocess; cuwarden.enable(); {child}").stderr


def test_reports_fault_of_ray_style_worker_that_kills_children(fake):
    code = f"""
import cuwarden, os, pathlib, fake_framework
cuwarden.enable()
try:
    {CRASH}
finally:
    for child in pathlib.Path(f"/proc/self/task/{{os.getpid()}}/children").read_text().split():
        os.kill(int(child), 9)
    os._exit(0)
"""
    assert FAULT in run_python(fake, code).stderr
    (run,) = fake.read_history()
    assert run["ending"] == "fault"


def test_enable_is_idempotent(fake):
    code = (
        f"import cuwarden, fake_framework; cuwarden.enable(); fake_framework.run_kernel(); cuwarden.enable(); {CRASH}"
    )
    for result in run_python(fake, code), fake.run_cuwarden("run", "--", sys.executable, "-c", code):
        assert result.stderr.count(FAULT) == 1 and "too late" not in result.stderr


def test_enable_ignores_variables_of_finished_session(fake):
    entries = fake.run_cuwarden("run", "--", "env", "-0").stdout.split("\0")[:-1]
    stale_variables = dict(entry.split("=", 1) for entry in entries)
    for imports in (
        "import cuwarden; cuwarden.enable(); import fake_framework",
        "import fake_framework, cuwarden; cuwarden.enable()",
    ):
        assert FAULT in run_python(fake, f"{imports}; {CRASH}", env=stale_variables).stderr


@pytest.mark.parametrize(
    ("code", "variables", "message"),
    [
        ("import fake_framework; fake_framework.run_kernel(); cuwarden.enable()", {}, "CUDA has already started"),
        ("cuwarden.enable(gard=True)", {}, "--gard"),
        ("cuwarden.enable(hang_timeout='soon')", {}, "soon"),
        ("cuwarden.enable()", {"PATH": "/nonexistent"}, "nor on PATH"),
    ],
)
def test_error_message_names_cause(fake, code, variables, message):
    result = run_python(fake, f"import cuwarden; {code}", env=variables)
    assert result.returncode == 1 and message in result.stderr and "cuwarden.session.Error" in result.stderr


def test_hang_timeout_terminates_process(fake):
    code = "cuwarden.enable(hang_timeout='300ms', out='out'); "
    code += "fake_framework.launch_kernel('busy', 15000); fake_framework.wait_for_gpu()"
    assert run_python(fake, f"import cuwarden, fake_framework; {code}").returncode != 0
    assert fake.read_findings()[0]["kind"] == "hang"


@pytest.fixture
def run_cell(fake):
    """Returns a function that runs a cell in an IPython kernel and returns the cell's output."""
    spec = fake.directory / "jupyter/kernels/test/kernel.json"
    spec.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "test", "language": "python"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(fake.directory / "jupyter"))
        environment = {**fake.env, "IPYTHONDIR": str(fake.directory / "ipython")}
        del environment["PYTEST_CURRENT_TEST"]  # ipykernel would behave differently
        kernel, client = start_new_kernel(kernel_name="test", env=environment, cwd=fake.directory)

    def execute_cell(code):
        output = []
        client.execute_interactive(code, timeout=60, output_hook=lambda message: output.append(message["content"]))
        return "".join(content.get("text", "") + content.get("evalue", "") for content in output)

    execute_cell.kernel = kernel
    yield execute_cell
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_notebook_shows_complete_report_under_failed_cell(run_cell):
    assert run_cell("import fake_framework, cuwarden; cuwarden.enable()") == ""
    assert run_cell("fake_framework.run_kernel()") == ""
    run_cell.kernel.interrupt_kernel()
    output = run_cell(CRASH)
    assert "CUDA error 716" in output and output.count(FAULT) == 1 and "no GPU fault" in output and "Next:" in output
    assert run_cell("print('still here')") == "still here\n"


def test_notebook_shows_stall_while_cell_runs(run_cell):
    run_cell("import fake_framework, cuwarden; cuwarden.enable(stall_notice='200ms')")
    output = run_cell("fake_framework.launch_kernel('busy', 3000); fake_framework.wait_for_gpu(); print('finished')")
    assert output.startswith("cuwarden: ") and "busy" in output and output.endswith("finished\n")
