"""Enabling core dumps masks no fault: the program gets its error, and cuwarden reports it."""

import pytest

# Lengthens the fake driver's race windows, so that a loaded machine cannot miss them.
SLOW = {"FAKE_SLOWDOWN": 4}
SYNCHRONIZING_STEPS = [["sync"], ["sync stream"], ["sync event"], ["query"], ["query event"], ["print a"], ["free a"]]


@pytest.mark.parametrize("steps", SYNCHRONIZING_STEPS, ids=" ".join)
@pytest.mark.parametrize("fault", ["far_read", "far_write"])
def test_fails_call_that_spans_fault(fake, fault, steps):
    result = fake.run_steps("alloc a", f"fault {fault}", *steps, "say leaked", env=SLOW)
    assert "error 700" in result.stdout + result.stderr
    assert "leaked" not in result.stdout and "holds" not in result.stdout
    assert fake.read_error_finding()["line"] == {"far_read": 20, "far_write": 16}[fault]


@pytest.mark.parametrize("queues", ["8", "1"])
@pytest.mark.parametrize(
    "steps",
    [
        ["stream", "fault far_write", "record", "stream", "wait-event", "sync stream"],
        ["stream blocking", "fault far_write", "print a"],
        ["stream", "fault far_write", "sleep 100", "sync event"],
        ["per-thread", "fault far_write", "sync stream"],
    ],
    ids=["through an event", "through the legacy stream", "long after", "per-thread stream"],
)
def test_reports_last_store_fault_on_every_dependent_wait(fake, steps, queues):
    fake.program = fake.dlopen_program
    result = fake.run_steps("alloc a", *steps, "say leaked", env={**SLOW, "CUDA_DEVICE_MAX_CONNECTIONS": queues})
    assert result.returncode == 1 and "leaked" not in result.stdout


def test_skips_host_function_after_fault(fake):
    result = fake.run_steps("fault far_write", "host-function", "sleep 100", "_exit 0", env={"FAKE_SLOWDOWN": 10})
    assert "a host function ran" not in result.stdout


@pytest.mark.parametrize("final_steps", [[], ["reset"]], ids=["exit", "reset"])
@pytest.mark.parametrize("slowdown", [1, 20], ids=["idle driver", "busy driver"])
def test_reports_last_store_fault_without_wait(fake, final_steps, slowdown):
    assert fake.run_steps("fault far_write", *final_steps, env={"FAKE_SLOWDOWN": slowdown}).returncode == 70
    assert fake.read_error_finding()["kernel"] == "store_at"


def test_preserves_assertion_error_code(fake):
    result = fake.run_steps("fault assert", "sync")
    assert "error 710" in result.stdout + result.stderr


def test_kills_process_with_peers_before_queued_work(fake):
    steps = "alloc a", "export a handle", "fault far_read", "launch announce", "sync"
    result = fake.run_steps(*steps, env={"FAKE_SLOWDOWN": 40})
    assert result.returncode == -9 and "a kernel ran" not in result.stdout
    assert fake.read_error_finding()["kernel"] == "load_at"


def test_kills_process_that_polls_pinned_memory(fake):
    steps = "alloc flag 4 pinned", "fault far_read", "launch fill flag 1", "sleep 20000", "peek flag"
    result = fake.run_steps(*steps, env=SLOW)
    assert result.returncode == -9 and "host sees" not in result.stdout


def test_drains_dump_after_session_removal(fake):
    script = f'(until [ -e up ]; do sleep .02; done; rm -r "$CUWARDEN_SESSION"; touch gone) & {fake.program} "$@"'
    steps = "alloc a", "touch up", "await gone", "fault far_write", "sync", "say leaked"
    result = fake.run_cuwarden("run", "--", "sh", "-c", script, "sh", *steps)
    assert "error 700" in result.stdout + result.stderr and "leaked" not in result.stdout


@pytest.mark.parametrize(
    "env",
    [{"FAKE_MPS": 1}, {"FAKE_CUDA_VERSION": 12020}, {"CUDA_COREDUMP_FILE": "mine"}, {"CUDA_INJECTION64_PATH": "tool"}],
    ids=lambda env: next(iter(env)),
)
def test_disables_dumps_in_incompatible_environment(fake, env):
    result = fake.run_steps("fault far_read", "sync", env={**env, "FAKE_LOG": fake.directory / "calls"})
    assert "cuCoredump" not in (fake.directory / "calls").read_text()
    assert result.returncode == 1 and "load_at" in result.stderr


def test_fault_leaves_other_gpu_usable(fake):
    steps = "ignore-errors", "gpu 1", "fault far_read", "sync", "gpu 0", "alloc c", "launch fill c 1", "print c"
    result = fake.run_steps(*steps, env={"FAKE_GPUS": 2})
    assert result.returncode == 70 and "c holds 1" in result.stdout


def test_kernel_free_graph_does_not_fence_previous_kernel(fake):
    graph = "alloc a", "alloc p 4 pinned", "capture", "copy p a", "instantiate", "replay", "sync"
    steps = *graph, "fault far_write", "sleep 200", "replay", "sync stream", "say leaked"
    assert "leaked" not in fake.run_steps(*steps, env={"FAKE_SLOWDOWN": 20}).stdout


def test_traces_context_after_concurrent_releases(fake):
    steps = "alloc a", "threads 2", "gpu 0", "release", "end", "fault far_write", "sync", "say leaked"
    result = fake.run_steps(*steps, env={"FAKE_STUCK_cuDevicePrimaryCtxRelease": 200})
    assert result.returncode == 1 and "leaked" not in result.stdout


def test_attributes_fault_to_blocking_launch(fake):
    env = {"CUDA_LAUNCH_BLOCKING": 1, "FAKE_FAIL_cuLaunchKernel": 700}
    fake.run_steps("launch fill a 1", flags=["--no-dump"], env=env)
    assert fake.read_error_finding()["kernel"] == "fill"


def test_fails_wait_after_fault_in_exit_handler(fake):
    result = fake.run_steps("at-exit", "ignore-errors", "fault far_read", "print a", "end", "alloc a")
    assert "error 700" in result.stdout and "holds" not in result.stdout
