"""A fake host in a directory, for cuwarden-sandboxed: /proc, /sys, /dev/kmsg and the system tools."""

import json
import time

from fake_machine import BUILD, ROOT

USER_UID, OTHER_UID = 1000, 1001
PCI_DIRECTORY = "sys/bus/pci"


def get_gpu_uuid(index):
    return f"GPU-{index:02x}fafafa-fafa-fafa-fafa-fafafafafafa"


def get_pci_address(index):
    return f"0000:{0x3B + index:02x}:00"


class FakeSystem:
    """A healthy host, on which cuwarden runs as root. tests/fakes/nvml lists the files that change its behavior."""

    def __init__(self, fake, gpus=1):
        self.fake = fake
        self.root = fake.directory / "system"
        fake.binary = str(BUILD / "bin/cuwarden-sandboxed")
        for name in ("CUWARDEN_NO_RECOVERY", "SUDO_UID", "SUDO_GID"):
            fake.env.pop(name, None)
        fake.env.update(FAKE_SYSTEM=str(self.root), FAKE_GPUS=str(gpus))
        for name in ("calls", "run/utmp", "dev/kmsg", "dev/nvidiactl", "sys/module/nvidia", "sys/module/nvidia_uvm"):
            self.write_file(name)
        self.write_file("proc/sys/kernel/random/boot_id", "first-boot\n")
        self.create_symlink("proc/self/ns/pid", "pid:[4026531836]")
        for tool in ("nvidia-smi", "modprobe", "systemctl", "journalctl", "sh"):
            self.create_symlink(f"bin/{tool}", ROOT / "tests/fakes/nvml/tool")
        self.write_file(f"{PCI_DIRECTORY}/drivers/nvidia/bind")
        for index in range(gpus):
            for name, text in dict(vendor="0x10de", driver="", **{"class": "0x030200"}).items():
                self.write_file(f"{PCI_DIRECTORY}/devices/{get_pci_address(index)}.0/{name}", text)
            information = f"Model: \t\t NVIDIA H100\nGPU UUID: \t {get_gpu_uuid(index)}\nDevice Minor: \t {index}\n"
            self.write_file(f"proc/driver/nvidia/gpus/{get_pci_address(index)}.0/information", information)
            self.write_file(f"gpu-{index}/persistence", 0)
        self.add_process(1, "systemd", gpus=(), parent=0, session=1, cuda=False)

    def write_file(self, name, text="", mode="w"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self.root / name, mode) as file:
            file.write(str(text))

    def create_symlink(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).unlink(missing_ok=True)
        (self.root / name).symlink_to(target)

    def has_file(self, name):
        return (self.root / name).exists()

    def add_process(self, pid, name, *, uid=0, gpus=(0,), cuda=True, state="S", parent=2, session=2, unit=None):
        """Adds a process that has `gpus` open. If `cuda` is true, it has a context on the first of them."""
        self.write_file(f"proc/{pid}/stat", f"{pid} ({name}) {state} {parent} {pid} {session} {'0 ' * 15}777 0\n")
        self.write_file(f"proc/{pid}/status", f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
        self.write_file(
            f"proc/{pid}/cgroup", f"0::/system.slice/{unit}\n" if unit else "0::/user.slice/session-2.scope\n"
        )
        for index in gpus:
            self.create_symlink(f"proc/{pid}/fd/{3 + index}", f"/dev/nvidia{index}")
        if cuda:
            self.create_symlink(f"proc/{pid}/fd/20", "/dev/nvidia-uvm")
            self.write_file(f"gpu-{gpus[0]}/processes", f"{pid} {2 << 30}\n", "a")
        if unit:
            self.write_file(unit, pid)

    def enter_container(self):
        self.create_symlink("proc/self/ns/pid", "pid:[4026532999]")

    def log_driver_message(self, text):
        self.write_file("dev/kmsg", f"4,1,{time.monotonic_ns() // 1000},-;NVRM: {text}\n", "a")

    def log_xid(self, index, code, message="something"):
        self.log_driver_message(f"Xid (PCI:{get_pci_address(index)}): {code}, {message}")

    def read_calls(self):
        assert not self.has_file("violations"), (self.root / "violations").read_text()
        return (self.root / "calls").read_text().splitlines()

    def get_status(self, *arguments, **options):
        result = self.fake.run_cuwarden("status", "--json", *arguments, **options)
        return result.returncode, json.loads(result.stdout)
