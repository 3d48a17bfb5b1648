"""`cuwarden explain` on kernel logs and error texts, in the forms in which users supply them."""

import bz2
import gzip
import html
import lzma
import random
import re

import pytest

LOGS = {
    "real-h100-dmesg.txt": ({13, 31, 43}, "restart-program"),
    "old-driver-syslog.txt": ({8, 13}, "restart-program"),
    "journal-ecc.txt": ({48, 63, 94, 154}, "reset-gpu"),
    "pasted-in-a-ticket.txt": ({31, 45, 119}, "reset-gpu"),
    "kmsg-mig.txt": ({43, 999}, "none"),
    "lost-without-xid.txt": ({None}, "reboot"),
}

TRACEBACK = """Traceback (most recent call last):
  File "train.py", line 719, in <module>
    loss.backward()
torch.AcceleratorError: CUDA error: device-side assert triggered
CUDA kernel errors might be asynchronously reported at some other API call.
"""

ENCODERS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", LOGS)
def test_extracts_xids_and_action_from_kernel_log(fake, name, encoding):
    (fake.directory / "log").write_bytes(ENCODERS[encoding]((fake.fixtures / "kernel-logs" / name).read_text()))
    report = fake.run_explain("log")
    assert ({finding.get("xid") for finding in report["findings"]}, report["action"]) == LOGS[name]


def compress_zstd(data):
    """Returns a zstd frame of raw blocks, since Python has no zstd module before 3.14."""
    blocks = [data[start : start + 65536] for start in range(0, len(data), 65536)]
    headers = [
        (len(block) << 3 | (index == len(blocks) - 1)).to_bytes(3, "little") for index, block in enumerate(blocks)
    ]
    return b"\x28\xb5\x2f\xfd\x00\x58" + b"".join(header + block for header, block in zip(headers, blocks))


COMPRESSORS = {"gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress, "zstd": compress_zstd}


@pytest.mark.parametrize("format_name", COMPRESSORS)
def test_reads_every_member_of_compressed_log(fake, format_name):
    members = [random.Random(1).randbytes(300_000).hex().encode(), b"\n" * 1_000_000]
    members.append((fake.fixtures / "kernel-logs/journal-ecc.txt").read_bytes())
    log = fake.directory / "kern.log.2"
    log.write_bytes(b"".join(map(COMPRESSORS[format_name], members)))
    assert fake.run_explain(log)["action"] == "reset-gpu"
    with log.open("rb") as file:
        assert fake.run_explain("-", stdin=file)["action"] == "reset-gpu"

    log.write_bytes(log.read_bytes()[:-20])
    result = fake.run_cuwarden("explain", log)
    assert result.returncode == 2 and f"truncated {format_name} file" in result.stderr


def test_reads_compressed_output_and_core_dump(fake):
    (fake.directory / "slurm-7.out.gz").write_bytes(gzip.compress(TRACEBACK.encode()))
    assert fake.run_explain("slurm-7.out.gz")["findings"][0]["kind"] == "assert"
    (fake.directory / "core.xz").write_bytes(lzma.compress((fake.fixtures / "dumps/chase.core").read_bytes(), preset=0))
    assert fake.run_explain("core.xz")["findings"][0]["kernel"] == "chase"


def test_sorts_several_inputs_by_severity(fake):
    (fake.directory / "xid-79.log").write_text(TRACEBACK)
    (fake.directory / "xid-13.log").write_text("[ 1.0] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    (fake.directory / "<b>").write_text("[ 2.0] eth0: link up\n")
    names = "<b>", "xid-79.log", "xid-13.log"
    report = fake.run_explain(*names)
    assert report["action"] == "reboot" and report["next"].startswith("cuwarden recover")
    findings = [(finding["input"], finding["kind"]) for finding in report["findings"]]
    assert findings == [("xid-13.log", "xid"), ("xid-79.log", "assert")]
    assert [entry["input"] for entry in report["inputs"]] == list(reversed(names))
    assert re.findall("==> (.*) <==", fake.run_cuwarden("explain", *names).stdout) == list(reversed(names))
    page = fake.run_cuwarden("explain", *names, "--html").stdout
    assert page.count("<article>") == 2 and page.count("</html>") == 1
    assert "<b>" not in page and "<h2><b></h2>" in html.unescape(page)


def test_names_unreadable_file_among_several(fake):
    (fake.directory / "a.log").write_text(TRACEBACK)
    result = fake.run_cuwarden("explain", "a.log", "xid-79.log")
    assert result.returncode == 2 and "cannot open xid-79.log" in result.stderr
    assert result.stdout.count("==>") == 1


def test_does_not_treat_error_text_as_paths(fake):
    (fake.directory / "out").mkdir()
    assert fake.run_explain("out", "of", "memory")["findings"][0]["kind"] == "out-of-memory"


def test_identifies_lost_gpu(fake):
    [finding] = fake.run_explain("-", input=(fake.fixtures / "kernel-logs/lost-without-xid.txt").read_text())[
        "findings"
    ]
    assert (finding["kind"], finding["pci"]) == ("gpu-lost", "0000:41:00")


def test_reports_no_finding_for_clean_log(fake):
    report = fake.run_explain(
        "-", input="[    1.203] usb 1-1: misaligned address, error 700\n[    2.000] eth0: link up\n"
    )
    assert (report["findings"], report["action"]) == ([], "none")


@pytest.mark.parametrize(
    "arguments",
    [["719"], ["unspecified", "launch", "failure"], ["cudaErrorLaunchFailure"], ["CUDA_ERROR_LAUNCH_FAILED"]],
)
def test_identifies_error_by_text_name_or_number(fake, arguments):
    report = fake.run_explain(*arguments)
    assert [finding["kind"] for finding in report["findings"]] == ["launch-failed"]
    assert report["next"].startswith("cuwarden run")


@pytest.mark.parametrize("encoding", ENCODERS)
def test_finds_traceback_at_end_of_long_log(fake, encoding):
    (fake.directory / "out.txt").write_bytes(ENCODERS[encoding]("[12] step 700 loss 0.1\n" * 50_000 + TRACEBACK))
    assert [finding["kind"] for finding in fake.run_explain("out.txt")["findings"]] == ["assert"]


def test_rejects_unreadable_input_by_name(fake):
    files = {"empty": b"", "photo.png": bytes(range(256)) * 9, "incident.json": b'{"cuw'}
    for name, content in files.items():
        (fake.directory / name).write_bytes(content)
    (fake.directory / "directory").mkdir()
    expected_texts = {
        "empty": "is empty",
        "photo.png": "not an incident",
        "incident.json": "truncated",
        "directory": "not an incident",
        "missing/a.core": "No such file",
        "good morning": "no known CUDA error",
        fake.binary: "not a GPU core dump",
    }
    for argument, expected_text in expected_texts.items():
        result = fake.run_cuwarden("explain", argument)
        assert (result.returncode, result.stdout) == (2, "")
        assert expected_text in result.stderr
        assert argument in result.stderr


def test_rejects_invalid_arguments(fake):
    assert "no incident yet" in fake.run_cuwarden("explain").stderr
    assert fake.run_cuwarden("explain", "719", "--json", "--html").returncode == 2


def test_does_not_report_unknown_xid_as_harmless(fake):
    text = fake.run_cuwarden("explain", "Xid 9999").stdout
    assert "is not known" in text
    assert "needs nothing" not in text
