"""Support for every Python case; the counterpart of test_case.h. Usage: python3 FILE CASE."""

import hashlib
import importlib
import sys
import time
import traceback

FAR_INDEX = 1 << 34  # elements


def main():
    sys.stdout.reconfigure(line_buffering=True)
    getattr(sys.modules["__main__"], "case_" + sys.argv[1])()


def import_or_skip(name):
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        print(f"skipped: {error}")
        sys.exit(77)


def print_expected_fault(address=None):
    if address is not None:
        print(f"truth address={address}")
    print(f"truth time={time.monotonic()}")


def print_expected_fault_at(start, size, offset):
    print(f"truth size={size} offset={offset}")
    print_expected_fault(start + offset)


def print_digest(label, array):
    print(label, hashlib.sha256(array.tobytes()).hexdigest()[:16])


def run_parts(*parts):
    """A framework takes seconds to start, so one process holds several checks. A failure does not stop the others."""
    failed = False
    for part in parts:
        try:
            part()
        except Exception as error:
            traceback.print_exc()
            print(f"{part.__name__} raised {type(error).__name__}")
            failed = True
    sys.exit(failed)
