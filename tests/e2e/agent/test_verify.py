"""--verify-kernels on the fake driver. It analyzes real GPU code, but kernels/verify.cpp is what executes."""

import os

import pytest
from fake_machine import BUILD, ROOT
from memory_calls import run_program
from output import unwrap_text

SOURCE = ROOT / "tests/fixtures/code/kernel_properties.cu"
CODE = f"code {BUILD}/kernel_properties/sm_90.cubin"


def run_verified(fake, *steps, rate="=1", flags=(), code=CODE, **options):
    result = fake.run_steps(code, *steps, flags=[f"--verify-kernels{rate}", *flags], **options)
    result.report = fake.read_report()
    result.checked = result.report.get("verified", {}).get("checked", 0)
    result.skipped = result.report.get("verified", {}).get("skipped", {})
    return result


def enable_bit_flip(fake, launch):
    (fake.directory / "libwrapped-driver.so").symlink_to(BUILD / "fake/libcuda.so.1")
    path = os.pathsep.join([str(BUILD / "bit-flip"), str(fake.directory), fake.env["LD_LIBRARY_PATH"]])
    return dict(LD_LIBRARY_PATH=path, FLIP_KERNEL="add_one", FLIP_LAUNCH=launch, FLIP_OFFSET=300_000)


@pytest.mark.parametrize("launch", ["launch", "launch-ex"])
def test_repeats_launch_without_repeating_effects(fake, each_link_mode, launch):
    result = run_verified(fake, "repeat 5", f"{launch} add_one a", "end", "print a")
    assert (result.returncode, result.stdout, result.stderr) == (0, "a holds 5\n", "")
    assert result.report["verified"] == {"checked": 5, "differed": 0, "skipped": {}}


@pytest.mark.parametrize("kind", ["async", "mapped", "managed"])
def test_verifies_async_mapped_and_managed_memory(fake, kind):
    result = run_verified(fake, f"alloc a 2097152 {kind}", "launch add_one a", "print a")
    assert (result.stdout, result.checked) == ("a holds 1\n", 1)


@pytest.mark.parametrize("build", ["sm_90", "sm_75"])
def test_reports_race_with_line(fake, build):
    result = run_verified(
        fake, "launch count_up a+64", "sync", rate="", code=f"code {BUILD}/kernel_properties/{build}.cubin"
    )
    [finding] = fake.read_findings()
    line = SOURCE.read_text().split("// @count_up")[0].count("\n") + 1
    assert result.returncode == 70
    assert (finding["kind"], finding["severity"], finding["cause"]) == ("irreproducible", "error", "race")
    assert (finding["kernel"], finding["file"], finding["line"]) == ("count_up", str(SOURCE), line)
    assert (finding["buffer"]["offset"], finding["buffer"]["argument"]) == (64, 1)
    assert finding["values"] == ["0x3f800000", "0x40000000"]
    assert "(*number)++" in result.stderr and "Self-test afterwards" in result.stderr
    assert result.stderr.count("Next:") == 1
    assert fake.run_json("explain", fake.output_directory)["findings"] == [finding]


def test_reports_no_line_for_race_without_update(fake):
    result = run_verified(fake, "launch omit_barrier a")
    assert result.returncode == 70 and "__syncthreads" in result.stderr
    assert "line" not in fake.read_findings()[0]
    assert "Next: cuwarden run --sanitize -- " in result.stderr


def test_reports_mismatch_once_while_job_runs(fake):
    steps = CODE, "launch count_up a", "await go", "launch count_up a"
    job = fake.start_process(fake.binary, "run", "--verify-kernels=1", "--", fake.program, *steps)
    assert "count_up gave different results" in job.stderr.readline()
    (fake.directory / "go").touch()
    rest = unwrap_text(job.stderr.read())
    assert "different results from" not in rest and "checked 2 launches, and 2 differed" in rest
    assert job.wait() == 70


@pytest.mark.parametrize("execution", [5, 6])
def test_attributes_bit_flip_to_hardware_and_keeps_majority_result(fake, execution):
    steps = "alloc a 1000000", "repeat 5", "launch add_one a", "end", "print a", "print a+300000"
    result = run_verified(fake, *steps, env=enable_bit_flip(fake, execution))
    [finding] = fake.read_findings()
    assert (result.returncode, result.stdout) == (70, "a holds 5\na+300000 holds 0\n")
    assert (finding["cause"], finding["launch"], finding["buffer"]["offset"]) == ("hardware", 3, 300_000)
    assert sorted(finding["values"]) == ["0x00000000", "0x00000020"]
    assert "one bit" in result.stderr and result.report["next"] == "cuwarden check --level burn"


