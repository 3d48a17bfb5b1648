"""`pytest --cuwarden`, on suites whose tests use the fake driver."""

import sys
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.usefixtures("python_path")

SUITE = """
import os, pytest, fake_framework

@pytest.fixture(scope="session", autouse=True)
def exclusive_lock():
    name = "lock" + os.environ.get("PYTEST_XDIST_WORKER", "")
    os.mkdir(name)
    yield
    os.rmdir(name)

@pytest.fixture
def faulted_context(): fake_framework.inject_fault()

def test_before(): fake_framework.run_kernel()
def test_faults_without_wait(): fake_framework.inject_fault()

@pytest.mark.parametrize("n", range(50))
def test_after(n): fake_framework.run_kernel()

def test_faults_and_waits(): fake_framework.inject_fault(); fake_framework.wait_for_gpu()
def test_fails_assertion(): print("captured output"); assert 1 == 2
def test_skipped(): pytest.skip("skipped on purpose")
def test_faults_in_setup(faulted_context): pass
def test_last(): fake_framework.run_kernel()
"""


def run_suite(fake, suite, *options):
    """Returns the process's result, and the JUnit entry of each test that did not pass."""
    (fake.directory / "test_suite.py").write_text(suite)
    result = fake.run_command(
        *[sys.executable, "-m", "pytest", "-p", "cuwarden.pytest_plugin", "--junitxml=junit.xml", *options], timeout=110
    )
    junit = fake.directory / "junit.xml"
    cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else []
    return result, {case.get("name"): case[0] for case in cases if len(case)}


def test_fault_fails_later_tests_without_plugin(fake):
    _, unsuccessful = run_suite(fake, SUITE)
    assert len(unsuccessful) > 50


@pytest.mark.parametrize("options", [[], ["-n2"]], ids=["alone", "xdist"])
def test_fault_fails_only_its_own_test(fake, options):
    result, unsuccessful = run_suite(fake, SUITE, "--cuwarden", *options)
    assert result.returncode == 1 and "3 failed, 52 passed, 1 skipped, 1 error" in result.stdout
    assert set(unsuccessful) == {
        "test_faults_without_wait",
        "test_faults_and_waits",
        "test_fails_assertion",
        "test_skipped",
        "test_faults_in_setup",
    }
    for name in "test_faults_without_wait", "test_faults_and_waits", "test_faults_in_setup":
        assert "in kernel misaligned" in unsuccessful[name].text
    assert "CUDA error 716" in result.stdout and "captured output" in result.stdout


def test_preserves_results_of_clean_suite(fake):
    fake.env["PYTHONWARNINGS"] = "error"
    result, unsuccessful = run_suite(fake, SUITE, "--cuwarden", "-k", "test_after")
    assert (result.returncode, result.stderr, unsuccessful) == (0, "", {}) and "50 passed" in result.stdout


def test_fails_xfail_test_and_replaces_exited_worker(fake):
    suite = """
import os, pytest, fake_framework
@pytest.mark.xfail
def test_fault(): fake_framework.inject_fault(); fake_framework.wait_for_gpu()
def test_exit(): os._exit(7)
def test_last(): fake_framework.run_kernel()
"""
    result, unsuccessful = run_suite(fake, suite, "--cuwarden-options=--no-dump")
    assert "2 failed, 1 passed" in result.stdout and "status 7" in unsuccessful["test_exit"].text


def test_does_not_wait_for_fault_already_reported_by_child(fake):
    suite = """
import subprocess, sys, time, fake_framework
from cuwarden import report_reader
report_reader._REPORT_TIMEOUT_SECONDS = 300  # longer than this test's timeout
def test_child():
    subprocess.run([sys.executable, "-c", "from fake_framework import *; inject_fault(); wait_for_gpu()"])
    time.sleep(2)
def test_same(): fake_framework.inject_fault()
"""
    _, failed = run_suite(fake, suite, "--cuwarden")
    assert list(failed) == ["test_same"] and "cuwarden explain" in failed["test_same"].text


def test_fault_during_collection_stops_run(fake):
    result, _ = run_suite(
        fake, "import fake_framework; fake_framework.inject_fault()\ndef test_nothing(): pass", "--cuwarden"
    )
    assert result.returncode == 2 and "being collected" in result.stdout and "in kernel misaligned" in result.stderr


def test_rejects_invalid_option(fake):
    result, _ = run_suite(fake, SUITE, "--cuwarden-options=--gard")
    assert result.returncode == 4 and "--gard" in result.stderr and "Traceback" not in result.stderr


def test_worker_preserves_first_report(fake):
    suite = """
import fake_framework
def test_fault(): fake_framework.inject_fault()
def test_after(): fake_framework.run_kernel()
"""
    run_suite(fake, suite, "--cuwarden-options=--out out --kill-timeout 5s")
    assert [finding["kind"] for finding in fake.read_findings()] == ["misaligned"]
    assert len(list(fake.output_directory.glob("run-*/report.json"))) == 1
