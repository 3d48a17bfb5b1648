"""The options, reports, coverage and suppressions of --sanitize, from the traces that sanitizer-script writes."""

import shlex
import subprocess
import sys

import pytest
from fake_machine import BUILD
from output import unwrap_text, wait_for_line

SCRIPT = str(BUILD / "fake/sanitizer-script")
OVER_BUDGET, NO_CODE = 0, 4  # values of trace::UncheckedReason


@pytest.fixture(autouse=True)
def sanitizer_script(fake):
    fake.program = SCRIPT


def run_sanitized(fake, *steps, flags=()):
    return fake.run_steps(*steps, flags=["--sanitize", *flags])


def start_sanitized(fake, *steps):
    return fake.start_steps(*steps, flags=["--sanitize"], stdin=subprocess.PIPE)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "false false 0"),
        (["--sanitize"], "true true 0"),
        (["--sanitize=memory", "--guard"], "true false 0"),
        (["--sanitize=uninit"], "false true 0"),
        (["--sanitize=uninit,memory"], "true true 0"),
        (["--sanitize-budget", "5%"], "true true 0.05"),
        (["--sanitize-budget", "5%", "--sanitize=uninit"], "false true 0.05"),
        (["--sanitize=memory", "--sanitize-kernels=blur"], "true false 0 blur"),
        (["--sanitize-kernels", "^(blur|scan)$"], "true true 0 ^(blur|scan)$"),
    ],
)
def test_passes_options_to_agent(fake, flags, expected):
    assert fake.run_steps("settings", flags=flags).stdout.strip() == expected


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--sanitize=memory,race"], "'race' is not in this release"),
        (["--sanitize=init"], "there is no check 'init'; the checks are 'memory' and 'uninit'"),
        (["--sanitize=memory,"], "there is no check ''"),
        (["--sanitize", "uninit,memory"], "--sanitize=uninit,memory"),
        (["--sanitize", "memory"], "--sanitize=memory"),
        (["--sanitize-budget=5"], "such as 5%, not 5"),
        (["--sanitize-kernels=blur("], "'blur(' is not a POSIX extended regular expression"),
        (["--sanitize-kernels=" + "a" * 1024], "the limit is 1023"),
        (["--sanitize", "--slice"], "excludes"),
        (["--sanitize-budget=5%", "--verify-kernels"], "excludes"),
        (["--suppressions=missing"], "missing: No such file"),
    ],
)
def test_rejects_invalid_options(fake, flags, expected_text):
    result = fake.run_cuwarden("run", *flags, "--", "true")
    assert result.returncode == 125 and expected_text in result.stderr


def test_batch_passes_options_to_jobs(fake):
    fake.write_file("known", "out-of-bounds blur\n")
    fake.write_file("jobs", f"{SCRIPT} settings 'overrun blur' > settings\n{SCRIPT} 'overrun scan'\n")
    fake.run_cuwarden("batch", "jobs", "--no-test", "--sanitize-kernels=true", "--suppressions=known")
    assert (fake.directory / "settings").read_text() == "true true 0 true\n"
    assert [job.get("kind") for job in fake.run_json("batch", "status", "--jobs")["jobs"]] == [None, "out-of-bounds"]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("--sanitize", "true true"), ("--sanitize=uninit", "false true"), ("--sanitize=memory,uninit", "true true")],
)
def test_batch_passes_checks_to_jobs(fake, flag, expected):
    fake.write_file("jobs", f"{SCRIPT} settings > settings\n")
    fake.run_cuwarden("batch", "jobs", "--no-test", flag)
    assert (fake.directory / "settings").read_text().strip() == expected + " 0"


def test_reports_uninitialized_read(fake):
    result = fake.run_steps("uninit blur", flags=["--sanitize=uninit"])
    assert result.returncode == 70 and "cuwarden: read of uninitialized memory in kernel blur" in result.stderr
    [finding] = fake.read_findings()
    assert (finding["kind"], finding["address"], finding["buffer"]["offset"]) == (
        "uninitialized-read",
        "0x7f0000200008",
        8,
    )
    assert fake.read_report()["sanitize"]["checks"] == ["uninit"]
    assert fake.run_explain(fake.output_directory)["findings"] == [finding]
    page = fake.run_cuwarden("explain", "--html").stdout
    assert "The buffer and the access" in page and "cudaMemset" in page


