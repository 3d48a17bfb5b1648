"""Seeded random correct programs: under --guard they keep their data and produce no finding."""

import random

import pytest
from output import remove_guard_coverage

OPTIONS = [[], ["--guard=front"], ["--guard-budget=0"], ["--guard-align=4"], ["--guard-unmap-all"]]


def generate_program(generator):
    """Returns steps that fill each buffer with a distinct byte, and print its first and last word before freeing it."""
    steps, live = ["stream"], {}
    for index in range(500):
        if live and generator.random() < (0.3 if len(live) < 25 else 0.7):
            name = generator.choice(sorted(live))
            size, kind = live.pop(name)
            if generator.random() < 0.5:
                steps += ["sync stream", f"print {name}", f"print {name}+{size - 4}"]
            steps += [f"free {name} {kind}"]
        elif generator.random() < 0.05:
            steps += ["record", "stream", "wait-event"]
        else:
            name, kind = f"b{index}", generator.choice(["device", "async", "async"])
            size = 4 * max(1, int(2 ** generator.uniform(0, 20)))
            live[name] = size, kind
            steps += [f"alloc {name} {size} {kind}", f"set {name} {index % 100} {size}"]
    return [*steps, "sync"]


@pytest.mark.parametrize("seed", range(10))
def test_preserves_output_of_random_program(fake, seed):
    steps = generate_program(random.Random(seed))
    options = OPTIONS[seed % len(OPTIONS)]
    native = fake.run_native(*steps)
    guarded = fake.run_steps(*steps, flags=options if "--guard=front" in options else ["--guard", *options])
    assert native.returncode == 0
    assert (guarded.returncode, remove_guard_coverage(guarded.stderr), guarded.stdout) == (0, "", native.stdout)
