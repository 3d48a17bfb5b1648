"""`cuwarden run` after a fault: when it reports, what it reports, and which processes it terminates."""

from fake_machine import FAULT_STEPS
from large_inputs import make_template_names
from output import wait_for_line
from processes import is_alive, read_pid


def test_reports_fault_while_program_runs(fake):
    process = fake.start_steps("ignore-errors", *FAULT_STEPS, "await go")
    wait_for_line(process.stderr, "in kernel load_at")
    wait_for_line(process.stderr, "no GPU fault")
    assert process.poll() is None
    (fake.directory / "go").touch()
    assert "load_at" not in process.stderr.read()
    assert process.wait() == 70


def test_report_ends_with_self_test_and_one_next_command(fake):
    result = fake.run_steps(*FAULT_STEPS)
    assert result.returncode == 1 and result.stdout == "cuCtxSynchronize: error 700\n"
    assert result.stderr.count("Next:") == 1 and "Next:" in result.stderr.splitlines()[-1]
    assert "no GPU fault" in result.stderr and "no GPU fault" in fake.run_cuwarden("explain").stdout


def test_exits_with_70_after_unreported_last_store_fault(fake):
    assert fake.run_steps("fault far_write", "exit 0").returncode == 70
    assert fake.read_findings()[0]["kernel"] == "store_at"


def test_reports_in_flight_launch_without_dump(fake):
    result = fake.run_steps(*FAULT_STEPS, flags=["--no-dump"])
    assert "load_at" in result.stderr and "line" not in fake.read_findings()[0]


def test_records_name_and_stack_after_10000_long_kernel_names(fake):
    (fake.directory / "names").write_text("\n".join(make_template_names("empty", 10_000, length=3000)))
    fake.run_steps("launch-each names", "sync", *FAULT_STEPS, flags=["--no-dump"])
    finding = fake.read_findings()[0]
    assert finding["kernel"] == "load_at" and finding["launched_at"]


def test_stop_on_fault_terminates_whole_job(fake):
    worker = ["spawn", "setsid", "ignore-signal 15", "alloc a", "pid", "touch ready", "await never", "end"]
    flags = ["--stop-on-fault", "--kill-timeout", "300ms"]
    process = fake.start_steps(*worker, "await ready", "ignore-errors", *FAULT_STEPS, "await never", flags=flags)
    pid = read_pid(process)
    assert process.wait(20) == 70 and not is_alive(pid)
    assert fake.read_findings()[0]["line"] > 0


def test_signal_waits_for_dump_in_progress(fake):
    wrapper = "sh", "-c", 'echo $CUWARDEN_SESSION; exec "$@"', "sh"
    command = fake.binary, "run", "--out", fake.output_directory, "--", *wrapper, fake.program, *FAULT_STEPS
    process = fake.start_process(*command, env={"FAKE_SLOWDOWN": 20})
    session = fake.directory / process.stdout.readline().strip()
    fake.wait_until(lambda: list(session.glob("*.core*")))
    process.terminate()
    process.wait()
    assert fake.read_findings()[0]["line"] > 0


def test_merges_ranks_into_one_report_led_by_first_fault(fake):
    script = f"""for rank in 1 2 3; do
                   RANK=$rank {fake.program} "alloc a" "touch $rank" "await go" "fault far_read" sync &
                 done
                 RANK=0 {fake.program} "await 1" "await 2" "await 3" ignore-errors "fault far_read" sync "touch go"
                 wait"""
    result = fake.run_cuwarden("run", "--out", fake.output_directory, "--", "sh", "-c", script)
    assert result.returncode == 70 and result.stderr.count("faults.cu:") == 1
    (finding,) = fake.read_findings()
    assert finding["rank"] == 0 and len(finding["followers"]) == 3


def test_reports_repeated_fault_in_one_line(fake):
    script = f'for bug in far_read misaligned far_read; do {fake.program} "fault $bug" sync; done'
    result = fake.run_cuwarden("run", "--out", fake.output_directory, "--", "sh", "-c", script)
    assert [finding["kernel"] for finding in fake.read_findings()] == ["load_at", "misaligned"]
    assert result.stderr.count("cuwarden: again") == 1


def test_live_faulted_process_does_not_mask_later_fault(fake):
    faulted_child = ["spawn", "ignore-errors", *FAULT_STEPS, "touch faulted", "await never", "end", "await faulted"]
    fake.run_steps(*faulted_child, "fault misaligned", "sync")
    assert [finding["kernel"] for finding in fake.read_findings()] == ["load_at", "misaligned"]


def test_reports_failed_allocation_only_if_program_fails(fake):
    assert fake.run_steps("ignore-errors", "alloc a 0x10000000000").stderr == ""
    assert fake.run_steps("alloc a 0x10000000000").returncode == 1
    assert fake.read_findings()[0]["kind"] == "out-of-memory"


def test_slow_allocation_failure_does_not_mask_leak(fake):
    leak = "repeat 40", "sleep 15", "alloc a 0x100000", "end"
    fake.run_steps(*leak, "alloc b 0x10000000000 async", env={"FAKE_STUCK_cuMemAllocAsync": 800})
    assert [finding["kind"] for finding in fake.read_findings()] == ["out-of-memory", "leak"]


def test_warns_of_kernel_that_never_launched(fake):
    assert fake.run_steps("ignore-errors", "shape 1 5000", "launch empty").returncode == 0
    assert [(finding["kind"], finding["severity"]) for finding in fake.read_findings()] == [
        ("launch-failed", "warning")
    ]


def test_warns_during_job_and_sorts_later_fault_first(fake):
    process = fake.start_steps("launch busy 1100", "sync", "await go", *FAULT_STEPS, env={"FAKE_WATCHDOG": 1})
    assert "near the watchdog's limit" in process.stderr.readline() and process.poll() is None
    (fake.directory / "go").touch()
    assert "near the watchdog's limit" not in process.stderr.read()
    assert [finding["severity"] for finding in fake.read_findings()] == ["error", "warning"]
    assert "in kernel load_at" in fake.run_cuwarden("explain", fake.output_directory).stdout
