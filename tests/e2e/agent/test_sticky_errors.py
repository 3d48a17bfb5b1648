"""The agent and `explain` agree on which CUDA errors are sticky."""

import pytest
from output import unwrap_text


@pytest.mark.parametrize("error", [226, 810, 911])
def test_exits_with_70_after_ignored_sticky_error(fake, error):
    result = fake.run_steps("ignore-errors", f"launch fail {error}", "sync")
    assert (result.returncode, fake.read_findings()[0]["error"]) == (70, error)


def test_external_device_error_from_allocation_is_not_sticky(fake):
    result = fake.run_steps("ignore-errors", "alloc a", "launch empty", "sync", env={"FAKE_FAIL_cuMemAlloc": 911})
    assert result.returncode == 0 and "error 911" in result.stdout


@pytest.mark.parametrize(
    "name, error",
    [("226", 226), ("CUDA_ERROR_CONTAINED", 226), ("cudaErrorContained", 226), ("810", 810), ("911", 911)],
)
def test_explain_recognizes_each_sticky_error(fake, name, error):
    text = unwrap_text(fake.run_cuwarden("explain", name).stdout)
    assert f"CUDA error {error}" in text and "Every later CUDA call" in text
