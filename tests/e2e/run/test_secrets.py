"""Tokens and passwords reach the program, but appear in neither cuwarden's output nor its shareable files."""

import json
import shutil
import sys

import pytest
from output import unwrap_text

SECRET = "hunter2secret"
FAULT = "alloc a", "fault far_read", "sync"
WRAPPER = ["sh", "-c", 'echo "$HF_TOKEN $1" >received; shift 4; exec "$@"', "--token", SECRET]
WRAPPER += ["--max-tokens", "100", f"postgres://me:{SECRET}@db/x"]


def find_leaking_files(*directories):
    files = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


def explain_in_every_format(fake, incident):
    return [
        fake.run_cuwarden("explain", incident, *format_flags).stdout for format_flags in ([], ["--json"], ["--html"])
    ]


@pytest.mark.parametrize("steps", [FAULT, ["sync"]], ids=["fault", "clean"])
def test_run_masks_its_command(fake, steps):
    command = "env", f"HF_TOKEN={SECRET}", "LR=0.1", *WRAPPER, fake.program, *steps
    result = fake.run_cuwarden("run", "--out", fake.output_directory, "--", *command)
    assert (fake.directory / "received").read_text() == f"{SECRET} {SECRET}\n"
    assert find_leaking_files(fake.output_directory, fake.state_directory) == []
    history = fake.run_cuwarden("history").stdout
    assert SECRET not in "".join([result.stderr, history, *explain_in_every_format(fake, fake.output_directory)])
    assert "'HF_TOKEN=***' LR=0.1" in history and "--max-tokens 100 'postgres://me:***@db/x'" in history
    assert fake.read_report()["command"][1] == "HF_TOKEN=***"


def test_suggested_command_omits_masked_arguments(fake):
    result = fake.run_cuwarden("run", "--no-dump", "--", "env", f"HF_TOKEN={SECRET}", fake.program, *FAULT)
    for text in (result.stderr, fake.run_cuwarden("explain").stdout):
        assert text.endswith(" -- COMMAND\n")


def test_history_matches_command_with_secret(fake):
    shutil.copy(fake.program, fake.directory / "program")
    script = 'exec ./program sync "$(cat step)" sync'
    (fake.directory / "step").write_text("sync")
    assert fake.run_cuwarden("run", "--", "env", f"HF_TOKEN={SECRET}", "sh", "-c", script).returncode == 0
    (fake.directory / "step").write_text("fault far_read")
    with open(fake.directory / "program", "ab") as program:
        program.write(b"rebuilt")
    result = fake.run_cuwarden("run", "--", "env", f"HF_TOKEN={SECRET}", "sh", "-c", script)
    assert "Changed since this command last succeeded" in unwrap_text(result.stderr)


def test_masks_files_of_earlier_release(fake):
    golden = fake.fixtures / "formats/v1"
    shutil.copytree(golden / "incidents/python", fake.output_directory)
    incident = json.loads((fake.output_directory / "incident.json").read_text())
    incident["job"]["command"] += ["--api-key", SECRET]
    for source in incident["sources"].values():
        source["lines"] = dict.fromkeys(source["lines"], f"load(token='{SECRET}')")
    (fake.output_directory / "incident.json").write_text(json.dumps(incident))
    fake.state_directory.mkdir(mode=0o700)
    runs = (golden / "state/runs.jsonl").read_text()
    (fake.state_directory / "runs.jsonl").write_text(runs.replace('"train.py"', f'"--password={SECRET}"'))

    _, *documents = explain_in_every_format(fake, fake.output_directory)
    for text in [*documents, fake.run_cuwarden("history").stdout, fake.run_cuwarden("history", "--json").stdout]:
        assert SECRET not in text and "***" in text


def test_masks_source_lines(fake, python_path):
    (fake.directory / "train.py").write_text(
        f"from fake_framework import *\ninject_fault(); token = '{SECRET}'\nwait_for_gpu()\n"
    )
    fake.run_cuwarden("run", "--out", fake.output_directory, sys.executable, "train.py")
    assert fake.read_findings()[0]["launched_at"][-1]["source"] == "inject_fault(); token = '***'"
    assert find_leaking_files(fake.output_directory) == []


def test_inspect_masks_command(fake):
    job = fake.start_process(
        fake.binary, "run", "--", fake.program, "sync", "touch ready", "await go", f"say TOKEN={SECRET}"
    )
    fake.wait_until((fake.directory / "ready").exists)
    text = fake.run_cuwarden("inspect", job.pid).stdout
    assert "TOKEN=***" in text and SECRET not in text


@pytest.mark.parametrize(
    "arguments", [["run", "--", f"HF_TOKEN={SECRET}", "true"], ["run", f"--token={SECRET}", "true"]]
)
def test_masks_error_messages(fake, arguments):
    text = fake.run_cuwarden(*arguments).stderr
    assert "=***" in text and SECRET not in text


def test_batch_masks_lines_and_reruns_originals(fake, batch):
    batch.write_jobs(f"HF_TOKEN={SECRET} sh -c 'printenv HF_TOKEN >>received' && LR=0.1 {batch.format_steps(*FAULT)}")
    results = [batch.run_jobs("--out", "reports"), batch.run_jobs("--out", "reports", "--rerun", "failed")]
    results += [fake.run_cuwarden("batch", "status", "--jobs", *format_flags) for format_flags in ([], ["--json"])]
    assert batch.read_tokens("received") == [SECRET] * 2
    for result in results:
        assert "HF_TOKEN=*** " in result.stdout + result.stderr and SECRET not in result.stdout + result.stderr
    assert find_leaking_files(fake.directory / "reports", fake.state_directory, batch.state_directory / "logs") == []
    page = fake.run_cuwarden("explain", "reports/1", "--html").stdout
    assert "LR=0.1" in page and SECRET not in page
