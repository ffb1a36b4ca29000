"""Resident shims with a runtime folder of their own, and a log of each Python that they start."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.tools import larch

START = b".globl _start\n_start: la.pcrel $a0, _start\n"
_LOGGER = """\
import os, sys
with open(os.path.join(os.path.dirname(__file__), "starts"), "a") as log:
    print(os.getpid(), "server" if "larch_relax.resident.server" in sys.orig_argv else "cold", file=log)
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def state(process):
    """The letter that `ps` shows; Z if it is gone."""
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def open_files(process):
    found = []
    with suppress(OSError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                found.append(os.readlink(link))
    return found


class Site:
    def __init__(self, root):
        self.root = root
        self.runtime = root / f"larch-relax-{os.geteuid()}"
        self.ld, self.as_ = root / "resident/ld", root / "resident/as"
        (root / "sitecustomize.py").write_text(_LOGGER)
        (root / "starts").touch()
        self.environment = os.environ | {"XDG_RUNTIME_DIR": str(root), "PYTHONPATH": str(root)}
        self.write_shims()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.kill(self.workers() + self.servers())

    def write_shims(self):
        larch("shims", "--resident", "resident", env=self.environment, cwd=self.root)
        larch("shims", "plain", env=self.environment, cwd=self.root)

    def _started(self, kind):
        return [
            int(line.split()[0]) for line in (self.root / "starts").read_text().splitlines() if kind in line
        ]

    def cold_runs(self):
        return len(self._started("cold"))

    def servers(self):
        return [process for process in self._started("server") if state(process) != "Z"]

    def workers(self):
        found = []
        for server in self.servers():
            with suppress(OSError):
                found += map(int, Path(f"/proc/{server}/task/{server}/children").read_text().split())
        return found

    def kill(self, processes):
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        wait_for(lambda: all(state(process) == "Z" for process in processes))

    def start(self, *command, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **{"env": self.environment} | pipes | options)

    def run(self, *command, **options):
        process = self.start(*command, **options)
        output, messages = process.communicate(timeout=60)
        return process.returncode, output, messages

    def is_served(self, *command, **options):
        before = self.cold_runs()
        status, _, messages = self.run(*(command or [self.ld, "--version"]), **options)
        assert status == 0, messages
        return self.cold_runs() == before

    def warm_up(self):
        wait_for(self.is_served)

    def pause_link(self, name="pipe", **options):
        """Gives a shim that waits for its last input, its worker, and the pipe for that input."""
        os.mkfifo(name)
        shim = self.start(self.ld, "a.o", name, "-o", f"{name}.out", **options)
        return shim, *self.reader_of(name)

    def reader_of(self, name):
        pipe = open(name, "wb", buffering=0)  # noqa: SIM115
        [worker] = wait_for(
            lambda: [each for each in self.workers() if os.path.abspath(name) in open_files(each)]
        )
        return worker, pipe
