"""Two ranks of a CUDA-aware Open MPI exchange GPU buffers, some of which were allocated before MPI_Init."""

# An MPI or UCX that was built without CUDA fails natively.
# every case: requires=native

import shutil
import subprocess
import sys

import test_case


def case_mpi_rank():
    import torch

    early_tensor = torch.zeros(300_000, device="cuda")
    from mpi4py import MPI

    world, totals = MPI.COMM_WORLD, []
    # Sizes for the eager protocol and for CUDA IPC, repeated so that freed addresses are reused.
    for step, count in enumerate([0, 100, 1000, 300_000, 3_000_000] * 4):
        tensor = torch.zeros(count, device="cuda") if count else early_tensor
        if world.rank == 1:
            tensor.copy_(torch.arange(len(tensor)) % 7 + step)
        torch.cuda.synchronize()
        if world.rank == 1:
            world.Send(tensor, dest=0)
        else:
            world.Recv(tensor, source=1)
        totals.append(int(tensor.double().sum()))
    if world.rank == 0:
        print(totals)


def run_ranks(*options):
    test_case.import_or_skip("mpi4py")
    launcher = shutil.which("mpiexec")
    if launcher is None:
        print("skipped: mpiexec is not on the PATH")
        sys.exit(77)
    command = [launcher, "--allow-run-as-root", "--oversubscribe", "-n", "2", *options]
    sys.exit(subprocess.run([*command, sys.executable, __file__, "mpi_rank"], timeout=80).returncode)


# expect nothing
def case_mpi_shared_memory():
    run_ranks("--mca", "pml", "ob1", "--mca", "btl", "self,smcuda")


# expect nothing
def case_mpi_ucx():
    any_device = "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"
    run_ranks("--mca", "pml", "ucx", *any_device, "-x", "UCX_TLS=self,sm,cuda_copy,cuda_ipc")


if __name__ == "__main__":
    test_case.main()
