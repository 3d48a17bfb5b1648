"""Users have fingerprints in their histories and batch stores, so the values of the first release must never change.

The recorded incidents of test_formats.py pin those of faults, canaries, races, stale graphs and unsliced launches.
"""

import hashlib
import json

import pytest

SECOND = 10**9
HANG, INSPECT, UNFINISHED = 3, 4, 5  # values of job.occasion
KERNELS = {"1": {"name": "blur", "launches": 2}, "2": {"name": "sharpen", "launches": 1}}
FRAMES = [
    {"function": "main", "file": "/src/app.cu", "line": 70, "module": "/bin/app"},
    {"function": "load", "module": "/bin/app", "offset": 0x1234},
    {"function": "main::{lambda()#1}::operator()", "file": "/src/app.cu", "line": 71, "module": "/bin/app"},
    {"function": f"allocate<{'Long' * 20}>", "file": "/src/app.cu", "line": 72, "module": "/bin/app"},
]


def make_process(**keys):
    stacks = {str(index + 1): {"native": [index]} for index in range(len(FRAMES))}
    return {"pid": 100, "alive": True, "contexts": [{"id": 1}], "kernels": KERNELS, "host_stacks": stacks, **keys}


def make_incident(*processes, machine=None, **job):
    return {
        "cuwarden_incident": 1,
        "begin": SECOND,
        "time": 100 * SECOND,
        "frames": FRAMES,
        "job": {"patience": SECOND, **job},
        "machine": machine or {},
        "processes": processes,
    }


def make_stalled_process(*operations, **keys):
    stream = {"id": 1, "context": 1, "queued": 9, "running": True, "progress_time": SECOND}
    queued = [
        {"sequence": index + 1, "context": 1, "stream": 1, **operation} for index, operation in enumerate(operations)
    ]
    return make_process(streams=[stream], operations=queued, all_in_flight=True, **keys)


def make_hang(*operations):
    return make_incident(make_stalled_process(*operations), occasion=HANG)


def make_failed_call(call, error, stack=1, **keys):
    failure = {"time": 2 * SECOND, "call": call, "error": error, "context": 1, "stack": stack, "sequence": 1}
    return make_incident(make_process(alive=False, failures=[failure], **keys), exit={"code": 1})


def make_gpu_failure(evidence):
    return make_incident(make_stalled_process(), machine={"gpus": [evidence]}, occasion=HANG)


