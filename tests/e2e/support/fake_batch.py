"""The `Batch` helper of the `cuwarden batch` tests."""

import shlex


class Batch:
    """Writes and runs a job file named `jobs` on a fake machine."""

    blocking_command = "until [ -e go ]; do sleep 0.05; done"

    def __init__(self, fake):
        self.fake = fake
        self.directory = fake.directory
        self.state_directory = fake.directory / "jobs.cuwarden"
        self.system_directory = fake.directory / "system"
        self.system_directory.mkdir()
        fake.env.update(FAKE_SYSTEM=str(self.system_directory))

    def write_jobs(self, *lines):
        (self.directory / "jobs").write_text("".join(line + "\n" for line in lines))

    def format_steps(self, *steps):
        return shlex.join([self.fake.program, *steps])

    def run_jobs(self, *flags, **options):
        return self.fake.run_cuwarden("batch", "jobs", *flags, **options)

    def start_runner(self, *flags, **options):
        return self.fake.start_process(self.fake.binary, "batch", "jobs", *flags, **options)

    def get_status(self):
        return self.fake.run_json("batch", "status", "--jobs")

    def get_field(self, name):
        """Returns each job's value for the JSON key `name`."""
        return [job.get(name) for job in self.get_status()["jobs"]]

    def read_tokens(self, name):
        path = self.directory / name
        return path.read_text().split() if path.exists() else []

    def wait_for_tokens(self, name, count=1):
        self.fake.wait_until(lambda: len(self.read_tokens(name)) >= count)

    def unblock_jobs(self):
        """Makes every `blocking_command` return."""
        (self.directory / "go").touch()
