"""Every function of the newest cuda.h is hooked or listed as harmless. scripts/setup installs that header."""

import re
import subprocess

import pytest
from fake_machine import BUILD, ROOT

HEADER = ROOT / ".tools/newest-cuda/nvidia/cu13/include/cuda.h"
# The header declares the per-thread variants and the earlier versions under these macros.
CONFIGURATIONS = [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"], ["-D__CUDA_API_VERSION_INTERNAL"]]


def read_output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def remove_variant(symbol):
    return re.sub(r"_pt(sz|ds)$", "", symbol)


@pytest.fixture(scope="module")
def declared_functions():
    sources = (read_output("cc", "-E", "-P", "-x", "c", *macros, HEADER) for macros in CONFIGURATIONS)
    return {name for source in sources for name in re.findall(r"(?<!inline )\bCUresult\s+(cu[A-Z]\w*)\s*\(", source)}


@pytest.fixture(scope="module")
def hooked_functions():
    return set(re.findall(r" T (cu[A-Z]\w*)", read_output("nm", "-D", BUILD / "lib/cuwarden/libcuwarden-agent.so")))


@pytest.fixture(scope="module")
def harmless_functions():
    return set(re.sub(r"#.*", "", (ROOT / "tests/fixtures/harmless-functions.txt").read_text()).split())


def test_classifies_every_driver_function(declared_functions, hooked_functions, harmless_functions):
    assert len(declared_functions) > 600
    assert (
        sorted(
            symbol
            for symbol in declared_functions - hooked_functions
            if remove_variant(symbol) not in harmless_functions
        )
        == []
    )


def test_harmless_list_has_no_hooked_or_unknown_function(declared_functions, hooked_functions, harmless_functions):
    assert sorted(harmless_functions & hooked_functions) == []
    assert sorted(harmless_functions - set(map(remove_variant, declared_functions))) == []


def test_hooks_only_declared_functions(declared_functions, hooked_functions):
    assert sorted(hooked_functions - declared_functions) == []
