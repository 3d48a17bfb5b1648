"""Fixtures that the end-to-end tests share (docs/testing.md)."""

import pytest
from fake_batch import Batch
from fake_machine import BUILD, ROOT, SUPPORT, FakeMachine
from fake_system import FakeSystem
from trainer import Trainer

# Too slow for `make test`. `make test-packages` names this file explicitly.
collect_ignore = ["packaging/test_packages.py"]


@pytest.fixture
def fake(request, tmp_path):
    machine = FakeMachine(tmp_path)
    if request.path.name.startswith("test_sanitize"):
        machine.seed_sanitizer_validation()
    yield machine
    machine.kill_processes()


@pytest.fixture(params=["linked", "dlopen"])
def each_link_mode(request, fake):
    """Runs a test twice: with the program linked to the driver, and with it loading the driver as cudart does."""
    if request.param == "dlopen":
        fake.program = fake.dlopen_program


@pytest.fixture
def python_path(fake):
    """Lets Python on the fake machine import cuwarden and fake_framework."""
    fake.env.update(PYTHONPATH=f"{ROOT}/python:{SUPPORT}", PATH=f"{BUILD}/bin:{fake.env['PATH']}")


@pytest.fixture
def batch(fake):
    batch = Batch(fake)
    yield batch
    # Workers outlive their runner.
    batch.unblock_jobs()
    fake.run_cuwarden("batch", "cancel", "--all")


@pytest.fixture
def system(fake):
    """A healthy host with two GPUs. `fake` then runs cuwarden-sandboxed."""
    return FakeSystem(fake, gpus=2)


@pytest.fixture
def system_directory(fake):
    """The directory whose files inject defects into the fake GPUs."""
    directory = fake.directory / "system"
    directory.mkdir()
    fake.env["FAKE_SYSTEM"] = str(directory)
    return directory


@pytest.fixture
def trainer(fake):
    yield Trainer(fake)
    (fake.directory / "go").touch()
