"""The man page and the shell completions, which are generated from --help."""

import os
import pty
import re
import select
import subprocess

import pytest
from fake_machine import BUILD, ROOT

BASH = """
source {root}/packaging/cuwarden.bash
bind 'set show-all-if-ambiguous on'
"""
ZSH = """
mkdir functions; ln -s {root}/packaging/cuwarden.zsh functions/_cuwarden
fpath=($PWD/functions $fpath); autoload -U compinit; compinit -u -D
"""


def test_man_page_lists_every_option(fake):
    sections = (BUILD / "cuwarden.1").read_text().replace("\\-", "-").replace("\\&", "").split(".SS cuwarden ")[1:]
    commands = re.findall(r"^  (\w+)", fake.run_cuwarden("--help").stdout, re.MULTILINE)
    assert "run" in commands
    for command in [*commands, "batch status"]:
        (section,) = (text for text in sections if text.startswith(f"{command} ["))
        terms = " ".join(re.findall(r"^\.B (.*)", section, re.MULTILINE))
        options = re.findall(
            r"^  (?:-\w,)?(--[\w-]+)", fake.run_cuwarden(*command.split(), "--help").stdout, re.MULTILINE
        )
        assert [option for option in options if option not in terms] == ["--help"]


@pytest.mark.parametrize(("shell", "setup"), [("bash --norc", BASH), ("zsh -f", ZSH)], ids=["bash", "zsh"])
def test_tab_completes_commands_options_and_files(fake, python_path, shell, setup):
    (fake.directory / "setup").write_text(setup.format(root=ROOT))
    (fake.directory / "kernel.log").touch()
    master_fd, slave_fd = pty.openpty()
    streams = dict(stdin=slave_fd, stdout=slave_fd, stderr=subprocess.STDOUT)
    fake.start_process(
        "setsid",
        "--ctty",
        *shell.split(),
        env={"TERM": "xterm", "EDITOR": "emacs", "VISUAL": "emacs"},
        start_new_session=False,
        **streams,
    )

    def send_keys(keys, expected):
        os.write(master_fd, keys.encode())
        output = ""
        while expected not in output:
            assert select.select([master_fd], [], [], 30)[0], f"{keys!r} gave {output!r}"
            output += os.read(master_fd, 4096).decode()

    send_keys("source ./setup; echo $((6 * 7))ready\n", "42ready")
    for typed, completed in {
        "ex": "explain",
        "run --hang": "run --hang-timeout",
        "run --no-dump --gua": "run --no-dump --guard",
        "batch can": "batch cancel",
        "batch status --js": "batch status --json",
        "history --la": "history --last",
        "explain kern": "explain kernel.log",
    }.items():
        # Ctrl-A moves to the start of the line, so that the shell prints the command instead of running it.
        send_keys(f"cuwarden {typed}\t\x01printf '%s;' \n", f"cuwarden;{completed.replace(' ', ';')};")
    os.close(master_fd)
    os.close(slave_fd)
