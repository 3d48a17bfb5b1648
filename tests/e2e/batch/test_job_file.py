"""The job file of `cuwarden batch`: the shell, setup lines, partial lines and suggested commands."""

import re
import sqlite3
from contextlib import closing

import pytest
from fake_machine import BUILD
from output import wait_for_line


def append_text(batch, text):
    with (batch.directory / "jobs").open("a") as file:
        file.write(text)


def run_suggested_command(batch, output, prefix):
    """Runs the command that follows `prefix` in `output`, from the root directory."""
    command = re.search(f"{prefix}(.*)", output)[1]
    return batch.fake.run_command("sh", "-c", command, cwd="/", env={"PATH": f"{BUILD}/bin:{batch.fake.env['PATH']}"})


def test_detects_crash_behind_bash_redirection(batch):
    batch.write_jobs(batch.format_steps("sleep 200", "fault far_read", "sync") + " &> run.log")
    assert batch.run_jobs().returncode == 1
    assert batch.get_field("state") == ["crashed"]


@pytest.mark.parametrize(
    ("first_line", "flags", "expected"),
    [
        ("", [], ["bash", "survived"]),
        ("#!/usr/bin/env zsh", [], ["zsh", "survived"]),
        ("\ufeff#! /bin/bash -e\r", [], ["bash"]),
        ("#!/usr/bin/env -S cuwarden batch", [], ["bash", "survived"]),
        ("#!/bin/bash -e", ["--shell", "zsh"], ["zsh", "survived"]),
    ],
)
def test_selects_shell_by_option_then_shebang(batch, first_line, flags, expected):
    batch.write_jobs(first_line, "echo ${BASH_VERSION+bash} ${ZSH_VERSION+zsh} >ran; false; echo survived >>ran")
    batch.run_jobs(*flags)
    assert batch.read_tokens("ran") == expected


def test_plain_command_matches_bash_behavior(batch):
    for name, text in {"no-interpreter": "[[ a ]] && echo bash", "script": '#!/bin/sh\necho "$# $PWD"'}.items():
        batch.fake.write_executable(name, text)
    batch.write_jobs(
        "./no-interpreter", "./script a  b=c", "printenv PWD", "uname -m", "missing-program", "printf %q a,b"
    )
    function = {"BASH_FUNC_uname%%": "() { echo function; }", "PWD": batch.directory}
    assert batch.run_jobs(env=function).returncode == 1
    logs = [(batch.state_directory / f"logs/{job}.log").read_text().strip() for job in range(1, 7)]
    assert logs[:4] + logs[5:] == ["bash", f"2 {batch.directory}", str(batch.directory), "function", "a\\,b"]
    assert batch.get_field("status") == [0, 0, 0, 0, 127, 0]


def test_runs_single_program_without_shell(batch):
    batch.fake.write_executable("script", '#!/bin/sh\necho $(readlink /proc/$PPID/exe) "$@"')
    batch.write_jobs("./script a # note", "./script 'b' >output 2>&1", "! ./script")
    batch.run_jobs(env={"PWD": batch.directory})
    assert batch.read_tokens("jobs.cuwarden/logs/1.log") == [batch.fake.binary, "a"]
    assert batch.read_tokens("output") == [batch.fake.binary, "b"]
    assert batch.get_field("status") == [0, 0, 1]


def test_applies_setup_lines_to_later_jobs(batch):
    (batch.directory / "output").mkdir()
    lines = ["#!/bin/sh", "save() {", '  echo "$1=$LR" >>results', "}", "export LR=0.5", "cd output", "save a"]
    batch.write_jobs(*lines, "LR=0.7", "save b &&", "  save c # from D:\\runs\\", "save d")
    result = batch.run_jobs()
    assert (result.returncode, batch.read_tokens("output/results")) == (0, ["a=0.5", "b=0.7", "c=0.7", "d=0.7"])
    assert re.search(r"job 1 succeeded after .*: save a\n", result.stdout)
    assert (batch.get_field("command")[0], "cd output" in batch.get_field("setup")[0]) == ("save a", True)

    batch.write_jobs(*lines, "LR=0.9", "save d")
    assert (batch.run_jobs().returncode, batch.read_tokens("output/results")[4:]) == (0, ["d=0.9"])


def test_keeps_results_of_source_lines_after_job_is_appended(batch):
    (batch.directory / "run.sh").write_text("echo $1 >>ran\n")
    batch.write_jobs("source ./run.sh 1", "source ./run.sh 2")
    assert batch.run_jobs().returncode == 0
    append_text(batch, f"echo 3 >>ran; {batch.blocking_command}\n")
    runner = batch.start_runner()
    wait_for_line(runner.stdout, "line 1 remains a job")
    append_text(batch, "echo 4 >>ran\n")
    wait_for_line(runner.stdout, "1 job added")
    batch.unblock_jobs()
    assert (runner.wait(60), batch.read_tokens("ran")) == (0, ["1", "2", "3", "4"])


