"""Process helpers for the tests of `run` and `batch`."""

from pathlib import Path


def read_stat_fields(pid):
    """Returns the fields of /proc/PID/stat, starting at the state, or [] if the process does not exist."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return []


def is_alive(pid):
    return read_stat_fields(pid)[:1] not in ([], ["Z"])


def is_stopped(pid):
    return read_stat_fields(pid)[:1] == ["T"]


def list_children(parent):
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())
    return [pid for pid in pids if read_stat_fields(pid)[1:2] == [str(parent)]]


def get_parent_pid(pid):
    return int(read_stat_fields(pid)[1])


def is_session_leader(pid):
    return read_stat_fields(pid)[3] == str(pid)


def list_process_tree(pid):
    """Returns `pid` and its descendants, each parent before its children."""
    return [pid, *(descendant for child in list_children(pid) for descendant in list_process_tree(child))]


def wait_for_signal_detection(fake, process):
    """Waits for the second child of `run`, which distinguishes a signal to the group from one to `run` alone."""
    fake.wait_until(lambda: len(list_children(process.pid)) == 2)


def read_pid(process):
    """Reads the PID that the test program's `pid` step prints."""
    return int(process.stdout.readline().split()[1])
