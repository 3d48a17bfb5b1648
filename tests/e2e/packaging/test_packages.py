"""Installs the packages in dist/, and a pip build from git, as an unprivileged user outside the checkout.

`make test-packages` runs these tests. They are too slow for `make test`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from fake_machine import BUILD, ROOT, SUPPORT

pytestmark = pytest.mark.timeout(3600)

PYTHON = "/usr/bin/python3"  # executable by every user
AS_USER = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"] if os.geteuid() == 0 else []
SUITE = """
import fake_framework
def test_bad(): fake_framework.inject_fault()
def test_good(): fake_framework.run_kernel()
"""


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o777)
        shutil.copytree(BUILD / "fake", directory / "driver", symlinks=True)
        shutil.copy(SUPPORT / "fake_framework.py", directory)
        (directory / "test_suite.py").write_text(SUITE)
        yield directory


def run_as_user(home, *command, **variables):
    environment = dict(HOME=home, PATH="/usr/bin:/bin", LD_LIBRARY_PATH=home / "driver", CUWARDEN_NO_RECOVERY="1")
    return subprocess.run(
        [*AS_USER, *command], cwd=home, env={**environment, **variables}, capture_output=True, text=True
    )


def find_package(pattern):
    (file,) = (ROOT / "dist").glob(pattern)
    return file


def assert_installation_works(home, prefix, python, **variables):
    result = run_as_user(home, prefix / "bin/cuwarden", "run", "--", "driver/cuda-script", "fault far_read", "sync")
    assert "in kernel load_at" in result.stderr and "no GPU fault" in result.stderr
    script = "import fake_framework, cuwarden; cuwarden.enable(); "
    script += "fake_framework.inject_fault(); fake_framework.wait_for_gpu()"
    assert "in kernel misaligned" in run_as_user(home, python, "-c", script, **variables).stderr
    assert list(prefix.glob("share/man/man1/cuwarden.1*")) and list(prefix.glob("share/zsh/*/_cuwarden"))
    notices = prefix / "share/doc/cuwarden"
    assert (notices / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    for row in re.findall(r"^\|.*`.*", (notices / "THIRD-PARTY.md").read_text(), re.MULTILINE):
        assert all((notices / "licenses" / name).exists() for name in re.findall("`(.+?)`", row))


def assert_wheel_works(home, wheel):
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", home / "wheels", "pytest"], check=True)
    shutil.copy(wheel, home / "wheels")
    run_as_user(home, PYTHON, "-m", "venv", "venv").check_returncode()
    run_as_user(home, "venv/bin/pip", "install", "--no-index", "-f", "wheels", "cuwarden", "pytest").check_returncode()
    assert_installation_works(home, home / "venv", "venv/bin/python")
    assert "1 failed, 1 passed" in run_as_user(home, "venv/bin/pytest", "--cuwarden", "test_suite.py").stdout


def test_installs_release_wheel(home):
    assert_wheel_works(home, find_package("*-py3-none-manylinux_2_28_*.whl"))


def test_wheel_requires_only_glibc_2_28(home):
    shutil.unpack_archive(find_package("*.whl"), home / "wheel", "zip")
    binaries = [*home.glob("wheel/**/bin/*"), *home.glob("wheel/**/*.so")]
    headers = subprocess.run(["objdump", "-p", *binaries], check=True, capture_output=True, text=True).stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
    needed = set(re.findall(r"NEEDED +lib([\w+-]+)\.so", headers))
    assert needed <= {"c", "m", "dl", "rt", "pthread", "cuwarden-driver"}
    assert set(re.findall(r"(?:RPATH|RUNPATH) +(.*)", headers)) == {"$ORIGIN"}


def test_wheel_declares_license(home):
    shutil.unpack_archive(find_package("*.whl"), home / "wheel", "zip")
    (metadata_directory,) = home.glob("wheel/*.dist-info")
    assert "License-Expression: Apache-2.0" in (metadata_directory / "METADATA").read_text().splitlines()
    assert (metadata_directory / "licenses/LICENSE").exists()


def test_installs_debian_package(home):
    subprocess.run(["dpkg-deb", "--extract", find_package("*.deb"), home / "root"], check=True)
    assert_installation_works(home, home / "root/usr", PYTHON, PYTHONPATH=home / "root/usr/lib/python3/dist-packages")


def test_builds_from_git_url_without_toolkit(home):
    path = os.pathsep.join(directory for directory in os.get_exec_path() if not shutil.which("nvcc", path=directory))
    command = [sys.executable, "-m", "pip", "wheel", "--wheel-dir", home / "built", f"git+file://{ROOT}"]
    subprocess.run(command, check=True, env={"CXX": shutil.which("c++"), **os.environ, "PATH": path})
    assert_wheel_works(home, *home.glob("built/*.whl"))