def test_reports_index_overflow(fake):
    result = run_sanitized(fake, "overflow blur")
    assert result.returncode == 70 and "cuwarden: 32-bit index overflow in kernel blur" in result.stderr
    [finding] = fake.read_findings()
    assert (finding["kind"], finding["buffer"]["size"]) == ("index-overflow", 32 << 30)
    assert finding["index"] == {"exact": 2**32 + 5, "wrapped": 5, "element_size": 4}
    assert fake.run_explain(fake.output_directory)["findings"] == [finding]
    assert "wrapped around to 5." in fake.run_cuwarden("explain", "--html").stdout


def test_suppresses_each_kind_separately(fake):
    fake.write_file("known", "uninitialized-read blur\nindex-overflow *\n")
    run_sanitized(fake, "uninit blur", "overflow blur", "overrun blur", flags=["--suppressions", "known"])
    assert [finding["kind"] for finding in fake.read_findings()] == ["out-of-bounds"]
    assert len(fake.read_report()["suppressed"]) == 2


@pytest.mark.parametrize(
    ("steps", "expected_kind"),
    [
        (["overrun blur", "wait", "cause"], "out-of-bounds"),
        (["uninit blur", "wait", "fault"], "illegal-address"),
        ([f"skip blur {NO_CODE}", "fault", "wait", "cause"], "illegal-address"),
    ],
)
def test_lists_uninitialized_read_before_its_effect(fake, steps, expected_kind):
    process = start_sanitized(fake, *steps)
    wait_for_line(process.stderr, "Next: ")
    process.communicate("\n")
    assert [finding["kind"] for finding in fake.read_findings()] == ["uninitialized-read", expected_kind]


def test_records_fault_behind_uninitialized_read(fake):
    process = start_sanitized(fake, "overrun blur", "cause", "wait", "fault")
    fake.wait_until(lambda: (fake.output_directory / "report.json").exists() and len(fake.read_findings()) == 2)
    assert "the out-of-bounds write in kernel blur then caused a GPU fault" in process.communicate("\n")[1]
    assert [finding.get("error") for finding in fake.read_findings()] == [None, 700]


def test_prints_unfilled_buffers_and_device_heap(fake):
    assert run_sanitized(fake, "buffers 3 0").stderr == ""
    [line] = run_sanitized(fake, "buffers 3 1", "heap").stderr.splitlines()
    assert "uninitialized reads of 1 of 4 buffers" in line and "malloc" in line
    coverage = fake.read_report()["sanitize"]
    assert [coverage[key] for key in ("filled_buffers", "unfilled_buffers", "device_heap_processes")] == [3, 1, 1]


def test_reports_access_while_program_runs_and_counts_until_exit(fake):
    process = fake.start_steps(
        "overrun blur", "wait", "repeat 99", flags=["--sanitize", "--stop-on-fault"], stdin=subprocess.PIPE
    )
    wait_for_line(process.stderr, "wrote 4 bytes, just past the end of argument 1 (1000 bytes).")
    wait_for_line(process.stderr, "Next: cuwarden explain")
    assert (process.communicate("\n")[1], process.returncode) == ("", 70)
    [finding] = fake.read_findings()
    assert (finding["kind"], finding["sanitizer"], finding["count"]) == ("out-of-bounds", True, 100)
    assert fake.run_explain(fake.output_directory)["findings"] == [finding]
    assert "made 100 such accesses" in fake.run_cuwarden("explain", "--html").stdout


def test_keeps_text_short_for_many_findings(fake):
    process = start_sanitized(fake, *(f"overrun kernel{index}" for index in range(99)), "wait", "overrun last")
    fake.wait_until(lambda: (fake.output_directory / "report.json").exists() and len(fake.read_findings()) == 99)
    stderr = process.communicate("\n")[1]
    assert len(fake.read_findings()) == 100 and stderr.count("\n") < 100
    assert stderr.splitlines()[-1].startswith("cuwarden: also out-of-bounds write in kernel last: cuwarden explain")


def test_reports_findings_of_many_short_processes(fake):
    loop = f'for i in $(seq 30); do {SCRIPT} "overrun kernel$i"; done'
    fake.run_cuwarden("run", "--sanitize", "--", "sh", "-c", loop)
    assert len(fake.run_explain()["findings"]) == 30


