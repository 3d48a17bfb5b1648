"""A real Slurm cluster on this machine, in a private network namespace that has only a loopback interface."""

import os
import shutil
import subprocess
from pathlib import Path

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/saved
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MaxArraySize=3
GresTypes=gpu
"""
NODE = "NodeName={} Port={} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2"


def get_skip_reason():
    """Returns the reason why a cluster cannot start on this machine, or None."""
    missing = [tool for tool in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(tool)]
    if os.geteuid() != 0:
        return "a private Slurm cluster requires root"
    if missing:
        return f"{', '.join(missing)} not found; `make setup` installs them"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        return "a private Slurm cluster requires a network namespace, which is not permitted here"
    return None


class Cluster:
    """After `start_daemons`, every command that `fake` runs is inside the cluster's network namespace."""

    def __init__(self, fake):
        self.fake = fake
        self.directory = fake.directory / "cluster"
        self.daemons = []

    def start_daemons(self, *settings, nodes=("n1",)):
        fake, directory = self.fake, self.directory
        directory.mkdir()
        lines = [CONFIG.format(directory=directory), *settings]
        lines += [NODE.format(node, 7000 + index) for index, node in enumerate(nodes)]
        (directory / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES\n"]))
        # Slurm requires a device file for each GPU, and never opens it.
        (directory / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (directory / "munge.key").write_bytes(os.urandom(64))
        fake.env["SLURM_CONF"] = str(directory / "slurm.conf")

        # With 127.0.0.1 alone, getaddrinfo() tells Slurm that the machine has no IPv4.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && exec sleep 600"
        namespace_owner = fake.start_process("unshare", "--net", "sh", "-c", network)
        assert namespace_owner.stdout.readline() == "ready\n"
        start_outside = fake.start_process
        fake.start_process = lambda *command, **options: start_outside(
            "nsenter", "-n", "-t", namespace_owner.pid, *command, **options
        )

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self.start_daemon(
            "munged", "-F", "--force", *(f"--{flag}={directory}/munge.{name}" for flag, name in files.items())
        )
        fake.wait_until(Path(directory, "munge.socket").exists)
        self.start_daemon("slurmctld", "-D")
        for node in nodes:
            self.start_daemon("slurmd", "-D", "-N", node)
        fake.wait_until(lambda: self.read_output("sinfo", "-hN", "-o%t").split() == ["idle"] * len(nodes))

    def start_daemon(self, *command):
        self.daemons.append(self.fake.start_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    def read_output(self, *command):
        return self.fake.run_command(*command).stdout.strip()

    def stop_daemons(self):
        try:
            if self.daemons:
                self.read_output("scancel", "--user=root")
                self.fake.wait_until(lambda: not self.read_output("squeue", "-h"))
        finally:
            for daemon in reversed(self.daemons):
                daemon.terminate()
                daemon.wait(30)
