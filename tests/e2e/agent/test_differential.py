"""tests/differential on the fake driver: cuwarden changes no result, and exposes no work queued after a fault."""

import pytest
from fake_machine import BUILD

PROGRAM = BUILD / "gpu-cases/differential"
MODES = {"native": None, "run": [], "guard": ["--guard"]}
# One thread with an odd seed, and three with an even one.
SEEDS = [1, 2]
# A time-sliced GPU delays the agent's barriers. With one hardware queue they always go into the program's streams.
MACHINES = {
    "alone": {},
    "time-sliced": {"FAKE_BARRIER_DELAY_MS": 5},
    "one queue": {"FAKE_BARRIER_DELAY_MS": 3, "CUDA_DEVICE_MAX_CONNECTIONS": 1},
}


def run_differential(fake, mode, *arguments, env):
    wrapper = [] if MODES[mode] is None else [fake.binary, "run", "--out", fake.output_directory, *MODES[mode], "--"]
    return fake.run_command(*wrapper, PROGRAM, *arguments, env=env)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("mode", "machine"),
    [("native", "alone"), *((mode, machine) for mode in ("run", "guard") for machine in MACHINES)],
)
def test_preserves_native_results(fake, mode, machine, seed):
    result = run_differential(fake, mode, seed, 10_000, 2, env=MACHINES[machine])
    assert result.returncode == 0 and "last status: 0" in result.stdout, result.stdout
    assert mode == "native" or fake.read_findings() == []


@pytest.mark.parametrize("seed", range(1, 7))
@pytest.mark.parametrize("fault", ["store", "load"])
@pytest.mark.parametrize("mode", ["native", "run"])
def test_hides_work_queued_after_fault(fake, mode, fault, seed):
    result = run_differential(fake, mode, seed, 1000, 20, fault, env={"FAKE_SLOWDOWN": 4})
    assert "violation" not in result.stdout
    # Kernels write host memory where the seed is a multiple of 3, for which a process may be killed.
    assert "last status: 700" in result.stdout or (mode, seed % 3, result.returncode) == ("run", 0, -9)
