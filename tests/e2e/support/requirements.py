"""Skips the tests whose requirements this machine does not meet."""

import os
import shutil
import subprocess

import pytest

GLIBC_VERSION = tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2]))

needs_audit = pytest.mark.skipif(GLIBC_VERSION < (2, 35), reason="cuwarden uses LD_AUDIT only from glibc 2.35")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def get_unshare_command(*options):
    """Returns the command prefix `unshare OPTIONS`. Skips the test if this machine forbids those namespaces."""
    command = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"{' '.join(command)} is not permitted on this machine")
    return command