def test_skips_job_after_failed_setup_line(batch):
    batch.write_jobs("cd missing", "touch ran")
    assert (batch.run_jobs().returncode, (batch.directory / "ran").exists()) == (1, False)
    assert "missing" in (batch.state_directory / "logs/1.log").read_text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["touch ran", "for i in 1 2; do", "touch ran", "done"], "jobs, line 2: the 'for' loop is not closed"),
        (["touch ran", "true &&"], "jobs, line 2: it ends in '&&'"),
        (["#!/usr/bin/env python3", "touch ran"], "jobs, line 1: '#!' names python3"),
        (["#!/missing/bash", "touch ran"], "jobs, line 1: the shell /missing/bash could not be started"),
    ],
)
def test_rejects_incomplete_command(batch, lines, message):
    batch.write_jobs(*lines)
    result = batch.run_jobs()
    assert (result.returncode, (batch.directory / "ran").exists()) == (2, False)
    assert message in result.stderr


def test_parses_gpu_request_among_assignments_and_operators(batch):
    batch.write_jobs(
        "PYTHONPATH=$PWD CUWARDEN_GPU_COUNT=2 printenv CUDA_VISIBLE_DEVICES >both",
        "CUDA_VISIBLE_DEVICES=1 && printenv CUDA_VISIBLE_DEVICES >second",
    )
    assert batch.run_jobs(env={"FAKE_GPUS": 2}).returncode == 0
    assert batch.read_tokens("both")[0].split(",")[1:] == batch.read_tokens("second")


def test_waits_for_newline_of_appended_line(batch):
    batch.write_jobs(f"echo started >ran; {batch.blocking_command}")
    runner = batch.start_runner("--per-gpu", "2")
    batch.wait_for_tokens("ran")
    append_text(batch, "echo >>ran seed-1")
    wait_for_line(runner.stdout, "jobs, line 2: the command may be incomplete")
    append_text(batch, "7\n")
    batch.wait_for_tokens("ran", 2)
    append_text(batch, "echo >>ran never")
    wait_for_line(runner.stdout, "line 3")
    batch.unblock_jobs()
    assert (runner.wait(60), batch.read_tokens("ran")) == (1, ["started", "seed-17"])


def test_runs_unterminated_last_line_unless_file_has_writer(batch):
    writer = batch.fake.start_process(
        "sh", "-c", f"exec >jobs; printf 'echo 1 >>ran\\necho 2 >>ran'; {batch.blocking_command}"
    )
    batch.wait_for_tokens("jobs", 6)
    assert (batch.run_jobs().returncode, batch.read_tokens("ran")) == (1, ["1"])
    batch.unblock_jobs()
    writer.wait(60)
    with (batch.directory / "jobs").open("a"):  # the caller's own descriptor does not count
        assert (batch.run_jobs().returncode, batch.read_tokens("ran")) == (0, ["1", "2"])


def test_resumes_version_1_store_without_rerunning(batch):
    """Version 1 stored each line as a job, and left a request after an expansion in the command."""
    old_commands = ["export A=1", "echo 1 >>ran", "B=$PWD CUWARDEN_GPU_COUNT=2 echo 2 >>ran", "echo 3$A >>ran"]
    batch.write_jobs("true", "true", "true", "false")
    batch.run_jobs()
    with closing(sqlite3.connect(batch.state_directory / "store.db")) as store, store:
        store.executemany("UPDATE commands SET command = ?2 WHERE job = ?1", enumerate(old_commands, 1))
        store.execute("UPDATE setup SET resume = 'cuwarden batch jobs'")
        store.execute("PRAGMA user_version=1")
    batch.write_jobs(*old_commands)
    batch.fake.env["FAKE_GPUS"] = "2"
    assert (
        run_suggested_command(batch, batch.fake.run_cuwarden("batch", "status").stdout, "After a fix: ").returncode == 0
    )
    assert (batch.read_tokens("ran"), batch.get_field("id"), batch.get_field("attempts")) == (
        ["31"],
        [2, 3, 4],
        [1, 1, 2],
    )


