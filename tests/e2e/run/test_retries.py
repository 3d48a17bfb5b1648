"""--retries restarts a job after a GPU fault or a hang."""


def run_with_retries(fake, script, retries):
    script = f"echo attempt $CUWARDEN_ATTEMPT >> log; {script}"
    result = fake.run_cuwarden(
        "run", "--out", fake.output_directory, "--retries", retries, "--hang-timeout", "1s", "sh", "-c", script
    )
    return result, (fake.directory / "log").read_text().splitlines()


def test_retries_after_fault_and_hang_until_success(fake):
    script = f"""case $CUWARDEN_ATTEMPT in
                   1) {fake.program} ignore-errors "fault far_read" sync "await never";;
                   2) {fake.program} "fault hang" sync;;
                 esac"""
    result, log = run_with_retries(fake, script, 5)
    assert result.returncode == 0 and log == ["attempt 1", "attempt 2", "attempt 3"]
    assert fake.read_findings() == []


def test_retries_report_repeated_fingerprint(fake):
    result, log = run_with_retries(fake, f'{fake.program} "fault far_read" sync', 1)
    assert result.returncode != 0 and len(log) == 2
    assert f"the same failure ({fake.read_findings()[0]['fingerprint']})" in result.stderr


def test_does_not_retry_ordinary_failure(fake):
    result, log = run_with_retries(fake, "exit 3", 2)
    assert (result.returncode, result.stderr, len(log)) == (3, "", 1)


def test_quarantines_gpu_that_fails_self_test(fake, system_directory):
    (system_directory / "defect-0").write_text("wrong")
    result, log = run_with_retries(fake, f'{fake.program} "fault far_read" sync', 3)
    assert len(log) == 1 and "SM 2" in result.stderr
    assert "gpu-faulty" in [finding["kind"] for finding in fake.read_findings()]

    rejected = fake.run_steps("say ran")
    assert (rejected.returncode, rejected.stdout) == (125, "") and "quarantined" in rejected.stderr
    assert fake.run_steps("say ran", flags=["--use-quarantined"]).stdout == "ran\n"
    assert fake.run_steps("say ran", flags=["--gpu", "1"], env={"FAKE_GPUS": 2}).stdout == "ran\n"
