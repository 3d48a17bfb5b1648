"""Parses the cases and their expectations from the source files."""

import re
from dataclasses import dataclass
from pathlib import Path

CASES_DIRECTORY = Path(__file__).resolve().parent / "cases"
CASE_PATTERN = re.compile(r"(?://|#) expect (\S+)(.*)\n(?:CASE\(|def case_)(\w+)")
DEFAULTS_PATTERN = re.compile(r"(?://|#) every case:(.*)")
MARK_PATTERN = re.compile(r"(?://|#) @(\w+)$")


@dataclass
class Case:
    name: str
    source: Path
    expected: dict[str, str]
    marks: dict[str, tuple[str, int]]  # file name and line number

    @property
    def family(self) -> str:
        return self.source.parent.name

    @property
    def is_python(self) -> bool:
        return self.source.suffix == ".py"

    @property
    def group(self) -> str:
        return self.expected.get("group", ("py-" if self.is_python else "") + self.family)


def parse_pairs(text: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in text.split())


def find_marks(source: Path, lines: range = range(1 << 30)) -> dict[str, tuple[str, int]]:
    numbered = enumerate(source.read_text().splitlines(), 1)
    return {
        mark[1]: (source.name, line) for line, text in numbered if line in lines and (mark := MARK_PATTERN.search(text))
    }


def read_cases(source: Path, shared_marks: dict[str, tuple[str, int]]) -> list[Case]:
    """A case has its own marks, those above the file's first case, and those of the shared kernels."""
    text = source.read_text()
    defaults = parse_pairs(" ".join(DEFAULTS_PATTERN.findall(text)))
    matches = list(CASE_PATTERN.finditer(text))
    starts = [text.count("\n", 0, match.start()) + 1 for match in matches] + [1 << 30]
    common = shared_marks | find_marks(source, range(starts[0]))
    return [
        Case(
            match[3],
            source,
            defaults | parse_pairs(match[2]) | {"kind": match[1]},
            common | find_marks(source, range(*span)),
        )
        for match, span in zip(matches, zip(starts, starts[1:]))
    ]


def list_cases() -> list[Case]:
    shared = {
        name: location for path in CASES_DIRECTORY.glob("*kernels.*") for name, location in find_marks(path).items()
    }
    sources = sorted(path for path in CASES_DIRECTORY.glob("*/*") if path.suffix in (".cu", ".py"))
    return [case for source in sources for case in read_cases(source, shared)]