@pytest.mark.parametrize("from_stdin", [False, True])
def test_suggested_commands_work_from_any_directory(batch, from_stdin):
    directory = batch.directory / "it's $HOME"
    directory.mkdir()
    crash = batch.format_steps("fault far_read", "sync")
    text = f"echo $CUDA_VISIBLE_DEVICES >>ran; [ -e fixed ]\n[ -e fixed ] || {crash}\n"
    (directory / "my jobs").write_text(text)
    batch.fake.env["FAKE_GPUS"] = "2"
    arguments = ["-" if from_stdin else "my jobs", "--out", "reports"]
    output = batch.fake.run_cuwarden(
        "batch", *arguments, cwd=directory, input=text, env={"CUDA_VISIBLE_DEVICES": 1}
    ).stdout
    assert "load_at" in run_suggested_command(batch, output, "job 2; ").stdout
    assert run_suggested_command(batch, output.replace("; see ", "; cat "), "job 1; ").returncode == 0
    assert (
        "job 2 crashed"
        in run_suggested_command(batch, batch.fake.run_cuwarden("batch", "cancel", "9").stderr, "them: ").stdout
    )
    (directory / "fixed").touch()
    assert run_suggested_command(batch, output, "After a fix: ").returncode == 0
    first_gpu, second_gpu = (directory / "ran").read_text().split()
    assert first_gpu == second_gpu


def test_command_suggested_in_log_works_from_any_directory(batch):
    batch.write_jobs("echo x >>ran; " + batch.format_steps("fault far_read", "sync"))
    batch.run_jobs("--no-dump")
    run_suggested_command(batch, (batch.state_directory / "logs/1.log").read_text(), "Next: ")
    assert batch.read_tokens("ran") == ["x", "x"]


def test_separates_job_files_with_same_name(batch):
    for name, last_line in (("a", "exit 1"), ("b", "true")):
        (batch.directory / name).mkdir()
        (batch.directory / name / "jobs").write_text(f"echo x >>ran\n{last_line}\n")
    for path in ("a/jobs", "b/jobs", "a/jobs", batch.directory / "b/jobs"):
        batch.fake.run_cuwarden("batch", path)
    assert batch.read_tokens("ran") == ["x", "x"]
    batch.fake.run_cuwarden("batch", input="true")
    assert "1 failed" in batch.fake.run_cuwarden("batch", "status", "a/jobs").stdout
    assert "2 succeeded" in batch.fake.run_cuwarden("batch", "status", batch.directory / "b/jobs", cwd="/").stdout
    missing = batch.fake.run_cuwarden("batch", "status", "missing")
    assert (missing.returncode, "no batch of missing" in missing.stderr) == (2, True)


def test_status_accepts_state_as_separate_argument(batch):
    batch.write_jobs("true", "false")
    batch.run_jobs()
    status = batch.fake.run_json("batch", "status", "--jobs", "failed")
    assert [job["id"] for job in status["jobs"]] == [2]


@pytest.mark.parametrize(
    "setup",
    [
        "source env.sh > setup.log 2>&1",
        'export VALUE=set; echo "VALUE is $VALUE"',
        'eval "$(echo export VALUE=set)"',
        "if [ -f env.sh ]; then export VALUE=set; else echo none; fi",
        "VALUE=set\n[ -f missing.sh ] && source missing.sh",
    ],
)
def test_applies_setup_line_as_script_would(batch, setup):
    (batch.directory / "env.sh").write_text("export VALUE=set\n")
    batch.write_jobs(setup, "echo $VALUE >>values")
    assert batch.run_jobs().returncode == 0
    assert (batch.read_tokens("values"), batch.get_field("state")) == (["set"], ["succeeded"])


def test_applies_set_e_inside_sourced_file(batch):
    (batch.directory / "env.sh").write_text("cd /nonexistent\nexport A=1\n")
    batch.write_jobs("set -e", "source env.sh", "echo ran >>values")
    assert (batch.run_jobs().returncode, batch.read_tokens("values")) == (1, [])


@pytest.mark.parametrize(
    "lines",
    [
        ["source env.sh", "CUDA_VISIBLE_DEVICES=1 printenv CUDA_VISIBLE_DEVICES >values"],
        ['export CUDA_VISIBLE_DEVICES=""', "export CUDA_VISIBLE_DEVICES=1", "printenv CUDA_VISIBLE_DEVICES >values"],
    ],
)
def test_gpu_request_overrides_earlier_setup_lines(batch, lines):
    (batch.directory / "env.sh").write_text("export CUDA_VISIBLE_DEVICES=0\n")
    batch.write_jobs(*lines, "CUDA_VISIBLE_DEVICES=1 sh -c 'echo $CUDA_VISIBLE_DEVICES' >>values")
    assert batch.run_jobs(env={"FAKE_GPUS": 2}).returncode == 0
    assert [value[:4] for value in batch.read_tokens("values")] == ["GPU-"] * 2
