"""The exit barriers that --guard adds to kernels."""

import re

import pytest
from fake_machine import BUILD

FATBIN = BUILD / "tests/unit/code/built/kernels.fatbin"


def parse_barrier_count(result):
    assert result.returncode == 0, result.stderr
    (count,) = re.findall(r"\d+", result.stdout)
    return int(count)


@pytest.mark.parametrize("launch", ["launch", "launch-ex"])
def test_only_guard_adds_barriers(fake, launch):
    steps = [f"code {FATBIN}", f"{launch} count_barriers", "sync"]
    assert parse_barrier_count(fake.run_steps(*steps)) == 0
    assert parse_barrier_count(fake.run_steps(*steps, flags=["--guard"])) >= 8


def test_loads_original_module_if_rewritten_one_is_rejected(fake):
    steps = [f"code {FATBIN}", "launch count_barriers", "sync"]
    result = fake.run_steps(*steps, flags=["--guard"], env={"FAKE_FAIL_cuModuleLoadDataEx": 200})
    assert parse_barrier_count(result) == 0
    assert result.stderr == ""
