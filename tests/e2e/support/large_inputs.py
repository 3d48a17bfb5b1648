"""Inputs of ten times the usual size, for the tests and bench/scale.py."""

import struct
from pathlib import Path

CAPTURE = Path(__file__).resolve().parents[2] / "fixtures/dumps/far_read.core"
SECTION = struct.Struct("<IIQQQQIIQQ")
TYPE, OFFSET, SIZE, INFO, ENTRY_SIZE = 1, 4, 5, 7, 9
CUBIN, MODULES = 0x80000007, 0x80000010


def make_template_names(kernel: str, count: int, length: int = 1500, first: int = 10_000) -> list[str]:
    """Returns `count` mangled names of instances of the template `kernel`, each as long as a CUTLASS name."""
    arguments = (f"N7library9TileShapeILi128ELi64ELi{number}EEE" for number in range(first, first + count))
    return [f"_Z{len(kernel)}{kernel}I{argument * (length // len(argument))}EvPKfPfxi" for argument in arguments]


def write_large_dump(path: Path, size: int) -> Path:
    """Writes the far_read dump, padded to `size` bytes with renamed and relocated copies of its cubin."""
    dump = CAPTURE.read_bytes()
    (table_offset,) = struct.unpack_from("<Q", dump, 40)
    sections = [list(fields) for fields in SECTION.iter_unpack(dump[table_offset:])]
    modules = next(section for section in sections if section[TYPE] == MODULES)
    last_cubin = [section for section in sections if section[TYPE] == CUBIN][-1]
    idle_cubin = (
        dump[last_cubin[OFFSET] :][: last_cubin[SIZE]]
        .replace(b"load_at", b"idle_at")
        .replace(b"\x77\x7f\0\0", b"\x77\x7e\0\0")
    )
    copy_count, module_count = size // len(idle_cubin), modules[SIZE] // modules[ENTRY_SIZE]
    module_table = bytes((module_count + copy_count) * modules[ENTRY_SIZE])
    added_bytes = len(module_table) + copy_count * len(idle_cubin)
    for section in sections[1:]:
        section[OFFSET] += added_bytes
    modules[OFFSET], modules[SIZE] = 64, len(module_table)
    for index in range(copy_count):
        sections.append(list(last_cubin))
        sections[-1][OFFSET], sections[-1][INFO] = (
            64 + len(module_table) + index * len(idle_cubin),
            module_count + index,
        )
    sections[0][SIZE] = len(sections)  # ELF stores a section count that overflows e_shnum here
    with path.open("wb") as file:
        file.write(
            dump[:40]
            + struct.pack("<Q", table_offset + added_bytes)
            + dump[48:60]
            + bytes(2)
            + dump[62:64]
            + module_table
        )
        file.writelines(idle_cubin for _ in range(copy_count))
        file.write(dump[64:table_offset] + b"".join(SECTION.pack(*section) for section in sections))
    return path
