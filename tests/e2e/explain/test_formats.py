"""The files of the first release (tests/fixtures/formats) load completely, and its JSON output keys remain."""

import json
import re
import shutil

import pytest
from fake_machine import BUILD, ROOT
from fake_system import FakeSystem

GOLDEN = ROOT / "tests/fixtures/formats/v1"
INCIDENTS = sorted(path.name for path in (GOLDEN / "incidents").iterdir())
# Sentences may be reworded, and paths depend on where the files are.
VARIABLE_KEYS = {"summary", "details", "advice", "notes", "next", "incident", "folder", "log"}


def flatten_json(value, path=()):
    """Yields the path and the value of each scalar and each empty container."""
    if not isinstance(value, (dict, list)) or not value:
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from flatten_json(item, (*path, key))


def read_golden(name):
    return json.loads((GOLDEN / f"json/{name}.json").read_text())


def get_keys(document):
    """Returns each key as a dotted path, such as "gpus.holders.pid"."""
    paths = [[key for key in path if isinstance(key, str)] for path, _ in flatten_json(document)]
    return {".".join(path[:length]) for path in paths for length in range(1, len(path) + 1)}


def assert_keeps_keys(actual, expected):
    assert get_keys(expected) - get_keys(actual) == set()


def assert_keeps_values(actual, expected):
    assert_keeps_keys(actual, expected)
    actual_values = dict(flatten_json(actual))
    expected_values = {path: value for path, value in flatten_json(expected) if not VARIABLE_KEYS & set(path)}
    assert {path: actual_values.get(path) for path in expected_values} == expected_values


@pytest.fixture
def stored_state(fake):
    shutil.copytree(GOLDEN / "state", fake.state_directory)
    fake.state_directory.chmod(0o700)


@pytest.mark.parametrize("name", INCIDENTS)
def test_reproduces_findings_of_stored_incident(fake, name):
    incident = GOLDEN / "incidents" / name
    assert_keeps_values(fake.run_json("explain", incident), read_golden(f"explain-{name}"))
    assert fake.run_cuwarden("explain", incident).stdout.startswith("cuwarden: ")
    assert "</html>" in fake.run_cuwarden("explain", incident, "--html").stdout


@pytest.mark.parametrize(("name", "text"), [("error-text", "700"), ("kernel-log", "Xid 79")])
def test_explained_text_keeps_its_keys(fake, name, text):
    assert_keeps_keys(fake.run_json("explain", text), read_golden(f"explain-{name}"))


def test_reads_complete_run_history(fake, stored_state):
    assert_keeps_values(fake.run_json("history"), read_golden("history"))


def test_reads_complete_gpu_history(fake, stored_state):
    system = FakeSystem(fake, gpus=2)
    system.add_process(4242, "neighbor")
    system.log_xid(0, 13, "Graphics SM Warp Exception on (GPC 1, TPC 5, SM 0): Out Of Range Address")
    system.log_xid(0, 31, "pid=7, name=cuda-script, MMU Fault: faulted @ 0x7f87_cbe00000. ACCESS_TYPE_VIRT_READ")
    actual, expected = fake.run_json("status"), read_golden("status")
    assert_keeps_keys(actual, expected)
    for actual_gpu, expected_gpu in zip(actual["gpus"], expected["gpus"]):
        assert_keeps_values(actual_gpu, {key: expected_gpu[key] for key in ("quarantined", "last_test")})
        for actual_crash, expected_crash in zip(actual_gpu["crashes"], expected_gpu["crashes"]):
            assert_keeps_values(actual_crash, expected_crash)
    assert [len(gpu["crashes"]) for gpu in actual["gpus"]] == [len(gpu["crashes"]) for gpu in expected["gpus"]]


def test_rewrite_preserves_gpu_history_records(fake, stored_state):
    path = next(fake.state_directory.glob("gpus/GPU-00*/history.json"))
    stored = json.loads(path.read_text())
    assert fake.run_cuwarden("check").returncode == 0
    rewritten = json.loads(path.read_text())
    assert len(rewritten["tests"]) == len(stored["tests"]) + 1
    assert_keeps_values(rewritten, {key: stored[key] for key in ("tests", "faults")})


def test_check_keeps_its_keys(fake):
    system = FakeSystem(fake, gpus=2)
    system.write_file("faulty-1", 700)
    assert_keeps_keys(fake.run_json("check", "--gpu", "0"), read_golden("check"))
    assert_keeps_keys(fake.run_json("check", "--gpu", "1"), read_golden("check-failed"))


def test_check_keeps_its_keys_after_burn_and_without_driver(fake):
    system = FakeSystem(fake)
    assert_keeps_keys(fake.run_json("check", "--duration", "100ms"), read_golden("check-burn"))
    system.write_file("nvml-init", 18)
    fake.env["FAKE_FAIL_cuInit"] = "803"
    assert_keeps_keys(fake.run_json("check"), read_golden("check-untested"))


def test_status_keeps_its_keys_without_a_driver(fake):
    FakeSystem(fake).write_file("nvml-init", 18)
    fake.env["FAKE_FAIL_cuInit"] = "803"
    actual, expected = fake.run_json("status"), read_golden("status-obstacle")
    assert_keeps_keys(actual, {"nvml_error": "", "obstacle": expected["obstacle"]})
    assert actual["obstacle"]["kind"] == expected["obstacle"]["kind"]


def test_rewrite_preserves_driver_faults(fake, stored_state):
    FakeSystem(fake)
    fault = {"detail": "Xid 79", "action": "reboot", "source": "xid", "uptime": 2.5}
    path = next(fake.state_directory.glob("gpus/GPU-00*/history.json"))
    driver = {"boot": "first-boot", "reset_uptime": 1.5, "faults": [fault]}
    path.write_text(json.dumps({"version": 1, "driver": driver}))
    assert fake.run_json("status")["gpus"][0]["action"] == "reboot"
    fake.run_steps("fault far_read", "sync", flags=["--use-quarantined"])
    rewritten = json.loads(path.read_text())
    assert rewritten["faults"] and rewritten["driver"] == driver


def test_reads_complete_unfinished_run(fake):
    FakeSystem(fake)
    shutil.copytree(GOLDEN / "running", fake.state_directory / "running")
    fake.state_directory.chmod(0o700)
    assert_keeps_values(fake.run_json("history"), read_golden("history-unfinished"))


def test_signal_report_keeps_its_bytes(fake):
    fake.run_steps("raise 15")
    expected = (GOLDEN / "json/report-signal.json").read_text().replace("/tmp/cuwarden/build", str(BUILD))
    assert (fake.output_directory / "report.json").read_text() == expected


def test_reads_and_resumes_stored_batch(fake):
    shutil.copytree(GOLDEN / "batch", fake.directory, dirs_exist_ok=True)
    assert_keeps_values(fake.run_json("batch", "status", "--jobs"), read_golden("batch-status"))

    result = fake.run_cuwarden("batch", "jobs.txt")
    assert re.search(r"5 jobs: 3 succeeded, 1 failed, 1 crashed", result.stdout + result.stderr)
    assert [job["attempts"] for job in fake.run_json("batch", "status", "--jobs")["jobs"]] == [1] * 5
    assert (fake.directory / "jobs.txt.cuwarden/logs/5.log").read_text() == "last\n"
