"""The agent does not change the behavior of a correct program."""

import resource

import pytest
from output import remove_guard_coverage


@pytest.mark.usefixtures("each_link_mode")
@pytest.mark.parametrize("flags", [[], ["--guard"], ["--hang-timeout", "1m"]], ids=str)
def test_preserves_behavior_of_correct_program(fake, flags):
    steps = [
        *["alloc a 1000", "alloc p 64 pinned", "alloc m 64 managed", "alloc v 2097152 mapped", "range a"],
        *["threads 4", "stream", "repeat 200", "launch fill a 250", "record", "end", "sync event", "end"],
        *["capture", "launch-ex fill a 250", "instantiate", "replay", "query", "print a", "copy p a", "sync", "peek p"],
        *["fork", "say child", "end", "wait", "free a", "free p pinned", "reset", "alloc d", "set d 0", "print d"],
    ]
    native, supervised = fake.run_native(*steps), fake.run_steps(*steps, flags=flags)
    assert native.returncode == 0
    assert (supervised.returncode, supervised.stdout, remove_guard_coverage(supervised.stderr)) == (
        0,
        native.stdout,
        "",
    )


def test_limits_progress_events_and_skips_captures(fake):
    steps = "stream", "launch busy 300", "repeat 2000", "launch empty", "end", "sync", "touch t"
    capture = "capture", "launch empty", "sleep 200", "launch empty", "instantiate", "replay", "sync"
    assert fake.run_steps(*steps, *capture, env={"FAKE_LOG": fake.directory / "calls"}).returncode == 0
    assert 0 < (fake.directory / "calls").read_text().count("cuEventRecord") < 200


def test_long_wait_sleeps_unless_spin_is_requested(fake):
    def uses_polling(*flags):
        log = fake.directory / f"calls{len(flags)}"
        assert fake.run_steps("launch busy 100", "sync stream", flags=flags, env={"FAKE_LOG": log}).returncode == 0
        return "cuCtxGetFlags" in log.read_text()

    assert uses_polling() and not uses_polling("--wait=spin")


def test_survives_file_size_limit(fake):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = fake.run_steps("launch fill a 1", "print a", preexec_fn=limit_file_size)
    assert (result.returncode, result.stdout) == (0, "a holds 1\n")


def test_capture_survives_destruction_of_joined_stream(fake):
    branch = "record", "stream", "wait-event", "launch empty", "record", "destroy-stream", "wait-event"
    steps = "alloc a", "capture", *branch, "launch fill a 1", "sleep 300", "instantiate", "replay", "sync", "print a"
    result = fake.run_steps(*steps)
    assert (result.returncode, result.stdout) == (0, "a holds 1\n")


def test_accepts_remapped_address_in_graph(fake):
    graph = "alloc a 2097152 mapped", "capture", "launch fill a 1", "instantiate"
    result = fake.run_steps(*graph, "remap a 2097152", "replay", "sync", "print a")
    assert (result.returncode, result.stdout, result.stderr) == (0, "a holds 1\n", "")


@pytest.mark.parametrize("flags", [[], ["--guard"], ["--hang-timeout", "1m"]], ids=str)
@pytest.mark.parametrize("default", [[], ["per-thread"]], ids=["legacy", "per-thread"])
def test_handles_short_lived_threads_and_streams(fake, flags, default):
    fake.program = fake.dlopen_program
    work = "launch busy 1", "record", "alloc t 1024 async", "wait-event", "query event"
    own_stream = "stream", *work, "destroy-stream"
    thread = "gpu 0", "repeat 10", *own_stream, *work, "sync stream", "sync", "end", "launch empty"
    result = fake.run_steps(*default, "gpu 0", "repeat 3", "threads 4", *thread, "end", "end", "sync", flags=flags)
    assert (result.returncode, result.stdout, remove_guard_coverage(result.stderr)) == (0, "", "")
