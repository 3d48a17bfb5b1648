"""Helpers for matching the text that cuwarden prints."""

import re


def remove_guard_coverage(stderr):
    """Removes the line that --guard prints when its coverage is incomplete, even for a correct program."""
    return re.sub(r"(?m)^cuwarden: --guard fully covered .*\n", "", stderr)


def unwrap_text(text):
    """Joins wrapped lines, so that a phrase matches wherever the line breaks fall."""
    return " ".join(text.split())


def wait_for_line(stream, expected):
    """Reads `stream` up to the first line that contains `expected`."""
    assert any(expected in line for line in iter(stream.readline, "")), f"no line contains {expected!r}"