def test_reports_access_once_if_it_faults_later(fake):
    process = start_sanitized(fake, "overrun blur", "wait", "fault")
    wait_for_line(process.stderr, "Next: ")
    [line] = process.communicate("\n")[1].splitlines()
    assert "the out-of-bounds write in kernel blur then caused a GPU fault" in line
    [finding] = fake.read_findings()
    assert (finding["thread"], finding["error"]) == ([250, 0, 0], 700)


def test_replaces_fault_with_later_record_of_its_cause(fake):
    process = start_sanitized(fake, f"skip blur {OVER_BUDGET}", "fault", "wait", "overrun blur")
    wait_for_line(process.stderr, "at an illegal address in kernel blur")
    process.communicate("\n")
    assert [finding["kind"] for finding in fake.read_findings()] == ["out-of-bounds"]


def test_prints_partial_coverage_without_incident(fake):
    result = run_sanitized(fake, f"skip _Z4blurPf {NO_CODE}")
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and line.startswith("cuwarden: --sanitize checked 0 of 1 launch (0%).")
    coverage = fake.read_report()["sanitize"]
    assert coverage["unchecked_launches"] == {"no-code": 1}
    assert coverage["unchecked_kernels"] == [{"kernel": "blur", "signature": "blur(float*)", "reason": "no-code"}]
    assert not (fake.output_directory / "incident.json").exists()


def test_prints_final_coverage_after_earlier_report(fake):
    process = start_sanitized(fake, "overrun blur", "wait", f"skip blur {OVER_BUDGET}")
    wait_for_line(process.stderr, "Next: ")
    assert process.communicate("\n")[1].endswith("To cover the rest, omit --sanitize-budget.\n")


def test_generated_file_suppresses_its_findings(fake):
    run_sanitized(fake, "overrun blur", "overrun scan")
    fingerprints = sorted(finding["fingerprint"] for finding in fake.read_findings())
    fake.write_file("known", fake.run_cuwarden("explain", "--print-suppressions").stdout)
    assert fake.run_explain("--suppressions", "known")["suppressed"] == fingerprints

    result = run_sanitized(fake, "overrun scan", "overrun blur", flags=["--suppressions", "known"])
    assert (result.returncode, result.stderr) == (0, "cuwarden: 2 findings were suppressed.\n")
    assert (fake.read_findings(), fake.read_report()["suppressed"]) == ([], fingerprints)

    result = run_sanitized(fake, "overrun blur", "overrun sharpen", flags=["--suppressions", "known"])
    assert result.returncode == 70 and unwrap_text(result.stderr).count("1 finding was suppressed.") == 1
    assert [finding["kernel"] for finding in fake.run_explain()["findings"]] == ["sharpen"]


def test_names_line_of_invalid_suppression(fake):
    fake.write_file("known", "# comment\n\nout-of-bound blur\n")
    result = fake.run_cuwarden("run", "--suppressions", "known", "--", "true")
    assert result.returncode == 125 and "known:3: expected a fingerprint" in result.stderr


@pytest.mark.usefixtures("python_path")
def test_enable_accepts_sanitizer_options(fake):
    code = f"import cuwarden, os; cuwarden.enable(sanitize_budget=0.05); os.system('{SCRIPT} settings')"
    assert fake.run_command(sys.executable, "-c", code).stdout.strip() == "true true 0.05"
    code = code.replace("sanitize_budget=0.05", "sanitize='uninit'")
    assert fake.run_command(sys.executable, "-c", code).stdout.strip() == "false true 0"


@pytest.mark.usefixtures("python_path")
def test_pytest_fails_only_test_with_invalid_access(fake):
    command = shlex.join([SCRIPT, "overrun blur"])
    tests = f"import os\ndef test_before(): pass\ndef test_overrun(): os.system({command!r})\ndef test_after(): pass\n"
    fake.write_file("test_suite.py", tests)
    result = fake.run_command(
        sys.executable, "-m", "pytest", "-p", "cuwarden.pytest_plugin", "--cuwarden-options=--sanitize"
    )
    assert "1 failed, 2 passed" in result.stdout and "FAILED test_suite.py::test_overrun" in result.stdout
    assert "just past the end of argument 1" in result.stdout
