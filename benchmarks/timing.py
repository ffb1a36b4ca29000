"""Measures whole processes, in shuffled turns, so that a drifting machine slows all alike."""

import random
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    least_seconds: float
    """Of the quickest run. `seconds` is the median."""

    def above(self, floor):
        """The same time, and only the memory beyond the floor's."""
        return replace(self, megabytes=self.megabytes - floor.megabytes)


def peak_megabytes(command, folder):
    """None if the command fails. GNU time starts it, since a child of ours would inherit our own peak."""
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "peak")
        if not succeeds(["time", "-f", "%M", "-o", record, *command], folder):
            return None
        return int(record.read_text()) * 1024 / 1e6


def succeeds(command, folder):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.run(command, cwd=folder, **quiet).returncode == 0


def seconds(command, folder):
    start = time.perf_counter()
    if not succeeds(command, folder):
        raise RuntimeError(f"worked at first, then failed in {folder}: {command}")
    return time.perf_counter() - start


def race(commands, folder, runs):
    """The cost of each command that succeeds. The run that measures memory also warms the caches."""
    peaks = {name: peak_megabytes(command, folder) for name, command in commands.items()}
    times = {name: [] for name, peak in peaks.items() if peak is not None}
    # A virtual machine takes back free memory in a rhythm. In a fixed order, one command may pay every time.
    shuffler = random.Random(1)
    for _ in range(runs):
        for name in shuffler.sample(list(times), len(times)):
            times[name].append(seconds(commands[name], folder))
    return {
        name: Cost(statistics.median(samples), peaks[name], min(samples)) for name, samples in times.items()
    }
