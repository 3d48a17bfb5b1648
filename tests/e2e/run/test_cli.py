"""Behavior common to all commands: help, usage errors and output errors."""

import re

import pytest


def test_help_accepts_command_name(fake):
    assert fake.run_cuwarden("help", "run").stdout == fake.run_cuwarden("run", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "expected_text"),
    [
        (["run", "--gpu", "", "--", "true"], 125, "--gpu: the value is empty"),
        (["run", "--out", "", "--", "true"], 125, "--out: the value is empty"),
        (["run", "--guard", "front", "--", "true"], 125, "--guard=front"),
        (["run", "--slice", "100ms", "--", "true"], 125, "--slice=100ms"),
        (["run", "--use-quarantined=false", "--", "true"], 125, "use-quarantined"),
        (["inspect", "x"], 2, "PID"),
        (["inspect", "99999999999"], 2, "PID"),
        (["history", "--last", "1.5"], 2, "--last"),
    ],
)
def test_rejects_invalid_arguments_with_short_message(fake, arguments, status, expected_text):
    result = fake.run_cuwarden(*arguments)
    assert result.returncode == status and expected_text in result.stderr and len(result.stderr) < 200


@pytest.mark.parametrize("command", ["run", "batch", "batch status", "batch cancel", "check", "recover", "history"])
def test_rejects_option_without_value(fake, command):
    help_text = fake.run_cuwarden(*command.split(), "--help").stdout
    options = re.findall(r"^  (?:-\w,)?(--[\w-]+)(?:,--[\w-]+)? (?!Needs|Excludes)\S", help_text, re.MULTILINE)
    assert options
    for option in options:
        for next_argument in ["--"] if option == "--sbatch" else ["--", "--out=x"]:
            result = fake.run_cuwarden(*command.split(), option, next_argument, "1")
            assert result.returncode in (2, 125) and f"a value is required before {next_argument}" in result.stderr, (
                option
            )
    assert list(fake.directory.iterdir()) == []


def test_parses_duration_with_several_units(fake):
    result = fake.run_cuwarden("run", "--hang-timeout", "1h30m", "--", "true")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("command", "status"), [("history", 1), ("status", 3), ("check", 3)])
def test_fails_if_output_cannot_be_written(fake, command, status):
    with open("/dev/full", "w") as full:
        result = fake.run_cuwarden(command, "--json", stdout=full)
    assert result.returncode == status and "No space left" in result.stderr


def test_does_not_report_helpers_as_untraced(fake):
    result = fake.run_cuwarden("run", "--", fake.binary, "check", env={"FAKE_STUCK_cuMemAlloc": 100})
    assert (result.returncode, result.stderr) == (0, "")


def test_recognizes_error_text_with_non_breaking_spaces(fake):
    pasted = fake.run_cuwarden("explain", "unspecified\u00a0launch\u00a0failure")
    assert (pasted.returncode, pasted.stdout) == (0, fake.run_cuwarden("explain", "unspecified launch failure").stdout)