GPU = {"pci": "0000:3b:00", "uuid": "GPU-00000000-0000-0000-0000-000000000000"}
REJECTED_LAUNCH = {"sequence": 1, "kernel": 1, "context": 1, "refused": True}
LEAK = {"stack": 1, "context": 1, "bytes": 2**32, "allocations": 1000, "first_time": SECOND, "last_time": 100 * SECOND}
INCIDENTS = {
    "hang in a kernel": (make_hang({"kernel": 1}), "e488576244"),
    "hang in one of two kernels": (make_hang({"kernel": 1}, {"kernel": 2}), "bd1cd9d22a"),
    "hang in unknown work": (make_hang(), "823f32120b"),
    "hang in a graph": (make_hang({"kind": 1, "graph": 5}), "5d4de6213d"),
    "hang in a small copy": (make_hang({"kind": 2, "bytes": 4}), "92f2325503"),
    "hang in a large copy": (make_hang({"kind": 2, "bytes": 3 << 29}), "ae092249f8"),
    "hang in a memset": (make_hang({"kind": 3, "bytes": 4096}), "9d08169881"),
    "hang in a host function": (make_hang({"kind": 4}), "11d4f6e516"),
    "hang in a signal": (make_hang({"kind": 7}), "eaea62c738"),
    "hang in an external wait": (make_hang({"kind": 8}), "64114fa3d7"),
    "hang in the driver": (
        make_incident(make_process(threads=[{"tid": 1, "in_driver": True, "call": "cuMemAlloc"}]), occasion=HANG),
        "ceafde5276",
    ),
    "hang in host code": (make_incident(make_process(), occasion=HANG), "893d3aca86"),
    "hang after a rank exited": (
        make_incident(
            make_stalled_process({"kernel": 1}, kernels={"1": {"name": "ncclDevKernel_AllReduce"}}),
            make_process(pid=101, alive=False),
            occasion=HANG,
        ),
        "5864c12104",
    ),
    "not using CUDA": (make_incident(occasion=INSPECT), "ce490218bd"),
    "unfinished": (make_incident(occasion=UNFINISHED, last_kernel="blur"), "56afa3f47c"),
    "failed call": (make_failed_call("cuMemcpyHtoD", 1), "25a1239058"),
    "rejected launch": (make_failed_call("cuLaunchKernel", 1, operations=[REJECTED_LAUNCH]), "3840c61adb"),
    "kernel never ran": (
        make_incident(make_process(kernels={"1": {"name": "blur", "launches": 1, "refused": 1}})),
        "721a9bbfd3",
    ),
    "out of memory at a line": (make_failed_call("cuMemAlloc", 2), "f15c366962"),
    "out of memory at an offset": (make_failed_call("cuMemAlloc", 2, stack=2), "182dfded02"),
    "out of memory in a lambda": (make_failed_call("cuMemAlloc", 2, stack=3), "899759b695"),
    "out of memory in a template": (make_failed_call("cuMemAlloc", 2, stack=4), "2ee0a7b8eb"),
    "leak": (
        make_incident(make_process(call_sites=[LEAK], gpu_bytes=2**32), occasion=INSPECT),
        "893d3aca86 ceee6d1c32",
    ),
    "GPU lost": (make_gpu_failure({"gpu": {**GPU, "lost": True}}), "16b16e79a4 823f32120b"),
    "self-test failed": (
        make_gpu_failure({"gpu": GPU, "test": {"verdict": 1, "detail": "wrong result"}}),
        "8648cd8e13 823f32120b",
    ),
}
TEXTS = {
    "Xid 79": "60b3bcf569",
    "CUBLAS_STATUS_EXECUTION_FAILED": "9f55101e68",
    "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.": "13669f518c",
    "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:2015)": "c07d106efc",
    "NVRM: _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP": "492eadbcf8",
    "NVRM: GPU0 is unresponsive, and likely needs to be reset": "82007aac3c",
    "NVRM: uvm encountered global fatal error 0x60, requiring os reboot to recover.": "fc966c89b6",
}


def get_fingerprints(fake, *arguments, **options):
    findings = fake.run_json("explain", *arguments, **options)["findings"]
    return " ".join(finding["fingerprint"] for finding in findings)


@pytest.mark.parametrize("name", INCIDENTS)
def test_incident_keeps_its_fingerprints(fake, name):
    incident, expected = INCIDENTS[name]
    fake.output_directory.mkdir()
    (fake.output_directory / "incident.json").write_text(json.dumps(incident))
    assert get_fingerprints(fake, fake.output_directory) == expected


@pytest.mark.parametrize("text", TEXTS)
def test_text_keeps_its_fingerprints(fake, text):
    assert get_fingerprints(fake, "-", input=text + "\n") == TEXTS[text]


def test_cuda_errors_keep_their_fingerprints(fake):
    codes = [1, 2, 3, 9, 34, 35, 46, 98, 100, 101, 200, 201, 209, 214, 218, 220, 222, 400]
    codes += [700, 701, 702, 709, 710, 714, 715, 716, 717, 718, 719, 720, 721, 802, 803, 804, 900, 901, 999]
    fingerprints = get_fingerprints(fake, " ".join(f"cuda error {code}" for code in codes)).split()
    assert len(fingerprints) == len(codes)
    assert hashlib.sha256(" ".join(sorted(fingerprints)).encode()).hexdigest()[:16] == "60f9a0a2eee9eb84"
