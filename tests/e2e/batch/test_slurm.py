"""`cuwarden batch --slurm` and the hooks, against a real Slurm with fake GPUs."""

import shlex

import pytest
from fake_machine import BUILD
from slurm_cluster import Cluster, get_skip_reason

pytestmark = pytest.mark.skipif(get_skip_reason() is not None, reason=get_skip_reason() or "")


@pytest.fixture
def cluster(batch):
    batch.fake.env["FAKE_GPUS"] = "2"
    cluster = Cluster(batch.fake)
    yield cluster
    cluster.stop_daemons()


def write_script(batch, name, text):
    return batch.fake.write_executable(name, f"#!/bin/sh\n{text}\n")


def write_hook_wrapper(batch, name):
    """Writes a wrapper that exports the fake driver's variables, since Slurm runs hooks with a clean environment."""
    names = ("LD_LIBRARY_PATH", "FAKE_GPUS", "FAKE_SYSTEM", "CUWARDEN_STATE_DIR", "CUWARDEN_NO_RECOVERY", "SLURM_CONF")
    env = {**batch.fake.env, "SLURM_CONF": str(batch.directory / "cluster/slurm.conf")}
    exports = shlex.join(f"{name}={env[name]}" for name in names)
    return write_script(batch, name, f"export {exports}; exec {BUILD}/share/cuwarden/slurm/{name}")


def test_arrays_update_status_and_survive_submitter(batch, cluster):
    cluster.start_daemons()
    two_gpu_job = "CUWARDEN_GPU_COUNT=2 sh -c 'echo $CUDA_VISIBLE_DEVICES >wide'"
    batch.write_jobs(
        f"echo 1 >>ran; {batch.blocking_command}",
        "echo é; exit 3",
        batch.format_steps("fault far_read", "sync"),
        "true",
        two_gpu_job,
    )
    submitter = batch.start_runner("--slurm", "--sbatch", "--time=5 --comment 'two words'")
    batch.wait_for_tokens("ran")
    submitter.kill()
    submitter.wait()
    assert cluster.read_output("squeue", "-h", "-o%k %l").splitlines()[0] == "two words 5:00"
    assert batch.get_field("state")[0] == "running"
    assert "with Slurm" in batch.run_jobs().stderr
    batch.unblock_jobs()

    result = batch.run_jobs("--slurm", timeout=100)
    assert (result.returncode, "1 crash, 1 distinct bug" in result.stdout) == (1, True)
    assert batch.get_field("state") == ["succeeded", "failed", "crashed", "succeeded", "succeeded"]
    assert (batch.read_tokens("ran"), batch.read_tokens("wide"), set(batch.get_field("node"))) == (
        ["1"],
        ["0,1"],
        {"n1"},
    )
    assert (batch.state_directory / "logs/2.log").read_text() == "é\n"
    assert list((batch.state_directory / "journals").iterdir()) == []


def test_requeues_job_away_from_faulty_node(batch, cluster):
    node_directory = f"{batch.system_directory}/$SLURMD_NODENAME"
    per_node_exports = f'for name in FAKE_SYSTEM CUWARDEN_STATE_DIR; do echo "export $name={node_directory}"; done'
    cluster.start_daemons(f"TaskProlog={write_script(batch, 'prolog', per_node_exports)}", nodes=("n1", "n2"))
    (batch.system_directory / "n1").mkdir()
    inject_defects = (
        f"echo wrong | tee $FAKE_SYSTEM/defect-0 $FAKE_SYSTEM/defect-1; {batch.format_steps('launch fail 719', 'sync')}"
    )
    batch.write_jobs(f"echo $SLURMD_NODENAME >>ran; [ $SLURMD_NODENAME = n2 ] || {{ {inject_defects}; }}")
    result = batch.run_jobs("--slurm")
    assert (result.returncode, batch.read_tokens("ran")) == (0, ["n1", "n2"])
    assert "excluding node n1" in result.stdout

    batch.write_jobs("echo never >>ran")
    assert batch.run_jobs("--slurm", "--sbatch=--exclude=n2").returncode == 3
    assert (batch.get_field("state"), batch.read_tokens("ran")) == (["queued"], ["n1", "n2"])


def test_starts_no_task_on_gpu_that_needs_reset(batch, cluster):
    cluster.start_daemons()
    for index in range(2):
        (batch.system_directory / f"gpu-{index}").mkdir()
        (batch.system_directory / f"gpu-{index}/recovery").write_text("1")
    batch.write_jobs("echo never >>ran")
    result = batch.run_jobs("--slurm")
    assert (result.returncode, batch.read_tokens("ran"), "asks for a reset" in result.stdout) == (3, [], True)


def test_handles_cancelled_killed_and_rejected_tasks(batch, cluster):
    cluster.start_daemons()
    batch.write_jobs(*[f"echo $CUWARDEN_JOB >>ran; {batch.blocking_command}"] * 3)
    rejected = batch.run_jobs("--slurm", "--sbatch=--partition=none")
    assert (rejected.returncode, "nvalid partition" in rejected.stderr) == (2, True)

    submitter = batch.start_runner("--slurm")
    batch.wait_for_tokens("ran", 2)
    batch.fake.run_cuwarden("batch", "cancel", "1", "3")
    batch.fake.wait_until(lambda: batch.get_field("state") == ["cancelled", "running", "cancelled"])
    cluster.read_output("scancel", "--user=root")
    assert submitter.wait(60) == 1
    assert "CANCELLED" in batch.get_field("summary")[1]
    assert sorted(batch.read_tokens("ran")) == ["1", "2"]


def test_epilog_drains_node_with_reason(batch, cluster):
    cluster.start_daemons(f"Epilog={write_hook_wrapper(batch, 'epilog')}")
    (batch.system_directory / "defect-1").write_text("wrong fp64")
    cluster.read_output("srun", "--gres=gpu:1", "true")
    batch.fake.wait_until(lambda: cluster.read_output("sinfo", "-h", "-o%t") == "idle")
    cluster.read_output("srun", "--gres=gpu:2", "true")
    batch.fake.wait_until(lambda: cluster.read_output("sinfo", "-h", "-o%t") == "drain")
    reason = cluster.read_output("sinfo", "-h", "-o%E")
    assert reason.startswith("cuwarden: GPU 1")
    assert "fp64" in reason


@pytest.mark.parametrize(
    ("file", "text", "expected_text"), [("defect-1", "wrong fp32", "fp32"), ("gpu-1/status", "15", "bus")]
)
def test_health_check_drains_node_with_reason(batch, cluster, file, text, expected_text):
    cluster.start_daemons(f"HealthCheckProgram={write_hook_wrapper(batch, 'health-check')}", "HealthCheckInterval=2")
    (batch.system_directory / "gpu-1").mkdir()
    (batch.system_directory / file).write_text(text)
    batch.fake.wait_until(lambda: cluster.read_output("sinfo", "-h", "-o%t") == "drain", timeout=60)
    reason = cluster.read_output("sinfo", "-h", "-o%E")
    assert reason.startswith("cuwarden: GPU 1")
    assert expected_text in reason
