"""`cuwarden explain` on the incidents that `run` writes, and its HTML report in a real browser."""

import html
import json
import re
import shutil

import pytest
from output import unwrap_text

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
HTML_INJECTION = "say <img src=x onerror=alert(1)>"
FAR_READ = {"FAKE_FIRST_ADDRESS": "0x7f77cbe00000"}  # the buffer's address in the recorded dump

# The report contains no scripts, so the enclosing page measures it.
PROBE = """<iframe width="1000" height="800" srcdoc="{page}" onload="
  const page = this.contentDocument, box = (query) => page.querySelector(query).getBoundingClientRect();
  document.body.textContent = JSON.stringify({{
    text: page.body.innerText,
    external: page.querySelectorAll('script, img, link, [src], [href]').length,
    overflows: page.documentElement.scrollWidth > 1000,
    strayIsAfterBuffer: box('rect.stray').left > box('rect.buffer').right,
    marked: [...page.querySelectorAll('mark')].map((line) => line.textContent.trim()),
    operations: [...page.querySelectorAll('footer rect')].map((it) => it.textContent + ' ' + it.getAttribute('class')),
  }});"></iframe>"""


def run_faulting_program(fake, **options):
    """Runs a copy of the test program next to the recorded dump's source file, and then removes both."""
    directory = fake.directory / "app"
    directory.mkdir()
    fake.program = shutil.copy(fake.program, directory)
    shutil.copy(fake.fixtures / "dumps/faults.cu", directory)
    result = fake.run_steps(
        HTML_INJECTION, "launch fill a 1", "sync", "fault far_read", "sync", env={**FAR_READ, **options}
    )
    shutil.rmtree(directory)
    return result


def test_reproduces_latest_report_without_program(fake):
    printed = run_faulting_program(fake).stderr
    explained = fake.run_cuwarden("explain").stdout
    assert "in[i == culprit ? index : i % 1024]" in explained
    assert "64 GiB past the end of argument 1 (256 KiB)" in explained
    assert all(line in printed for line in explained.splitlines() if "Xid" not in line)


def test_reads_moved_incident(fake):
    run_faulting_program(fake)
    findings = fake.read_findings()
    moved = fake.output_directory.rename(fake.directory / "sent by mail")
    for path in (moved, moved / "incident.json", moved / "report.json"):
        assert fake.run_json("explain", path)["findings"] == findings


def test_incident_is_small_private_and_omits_environment(fake):
    run_faulting_program(fake, API_TOKEN="hunter2")
    files = list(fake.output_directory.iterdir())
    assert sum(file.stat().st_size for file in files) < 1_000_000
    assert not any(file.stat().st_mode & 0o077 or b"hunter2" in file.read_bytes() for file in files)


def test_reports_launch_if_dump_is_corrupted(fake):
    run_faulting_program(fake)
    [core] = fake.output_directory.glob("*.core.zst")
    core.write_bytes(core.read_bytes()[:100])
    text = fake.run_cuwarden("explain", fake.output_directory).stdout
    assert "in kernel load_at" in text
    assert f"{core.name} could not be read" in unwrap_text(text)


def test_warns_of_stale_graph_in_successful_run(fake):
    steps = ("stream", "alloc a", "capture", "launch fill a 0", "instantiate", "free a", "alloc a", "replay")
    fake.run_steps("ignore-errors", *steps, "sync")
    finding = fake.read_findings()[0]
    assert (finding["kind"], finding["kernel"], finding["graph"]) == ("use-after-free", "fill", 1)
    assert finding["buffer"]["freed_at"][0]["function"].endswith("free_buffer")


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
def test_renders_html_report_in_browser(fake):
    run_faulting_program(fake)
    probe = fake.directory / "probe.html"
    probe.write_text(PROBE.format(page=html.escape(fake.run_cuwarden("explain", "--html").stdout)))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    dom = fake.run_command(
        BROWSER, *flags, f"--user-data-dir={fake.directory}/profile", "--dump-dom", probe, timeout=120
    ).stdout
    rendered = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    assert (rendered["external"], rendered["overflows"], rendered["strayIsAfterBuffer"]) == (0, False, True)
    assert rendered["marked"] == ["20    out[i % 1024] = in[i == culprit ? index : i % 1024];"]
    assert rendered["operations"] == ["fill finished", "load_at stray"]
    assert HTML_INJECTION in rendered["text"]
    assert "Health of GPU 0" in rendered["text"]


def test_attributes_corrupted_canary_to_launch(fake):
    result = fake.run_steps(
        "shape 1 256",
        "alloc a 1000",
        "launch fill a 1",
        "sync",
        "free a",
        "alloc b 1000",
        "launch fill b 251",
        "sync",
        flags=["--guard"],
    )
    [finding] = fake.read_findings()
    assert (result.returncode, finding["kind"], finding["kernel"]) == (70, "out-of-bounds", "fill")
    assert (finding["buffer"]["size"], finding["buffer"]["offset"], finding["launch"]) == (1000, 1000, 2)
    assert "Next: cuwarden run --sanitize -- " in result.stderr


def test_counts_buffers_of_clean_guarded_run(fake):
    assert fake.run_steps("alloc a", "alloc b", "free a", flags=["--guard"]).stderr == ""
    counts = fake.read_report()["guard"]
    assert (counts["guarded"], counts["unguarded"], counts["frees_unmapped"]) == (2, 0, 1)


def test_launch_timeout_names_kernel_and_other_gpu(fake):
    fake.run_steps("launch watchdog 600", "launch fill a 1", "sync", env={"FAKE_WATCHDOG": 1, "FAKE_GPUS": 2})
    finding = fake.read_findings()[0]
    assert (finding["kind"], finding["kernel"], finding["gpu"]["index"]) == ("launch-timeout", "watchdog", 0)
    assert "--gpu 1 for GPU 1" in finding["advice"][0]


def test_reports_no_finding_for_clean_output_directory(fake):
    fake.run_steps("sync")
    result = fake.run_cuwarden("explain", fake.output_directory)
    assert (result.returncode, result.stdout) == (0, "cuwarden: nothing was found\n")
