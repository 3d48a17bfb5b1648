"""`cuwarden batch` on file systems that are full, remote or failing."""

import subprocess

import pytest
from output import wait_for_line
from requirements import get_unshare_command

# syncfs() fails once after the file "sync-error" appears, and statfs() reports NFS if FAKE_NFS is set.
SHIM = """
#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" int syncfs(int) noexcept { return unlink("sync-error") == 0 ? (errno = EDQUOT, -1) : 0; }
extern "C" int statfs(const char* path, struct statfs* info) noexcept {
  const int result = syscall(SYS_statfs, path, info);
  info->f_type = getenv("FAKE_NFS") ? NFS_SUPER_MAGIC : EXT4_SUPER_MAGIC;
  return result;
}
"""


@pytest.fixture(scope="module")
def shim_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=SHIM, text=True, check=True)
    return path


@pytest.fixture
def shim(batch, shim_library):
    batch.fake.env["LD_PRELOAD"] = str(shim_library)


def test_write_back_error_fails_affected_jobs(batch, shim):
    batch.write_jobs("[ $CUWARDEN_ATTEMPT = 2 ] || touch sync-error", batch.blocking_command)
    runner = batch.start_runner("--per-gpu", "2")
    wait_for_line(runner.stdout, "job 1 failed")
    batch.unblock_jobs()
    assert runner.wait(60) == 1
    assert batch.get_field("state") == ["failed", "failed"]
    assert all("Disk quota exceeded" in summary for summary in batch.get_field("summary"))
    assert batch.run_jobs("--rerun", "failed").returncode == 0


def test_worker_records_write_back_error_without_runner(batch, shim):
    batch.write_jobs(f"echo 1 >ran; {batch.blocking_command}; touch sync-error")
    runner = batch.start_runner()
    batch.wait_for_tokens("ran")
    runner.kill()
    runner.wait()
    batch.unblock_jobs()
    batch.fake.wait_until(lambda: batch.get_field("state") == ["failed"])
    assert batch.run_jobs().returncode == 1


@pytest.mark.parametrize("runner_uses_nfs", [False, True])
def test_remote_host_never_opens_write_ahead_log(batch, shim, runner_uses_nfs):
    batch.write_jobs(f"echo 1 >ran; {batch.blocking_command}")
    batch.start_runner(env={"FAKE_NFS": 1} if runner_uses_nfs else {})
    batch.wait_for_tokens("ran")
    (batch.state_directory / "lock").write_text("process 1 on another-node\0")
    result = batch.fake.run_cuwarden("batch", "status", env={"FAKE_NFS": 1})
    assert (batch.state_directory / "store.db-wal").exists() != runner_uses_nfs
    assert result.returncode == (0 if runner_uses_nfs else 2)
    assert ("(process 1 on another-node)" in result.stderr) != runner_uses_nfs


def test_full_working_directory_stops_batch(batch):
    unshare = get_unshare_command("--map-root-user", "--mount")
    batch.write_jobs(*(f"head -c 300000 /dev/zero >output{index}" for index in range(6)))
    script = 'mkdir disk && mount -t tmpfs -o size=1m none disk && cd disk && "$0" batch ../jobs --state "$1"'
    result = batch.fake.run_command(*unshare, "sh", "-c", script, batch.fake.binary, batch.state_directory)
    assert (result.returncode, "the disk is full in the working directory" in result.stderr) == (2, True)
    assert batch.get_field("state") == ["succeeded"] * 3 + ["queued"] * 3
