"""--slice and the watchdog warning on the fake driver. tests/gpu/slice tests them on a GPU."""

import re

import pytest
from memory_calls import run_program
from output import unwrap_text

WAVE = 64
POLLING = "again: ld.volatile.global.u32 x, [a]; setp.eq.u32 p, x, 0; @p bra again;"


def write_ptx_module(fake, body=""):
    path = fake.directory / "waves.ptx"
    path.write_text(f".version 9.0\n.target sm_90\n.entry waves(.param .u64 time) {{ {body} ret; }}\n")
    return f"code {path}"


def parse_launches(result):
    """Returns the size, origin and full grid size of each launch. The last two are 0 for an unsliced launch."""
    assert result.returncode == 0, result.stderr
    return [tuple(map(int, re.findall(r"\d+", line))) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("launch", ["launch", "launch-ex"])
def test_slices_cover_grid_in_order_and_start_small(fake, launch):
    blocks = 60 * WAVE + 5
    steps = [write_ptx_module(fake), f"shape {blocks} 128", f"{launch} waves 20000", "launch announce", "sync"]
    result = fake.run_steps(*steps, flags=["--slice=300ms"])
    assert result.stdout.endswith("a kernel ran on GPU 0\n")
    slices = parse_launches(result)[:-1]
    assert slices[0][0] == WAVE
    block_count = 0
    for size, origin, grid in slices:
        assert (origin, grid) == (block_count, blocks)
        assert size <= 15 * WAVE
        block_count += size
    assert block_count == blocks


def test_blocks_other_threads_launches_between_slices(fake):
    sliced = "threads 2", "gpu 0", f"shape {20 * WAVE} 128", "launch waves 10000", "launch announce", "end"
    result = fake.run_steps(write_ptx_module(fake), "gpu 0", *sliced, "sync", flags=["--slice=50ms"])
    next_origin = 0
    for launch in parse_launches(result):
        if launch[1:] and launch[2]:
            assert launch[1] == next_origin
            next_origin = (launch[0] + launch[1]) % launch[2]
        else:
            assert next_origin == 0
    assert len(parse_launches(result)) > 8


def test_copy_from_other_thread_waits_for_last_slice(fake):
    source = f"""
        import os, threading, time, fake_framework
        fake_framework.module_image = Path("{write_ptx_module(fake).removeprefix("code ")}").read_bytes()
        cuda, module = fake_framework.initialize_cuda()
        context, kernel, microseconds = ctypes.c_void_p(), ctypes.c_void_p(), c_uint64(300_000)
        call_driver("cuCtxGetCurrent", byref(context))
        call_driver("cuModuleGetFunction", byref(kernel), module, b"waves")
        address = allocate_buffer(4096)

        def read_during_first_slice():
            call_driver("cuCtxSetCurrent", context)
            while "blocks from" not in Path("stdout").read_text():
                time.sleep(0.01)
            read_word(address)
            print("copied", flush=True)

        os.dup2(os.open("stdout", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        reader = threading.Thread(target=read_during_first_slice)
        reader.start()
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(microseconds))
        call_driver("cuLaunchKernel", kernel, {4 * WAVE}, 1, 1, 128, 1, 1, 0, None, arguments, None)
        reader.join()
        """
    assert run_program(fake, source, flags=["--slice=400ms"]).returncode == 0
    *slices, last_line = (fake.directory / "stdout").read_text().splitlines()
    assert (len(slices), last_line) == (4, "copied")


def test_preserves_block_indices_of_asserting_kernel(fake):
    path = fake.directory / "waves.ptx"
    path.write_text(
        ".version 9.0\n.target sm_90\n.extern .func __assertfail();\n"
        ".entry waves(.param .u64 time) { call __assertfail; ret; }\n"
    )
    slices = parse_launches(
        fake.run_steps(f"code {path}", "shape 12800 128", "launch waves 0", "sync", flags=["--slice=1000s"])
    )
    end_indices = [size for size, _, _ in slices]
    assert len(slices) > 2 and [origin for _, origin, _ in slices] + [12800] == [0, *end_indices]


def test_does_not_slice_short_launch(fake):
    steps = [
        write_ptx_module(fake),
        "shape 12800 128",
        "launch waves 0",
        "sync",
        "sleep 1000",
        "launch waves 0",
        "sync",
    ]
    result = fake.run_steps(*steps, flags=["--slice=1000s"])
    assert len(parse_launches(result)) > 3
    assert parse_launches(result)[-1] == (12800, 0, 0)
    assert result.stderr == ""


def test_plain_run_does_not_slice(fake):
    assert parse_launches(fake.run_steps(write_ptx_module(fake), "shape 12800 128", "launch waves 0", "sync")) == [
        (12800, 0, 0)
    ]


@pytest.mark.parametrize(
    ("body", "blocks", "expected_text"),
    [(None, 4 * WAVE, "no PTX"), (POLLING, 4 * WAVE, "wait for each other"), ("", WAVE, "cannot be split")],
)
def test_reports_unsliced_overrun_once(fake, body, blocks, expected_text):
    code = [] if body is None else [write_ptx_module(fake, body)]
    result = fake.run_steps(*code, f"shape {blocks} 128", *["launch waves 60000"] * 2, "sync", flags=["--slice=20ms"])
    assert parse_launches(result) == [(blocks, 0, 0)] * 2
    (finding,) = fake.read_findings()
    assert (finding["kind"], finding["severity"], finding["kernel"]) == ("not-sliced", "warning", "waves")
    assert expected_text in unwrap_text(result.stderr)
    assert re.search(r"cuwarden: --slice kept 0 of [12] timed launch(es)? \(0%\) within its budget", result.stderr)


def test_does_not_slice_graph(fake):
    steps = [
        write_ptx_module(fake),
        "shape 256 128",
        "stream",
        "capture",
        "launch waves 30000",
        "instantiate",
        "replay",
        "sync",
    ]
    assert parse_launches(fake.run_steps(*steps, flags=["--slice=20ms"])) == [(256, 0, 0)]
    assert "graph 1 ran for" in fake.read_findings()[0]["summary"]


def test_preserves_launch_rejection(fake):
    steps = [write_ptx_module(fake), "shape 100000 2048", "launch waves 0"]
    assert fake.run_steps(*steps, flags=["--slice"]).returncode == fake.run_native(*steps).returncode == 1


@pytest.mark.parametrize("value", ["0", "-1s", "soon"])
def test_rejects_invalid_budget(fake, value):
    result = fake.run_steps("launch announce", flags=[f"--slice={value}"])
    assert result.returncode != 0
    assert result.stdout == ""


def test_plain_run_warns_once_near_watchdog_limit(fake):
    steps = ["launch busy 1100", "launch busy 1100", "sync"]
    result = fake.run_steps(*steps, env={"FAKE_WATCHDOG": 1})
    assert result.returncode == 0
    assert result.stderr.count("near the watchdog's limit") == 1
    assert "--slice" in result.stderr
    assert fake.run_steps(*steps[1:]).stderr == ""