def test_reports_failed_self_test_with_mismatch(fake):
    (fake.directory / "defect-0").write_text("wrong")
    run_verified(fake, "launch omit_barrier a", env={"FAKE_SYSTEM": fake.directory})
    assert {finding["kind"] for finding in fake.read_findings()} == {"irreproducible", "gpu-faulty"}


@pytest.mark.parametrize(("kernel", "cause"), [("add_atomically", "atomics"), ("read_clock", "clock")])
def test_reports_expected_nondeterminism_as_note(fake, kernel, cause):
    result = run_verified(fake, f"launch {kernel} a")
    assert result.returncode == 0
    assert [(finding["severity"], finding["cause"]) for finding in fake.read_findings()] == [("note", cause)]


def test_follows_pointers_in_device_memory(fake):
    result = run_verified(fake, "launch keep_pointer table a", "launch add_through table", "print a")
    assert (result.stdout, result.checked) == ("a holds 1\n", 2)


@pytest.mark.parametrize(
    ("steps", "skipped"),
    [
        (["alloc a 4096 pinned", "launch add_one a"], {"foreign-memory": 1}),
        (["alloc a 4096 pinned", "launch keep_pointer t a", "launch add_through t"], {"foreign-memory": 2}),
        (["alloc a 4096 managed", "threads 1", "launch add_one a", "end"], {"foreign-memory": 1}),
        (["export a handle", "launch add_one a"], {"foreign-memory": 1}),
        (["alloc a", "launch add_at_distance b ~a"], {"out-of-reach": 1}),
        (["alloc a 4096 pinned", "launch add_at_distance b ~a"], {"out-of-reach": 1}),
        (["export a handle", "launch add_at_distance b ~a"], {"out-of-reach": 1}),
        (["alloc a 4096 managed", "threads 1", "launch add_at_distance b ~a", "end"], {"out-of-reach": 1}),
        (["launch write_surface a"], {"surfaces": 1}),
        (["launch use_heap b", "launch add_one a"], {"device-runtime": 2}),
        (["alloc a 9000000", "launch add_one a"], {"no-room": 1}),
    ],
)
def test_skips_launch_with_irreversible_effects(fake, steps, skipped):
    result = run_verified(fake, *steps, "sync", "print a", env={"FAKE_MEMORY_MIB": 16})
    assert (result.returncode, result.stdout, result.skipped) == (0, "a holds 1\n", skipped)
    assert "could check no launch" in result.stderr


def test_skips_only_kernels_that_reach_host_memory(fake):
    result = run_verified(fake, "alloc host 4096 pinned", "launch keep_pointer table host", "launch add_one a")
    assert result.stderr == (
        "cuwarden: --verify-kernels checked 1 of 2 sampled launches (50%), and 0 differed. "
        "It skipped 1 that could reach host, managed, peer or shared memory.\n"
    )


def test_skips_launch_that_uses_peer_memory(fake):
    result = run_verified(fake, "alloc a", "gpu 1", "launch add_one a", "sync", "print a", env={"FAKE_GPUS": 2})
    assert (result.stdout, result.skipped) == ("a holds 1\n", {"foreign-memory": 1})


def test_skips_kernel_that_prints(fake):
    result = run_verified(fake, "launch print_hello a", "sync")
    assert (result.stdout, result.skipped) == ("hello\n", {"prints": 1})


def test_skips_unreadable_code(fake):
    assert run_verified(fake, "launch add_one a", code="say start").skipped == {"unreadable": 1}


def test_allows_kernel_to_wait_for_later_launch(fake):
    steps = "stream", "launch await_flag a flag", "stream", "launch add_one flag", "sync", "print a", "print flag"
    result = run_verified(fake, *steps)
    assert (result.stdout, result.skipped) == ("a holds 1\nflag holds 1\n", {"long-running": 1, "not-drained": 1})


