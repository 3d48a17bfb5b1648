"""Usage: manual.py CUWARDEN PAGE. Writes the man page, with its commands and options taken from --help."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

DESCRIPTION_COLUMN = 30


def read_output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def escape_roff(text: str) -> str:
    return "\\&" + text.strip().replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")


def format_argument(entry: str) -> Iterator[str]:
    term, wrapped, description = entry.partition("\n")
    if not wrapped:
        term, description = entry[:DESCRIPTION_COLUMN], entry[DESCRIPTION_COLUMN:]
    term = re.sub(r" (Excludes|Needs): .*|:[A-Z]+| TEXT| UINT| REQUIRED", "", term)
    term = re.sub(r"\{\w+\} :(\{.*\})", r"[=\1]", term)  # a flag that may take a value
    yield from (".TP", ".B " + escape_roff(term.replace(" :{", " {").replace(",-", ", -")), escape_roff(description))


def format_subcommands(*command: str) -> Iterator[str]:
    for name in re.findall(r"^  ([a-z][a-z-]*)  ", read_output(*command, "--help"), re.MULTILINE):
        text = read_output(*command, name, "--help")
        summary, usage, *entries = re.split(rf"\n+(?! {{{DESCRIPTION_COLUMN}}})", text.strip())
        yield from (".SS " + escape_roff(usage.removeprefix("Usage:")), escape_roff(summary + "."))
        heading = ""
        for entry in entries:
            if not entry.startswith(" ") and entry.endswith(":"):
                heading = entry
            elif not entry.startswith(" "):
                yield from (".PP", escape_roff(entry))
            elif heading != "Subcommands:" and "--help" not in entry:
                yield from format_argument(entry)
        yield from format_subcommands(*command, name)


def main(cuwarden: str, page: str) -> None:
    template = Path(__file__).with_name("cuwarden.1.in").read_text()
    template = template.replace("@VERSION@", read_output(cuwarden, "--version").strip())
    Path(page).write_text(template.replace("@COMMANDS@", "\n".join(format_subcommands(cuwarden))))


if __name__ == "__main__":
    main(*sys.argv[1:])
