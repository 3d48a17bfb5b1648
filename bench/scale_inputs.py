"""GPU code for scale.py: modules with thousands of instances of the recorded dumps' kernel, load_at."""

import re
import subprocess
from pathlib import Path

from large_inputs import CAPTURE, make_template_names

SOURCE = CAPTURE.with_name("faults.cu")
SYMBOL = "_Z7load_atPKfPfxi"
LIBRARIES = [f"library{number}" for number in range(10)]
MODULES = {"one": 1, "huge": 10_000} | dict.fromkeys(LIBRARIES, 1000)


def list_kernel_names(module: str) -> list[str]:
    return list(make_template_names("load_at", MODULES[module], first=100_000 + 10_000 * list(MODULES).index(module)))


def compile_modules(directory: Path, arch: str) -> None:
    """Builds NAME.fatbin for each module, and faults.fatbin, unless they exist. That takes a minute."""
    if (directory / "faults.fatbin").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    nvcc = ["nvcc", "-lineinfo", f"-arch=sm_{arch}"]
    fatbin = [*nvcc, "-fatbin", "-Xfatbin=-compress-all", "-o"]
    ptx = subprocess.run([*nvcc, "-ptx", SOURCE, "-o", "-"], check=True, stdout=subprocess.PIPE, text=True).stdout
    preamble = re.findall(r"^\s*\.(?:version|target|address_size|file).*", ptx, re.M)
    (kernel,) = re.findall(rf"\.visible \.entry {SYMBOL}.*?\n}}", ptx, re.S)
    for module in MODULES:
        source = directory / f"{module}.ptx"
        kernels = (
            kernel.replace(f"{SYMBOL}_param", "parameter").replace(SYMBOL, name) for name in list_kernel_names(module)
        )
        source.write_text("\n".join([*preamble, *kernels]))
        subprocess.run([*fatbin, source.with_suffix(".fatbin"), source], check=True)
        source.unlink()
    subprocess.run([*fatbin, directory / "faults.fatbin", SOURCE], check=True)
