"""--out preserves the user's files, and the reports of concurrent runs."""

import json
import sys

import pytest
from fake_machine import FAULT_STEPS
from output import wait_for_line


def read_kernels(report_path):
    return [finding["kernel"] for finding in json.loads(report_path.read_text())["findings"]]


def test_single_run_writes_only_its_report(fake):
    for _ in range(2):
        fake.run_steps("launch empty", "sync")
        assert [path.name for path in fake.output_directory.iterdir()] == ["report.json"]


def test_concurrent_clean_run_preserves_fault_report(fake):
    clean_run = fake.start_steps("alloc a", "say ready", "await go")
    clean_run.stdout.readline()
    errors = fake.run_steps(*FAULT_STEPS).stderr
    (fake.directory / "go").touch()
    assert clean_run.communicate() == ("", "") and fake.read_findings() == []
    (report_path,) = fake.output_directory.glob("run-*/report.json")
    assert read_kernels(report_path) == ["load_at"] and str(report_path) in errors
    assert "load_at" in fake.run_cuwarden("explain", report_path.parent).stdout
    assert "load_at" in fake.run_cuwarden("explain", fake.output_directory).stdout


def test_later_run_preserves_first_report(fake):
    first_run = fake.start_steps("ignore-errors", *FAULT_STEPS, "await go")
    wait_for_line(first_run.stderr, "Next:")
    assert fake.run_steps("launch empty", "sync").stderr == ""
    assert read_kernels(fake.output_directory / "report.json") == ["load_at"]


def test_simultaneous_runs_write_separate_reports(fake):
    runs = [fake.start_steps("say ready", "await go", f"exit {index}") for index in range(8)]
    for run in runs:
        run.stdout.readline()
    (fake.directory / "go").touch()
    for run in runs:
        run.wait()
    assert sorted(
        json.loads(path.read_text())["exit"]["code"] for path in fake.output_directory.rglob("report.json")
    ) == [*range(8)]


def test_killed_run_releases_directory(fake):
    killed_run = fake.start_steps("say ready", "await never")
    killed_run.stdout.readline()
    killed_run.kill()
    killed_run.communicate()
    fake.run_steps(*FAULT_STEPS)
    assert read_kernels(fake.output_directory / "report.json") == ["load_at"]


@pytest.mark.parametrize(
    ("launch_variable", "rank_variable"), [("SLURM_STEP_ID", "SLURM_PROCID"), ("PMIX_NAMESPACE", "PMIX_RANK")]
)
def test_sequential_ranks_keep_separate_reports(fake, launch_variable, rank_variable):
    def run_rank(launch_id, rank, *steps):
        fake.run_steps(*steps, env={"SLURM_STEP_NUM_TASKS": 2, launch_variable: launch_id, rank_variable: rank})

    run_rank(0, 1, *FAULT_STEPS)
    run_rank(0, 0, "launch empty")
    assert read_kernels(fake.output_directory / "report.json") == ["load_at"]
    assert [read_kernels(path) for path in fake.output_directory.glob("rank0-*/report.json")] == [[]]
    run_rank(1, 0, "launch empty")
    assert fake.read_findings() == []


def test_enable_shares_directory_with_run(fake, python_path):
    clean_run = fake.start_steps("say ready", "await go")
    clean_run.stdout.readline()
    code = "import cuwarden, fake_framework; cuwarden.enable(out='out'); "
    code += "fake_framework.inject_fault(); fake_framework.wait_for_gpu()"
    fake.run_command(sys.executable, "-c", code)
    assert [read_kernels(path) for path in fake.output_directory.glob("run-*/report.json")] == [["misaligned"]]


def test_preserves_user_files_in_output_directory(fake):
    fake.output_directory.mkdir()
    for name in ("report.json", "report.json.~1~", "incident.json", "mine.core.zst", "1.core.zst"):
        (fake.output_directory / name).write_text(f"my {name}")
    before = {file.read_bytes() for file in fake.output_directory.iterdir()}
    assert "report.json.~2~" in fake.run_steps("fault far_read", "sync").stderr
    assert "not written by cuwarden" not in fake.run_steps("fault misaligned", "sync").stderr
    assert fake.read_findings()[0]["kind"] == "misaligned"
    assert len(list(fake.output_directory.glob("*.core.zst"))) == 3
    assert before <= {file.read_bytes() for file in fake.output_directory.iterdir()}


def test_explain_distinguishes_clean_run_from_earlier_crash(fake):
    fake.run_steps("launch empty")
    for path in (fake.output_directory, fake.output_directory / "report.json"):
        assert fake.run_json("explain", path)["findings"] == []
    fake.run_steps("fault far_read", "sync")
    assert "A later run" not in fake.run_cuwarden("explain", fake.output_directory).stdout
    fake.run_steps("launch empty")
    assert "A later run" in fake.run_cuwarden("explain", fake.output_directory).stdout


def test_warns_once_of_unusable_output_directory(fake):
    fake.output_directory.touch()
    result = fake.run_cuwarden("run", "--out", fake.output_directory, "--", "sh", "-c", "echo ran >&2")
    warning, ran = result.stderr.splitlines()
    assert result.returncode == 0 and "Not a directory" in warning and ran == "ran"