@pytest.mark.parametrize("kernel", ["await_until_deadline", "await_for_attempts"])
def test_does_not_delay_launch_awaited_with_timeout(fake, kernel):
    waiting = "alloc a", "alloc flag", "stream", f"launch {kernel} a flag", "stream", "launch add_one flag", "sync"
    result = run_verified(fake, *waiting, "launch add_one b", "print a")
    assert (result.stdout, result.checked, result.skipped) == ("a holds 1\n", 1, {"kernel-timeout": 2})


@pytest.mark.parametrize("flags", [[], ["--guard"]], ids=["plain", "guard"])
@pytest.mark.parametrize(
    "registration",
    [
        "call_driver('cuPointerSetAttribute', byref(ctypes.c_int(1)), 6, c_uint64(shared))  # SYNC_MEMOPS",
        "call_driver('query_buffer', c_uint64(shared), library=load_mpi())",
    ],
    ids=["marked", "queried by MPI"],
)
def test_never_restores_rdma_buffer(fake, flags, registration):
    source = f"""
        import fake_framework
        fake_framework.module_image = Path("{BUILD}/kernel_properties/sm_90.cubin").read_bytes()
        shared, private = allocate_buffer(4096), allocate_buffer(4096)
        {registration}
        fake_framework.launch_kernel("add_one", shared)
        fake_framework.launch_kernel("add_one", private)
        """
    result = run_program(fake, source, flags=["--verify-kernels=1", *flags])
    assert result.report["verified"] == {"checked": 1, "differed": 0, "skipped": {"foreign-memory": 1}}


def test_preserves_stream_capture(fake):
    other_thread = "threads 1", "stream", "launch add_one b", "end"
    steps = "alloc a", "alloc b", "capture", "launch add_one a", *other_thread, "instantiate", "replay", "sync"
    result = run_verified(fake, *steps, "print a", "print b")
    assert (result.stdout, result.skipped) == ("a holds 1\nb holds 1\n", {"capture": 1, "graph-replay": 1})
    assert "1 graph replay" in result.stderr


def test_preserves_writes_of_other_threads(fake):
    # Each thread's launches share a snapshot chunk with the other threads' copies.
    steps = "alloc a", "threads 3", "repeat 20", "launch add_one a", "copy a+64 a", "sync", "end", "end"
    result = run_verified(fake, *steps, "print a", "print a+64", rate="=0.5")
    assert (result.returncode, result.stdout) == (0, "a holds 60\na+64 holds 60\n")
    assert result.checked + sum(result.skipped.values()) == 30


@pytest.mark.parametrize("call", ["cuMemCreate", "cuMemSetAccess", "cuMemcpyDtoDAsync", "cuCtxRecordEvent"])
def test_executes_once_after_internal_driver_error(fake, call):
    result = run_verified(fake, "launch add_one a", "print a", env={f"FAKE_FAIL_{call}": 999})
    assert (result.returncode, result.stdout, result.skipped) == (0, "a holds 1\n", {"driver-error": 1})


def test_reports_fault_in_verified_launch(fake):
    result = run_verified(fake, "fault far_write", "sync", "say unharmed")
    assert result.returncode == 1 and "unharmed" not in result.stdout
    assert fake.read_findings()[0]["kernel"] == "store_at"


def test_reports_rejected_launch_once(fake):
    result = run_verified(fake, "shape 1 2000", "launch add_one a")
    assert result.returncode == 1 and "error 1" in result.stdout + result.stderr
    assert fake.read_findings()[0]["kind"] == "launch-failed"


def test_samples_fraction_of_each_kernel(fake):
    result = run_verified(
        fake, "repeat 100", "launch add_one a", "end", "launch keep_pointer t a", "print a", rate="=10%"
    )
    assert result.stdout == "a holds 100\n" and 10 <= result.checked <= 12


def test_default_rate_samples_rare_kernel(fake):
    result = run_verified(fake, "repeat 300", "launch add_one a", "end", "sleep 1500", "launch count_up b", rate="")
    assert fake.read_findings()[0]["kernel"] == "count_up" and result.checked < 100


@pytest.mark.parametrize("rate", ["0", "1.5", "-1", "nan", "half", "0.5x"])
def test_rejects_invalid_fraction(fake, rate):
    result = fake.run_steps("say ran", flags=[f"--verify-kernels={rate}"])
    assert result.returncode != 0 and result.stdout == "" and "fraction above 0" in result.stderr
