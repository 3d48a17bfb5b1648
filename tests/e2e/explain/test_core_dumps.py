"""`cuwarden explain` on standalone core dumps."""

import json
import subprocess

import pytest

# From the fixtures' README: kernel, line, access, block, thread, address.
DUMPS = {
    "chase": ("chase", 25, "read", 6, 9, 0x10),
    "misaligned": ("misaligned", 29, "write", 6, 9, 0x7FB927E00C25),
    "shared": ("shared_overflow", 33, "write", 0, 77, None),
    "assert": ("failed_assert", 38, None, 6, 9, None),
    "far_read": ("load_at", 20, "read", 6, 9, 0x7F87CBE00000),
    "fenced_read": ("load_at", 20, "read", 6, 9, 0x7F6216C00000),
    "far_write": ("store_at", 16, "write", None, None, None),
    "fenced_write": ("store_at", 16, "write", None, None, None),
    "full_grid": ("store_at", 16, "write", None, None, None),
    "fenced_write_errbar": ("store_at", 16, "write", 6, 9, 0x7F3100C00000),
    "full_grid_errbar": ("store_at", 16, "write", 78128, 9, 0x80068BE00000),
}


@pytest.mark.parametrize("name", DUMPS)
def test_locates_fault_in_standalone_dump(fake, name):
    kernel, line, access, block, thread, address = DUMPS[name]
    [finding] = fake.run_explain(fake.fixtures / f"dumps/{name}.core")["findings"]
    assert (finding["kernel"], finding["line"], finding.get("access")) == (kernel, line, access)
    assert finding["file"].endswith(".cu")
    assert finding.get("block") == (None if block is None else [block, 0, 0])
    assert finding.get("thread") == (None if thread is None else [thread, 0, 0])
    assert finding.get("address") == (address and hex(address))


def test_groups_threads_of_hung_kernel(fake):
    text = fake.run_cuwarden("explain", fake.fixtures / "dumps/hang.core").stdout
    assert "1 thread spins at line 46; 63 wait at the barrier on line 48." in text
    assert text.splitlines()[-1].startswith("  Next: cuwarden ")


def test_reads_dump_from_pipe(fake):
    with subprocess.Popen(["cat", fake.fixtures / "dumps/chase.core"], stdout=subprocess.PIPE) as source:
        assert fake.run_explain("-", stdin=source.stdout)["findings"][0]["kind"] == "null-pointer"


@pytest.mark.parametrize("fraction", [0.0001, 0.1, 0.5, 0.9, 0.999])
def test_handles_truncated_dump(fake, fraction):
    content = (fake.fixtures / "dumps/chase.core").read_bytes()
    (fake.directory / "cut.core").write_bytes(content[: int(len(content) * fraction)])
    result = fake.run_cuwarden("explain", "cut.core", "--json")
    if result.returncode == 0:
        assert all(finding.get("line", 25) == 25 for finding in json.loads(result.stdout)["findings"])
    else:
        assert (result.returncode, result.stdout) == (2, "")
        assert "cut.core" in result.stderr
