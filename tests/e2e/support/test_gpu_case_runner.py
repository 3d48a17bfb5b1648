"""The runner of the GPU regression suite, without a GPU: it parses every case, and rejects every wrong value."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "gpu"))
from case_parser import list_cases  # noqa: E402
from expectations import RunResult, check_run  # noqa: E402

CASES = {case.name: case for case in list_cases()}
EXPECTED_VALUES = "truth size=262144 offset=64\ntruth address=4160\n"


def make_frame(case, mark):
    file, line = case.marks[mark]
    return {"file": f"/somewhere/{file}", "line": line}


def make_expected_finding(case):
    return {
        **make_frame(case, case.expected["kernel"]),
        **{key: case.expected[key] for key in ("kind", "kernel", "access")},
        "severity": "error",
        "width": 4,
        "block": [6, 0, 0],
        "thread": [9, 0, 0],
        "address": "0x1040",
        "buffer": {"size": 262144, "offset": 64, "allocated_at": [make_frame(case, "allocated")]},
        "launched_at": [make_frame(case, "launched")],
    }


def list_problems(case, finding, mode="run", stdout="", native=None, status=1):
    return list(
        check_run(case, mode, RunResult(status, EXPECTED_VALUES + stdout, findings=[finding]), native, timed=False)
    )


def test_case_names_are_unique_and_marks_exist():
    assert len(CASES) == len(list_cases())
    unmarked = {
        None,
        "mix_values",
        "gather",
        "load_element",
        "copy_asynchronously",
        "vectorized_elementwise_kernel",
        "reduce_kernel",
    }
    for case in CASES.values():
        assert case.expected.get("kernel") in unmarked | set(case.marks), case.name
        assert case.family != "guard" or "allocated" in case.marks, case.name


@pytest.mark.parametrize("key", make_expected_finding(CASES["far_read"]))
def test_rejects_missing_or_wrong_value(key):
    case = CASES["far_read"]
    finding = make_expected_finding(case)
    assert list_problems(case, finding) == []
    wrong = {"buffer": {"size": 1}, "launched_at": [make_frame(case, "allocated")], "address": "0x1044"}.get(
        key, "other"
    )
    assert "WRONG" in list_problems(case, {**finding, key: wrong})[0]
    del finding[key]
    assert list_problems(case, finding)[0].startswith("no ")


def test_only_plain_run_may_omit_thread_of_last_store():
    case = CASES["last_store_copy"]
    finding = make_expected_finding(case)
    del finding["thread"]
    assert list_problems(case, finding) == []
    assert list_problems(case, finding, "guard") == ["no thread"]


def test_rejects_late_or_unreported_error():
    case = CASES["last_store_copy"]
    finding, native = make_expected_finding(case), RunResult(1, "error 700 from call 3, x\n")
    assert list_problems(case, finding, stdout="error 700 from call 2, x\n", native=native) == []
    assert list_problems(case, finding, stdout="error 700 from call 4, x\n", native=native)
    assert list_problems(case, finding, stdout="error 719 from call 3, x\n", native=native)
    assert list_problems(case, finding, stdout="leaked: a wait\n") == ["leaked: a wait"]
    assert list_problems(case, finding, status=70) == ["status 70"]


def test_rejects_changed_output_of_correct_program():
    def check_correct_run(run):
        return list(check_run(CASES["threads"], "run", run, RunResult(0, "digest 1\n"), timed=False))

    assert check_correct_run(RunResult(0, "digest 1\n", findings=[])) == []
    assert check_correct_run(RunResult(0, "digest 2\n", findings=[]))
    assert check_correct_run(RunResult(0, "digest 1\n", findings=[{"summary": "leak"}]))
    assert check_correct_run(RunResult(0, "digest 1\n", "cuwarden: hello\n", findings=[]))


def test_sanitize_requires_each_finding_and_count():
    case = CASES["several_findings"]
    first = {**make_expected_finding(case), "count": 3}
    others = [{"kernel": "store_at", "count": 1}, {"kernel": "add_at", "count": 20}]

    def check_findings(findings, status=70):
        return list(check_run(case, "sanitize", RunResult(status, EXPECTED_VALUES, findings=findings), None, False))

    assert check_findings([first, *others]) == []
    assert check_findings([first, *others], status=0) == ["status 0"]
    assert check_findings([first, others[0]])[0].startswith("WRONG counts")
    assert check_findings([{**first, "count": 1}, *others])[0].startswith("WRONG counts")
